// Turns a conversation into token ids, through the chat template that the compiler parsed.
#pragma once

#include "runtime/chat/ReplySyntax.h"
#include "runtime/chat/Tools.h"
#include "runtime/tokenizer/Tokenizer.h"

namespace diecast::chat {

struct Program;

struct Message {
  std::string role, content;
};

/// A variable for the template, such as `enable_thinking` or `tools`.
struct Argument {
  std::string name;
  /// JSON if it parses as such, and else a string.
  std::string value;

  /// Reads NAME=VALUE.
  static Result<Argument> parse(std::string_view assignment);
};

struct Options {
  std::span<const Argument> arguments = {};
  /// Empty, or a JSON object of more arguments. Those above win.
  std::string_view argumentsJson = {};
  /// Ends the text with the start of the assistant's turn, unless the final message is continued.
  bool addGenerationPrompt = true;
  /// Evaluating a node is a step, and so is reading or making an item or eight characters.
  int64_t maxSteps = 1 << 24;
  /// As in tokenizer::EncodeOptions. It counts what the template writes, not what it reads.
  size_t mostTokens = SIZE_MAX;
};

/// Whether the arguments set `continue_final_message`. The model's answer then continues the
/// prompt's text, so a leading space counts. False if the arguments cannot be read.
bool continuesFinalMessage(const Options &options);

struct Prompt {
  std::string text;
  /// As in tokenizer::EncodeOptions: the bytes that came from a message or an argument.
  std::string quoted;
};

/// `messagesJson` is a JSON list of objects.
Result<Prompt> renderJson(const Program &program, std::string_view messagesJson,
                          const Options &options);

/// The prompt of a request, and how to read the model's reply to it.
struct Turn {
  std::vector<int32_t> ids;
  ReplySyntax reply;
};

/// Immutable, cheap to copy, and safe to share between threads. A failed allocation throws
/// std::bad_alloc.
///
/// Messages come as structs, or as a JSON list of objects with any keys. Templates print JSON's
/// keys in the order given, so a caller that parsed it must have kept that order.
class Chat {
public:
  /// Fails if `blob` is empty, saying that the model has no chat template.
  static Result<Chat> load(std::span<const uint8_t> blob, tokenizer::Tokenizer tokenizer);

  /// The ids of transformers' apply_chat_template, except that a special token which a message or
  /// an argument spells stays text.
  Result<std::vector<int32_t>> encode(std::span<const Message> messages,
                                      const Options &options = {}) const;
  Result<std::vector<int32_t>> encode(std::string_view messagesJson,
                                      const Options &options = {}) const;

  /// As `encode`, but tools, calls and results reach the model whatever its template would drop.
  Result<Turn> encodeTurn(std::string_view messagesJson, const Tools &tools,
                          const Options &options = {}) const;

  Result<Prompt> render(std::span<const Message> messages, const Options &options = {}) const;
  Result<Prompt> render(std::string_view messagesJson, const Options &options = {}) const;

private:
  Chat(std::shared_ptr<const Program> program, tokenizer::Tokenizer tokenizer);

  Result<std::vector<int32_t>> tokenize(Result<Prompt> prompt, const Options &options) const;

  std::shared_ptr<const Program> program;
  tokenizer::Tokenizer tokenizer;
  /// The special tokens in the markup of reasoning, and in that of reasoning and calls.
  std::vector<SpecialToken> reasoningMarkers, allMarkers;
};

} // namespace diecast::chat
