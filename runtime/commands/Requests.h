// The way from what a user asks for to what the engine takes.
#pragma once

#include "runtime/commands/Record.h"
#include "runtime/commands/Session.h"
#include "runtime/engine/Service.h"

namespace diecast::runtime {

struct Request {
  Prompt prompt;
  GenerationSettings settings;
  /// Whether the caller takes the reply to messages apart, with a chat::ReplyParser. A constraint
  /// then starts after the reasoning. Tools imply it.
  bool splitsReply = false;
};

/// A request that has passed every check, so that only the model or the device can fail it.
struct CheckedRequest {
  std::vector<int32_t> prompt;
  GenerationSettings settings;
  /// Whether the text is a message of its own, and not the prompt's continuation.
  bool isReply = false;
  /// Compiled from the settings' constraint.
  std::shared_ptr<const grammar::Grammar> grammar = {};
  /// For a reply that is to be split, and may have markup.
  std::shared_ptr<const chat::ReplySyntax> reply = {};
};

/// Tokenizing a prompt stops beyond this. It is more than the context, so that the refusal of a
/// prompt that is a little too long can say by how much.
size_t mostEncodedTokens(const format::Manifest &manifest);
/// Tokenizes the prompt, through the chat template if it is one of messages. Past `mostTokens`, it
/// fails with tokenizer::tooManyTokens of the context.
Result<CheckedRequest> encodePrompt(Session &session, const Request &request, size_t mostTokens);
/// This also compiles the constraint, which may take seconds.
Result<CheckedRequest> checkLimits(Session &session, CheckedRequest request);
/// Both of those.
Result<CheckedRequest> encodeRequest(Session &session, const Request &request);
/// Fills in the model's defaults, and a random seed if there is none.
Result<Order> orderFor(Session &session, CheckedRequest request);

/// Moves the session's engine to a thread of its own. Any thread may then call the functions above.
/// The session must outlive the service.
Result<std::unique_ptr<Service>> startService(Session &session, ServiceOptions options);

/// As `generate --logprobs` prints them.
JsonText spellLogprobs(std::span<const Logprobs> all);

} // namespace diecast::runtime
