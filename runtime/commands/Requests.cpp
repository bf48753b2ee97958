// Every command that generates, the server and the C API come through here.
#include "runtime/commands/Requests.h"

#include "runtime/commands/Messages.h"
#include "runtime/support/Text.h"

#include <random>

namespace diecast::runtime {

size_t mostEncodedTokens(const format::Manifest &manifest) { return 2 * manifest.context; }

static bool isCutShort(const Result<std::vector<int32_t>> &ids, size_t mostTokens) {
  return !ids && ids.error().message == tokenizer::tooManyTokens(mostTokens).message;
}

/// The API spells a tool call's arguments as a string, which most templates would quote again. The
/// few that join it to other text fail on an object, and get the string.
static Result<std::vector<int32_t>> encodeMessages(const chat::Chat &chat, const std::string &json,
                                                   const chat::Options &options) {
  std::string parsed = parseToolArguments(json);
  auto ids = chat.encode(parsed, options);
  return ids || parsed == json || isCutShort(ids, options.mostTokens) ? ids
                                                                      : chat.encode(json, options);
}

Result<CheckedRequest> encodeRequest(Session &session, const Request &request) {
  const Arguments &arguments = session.arguments;
  const auto *text = std::get_if<std::string>(&request.prompt);
  const auto *messages = std::get_if<Messages>(&request.prompt);
  bool isReply = messages || (text && arguments.chat);
  size_t mostTokens = mostEncodedTokens(session.manifest);
  auto encode = [&]() -> Result<std::vector<int32_t>> {
    if (isReply) {
      auto chat = session.chat();
      DIECAST_TRY(chat);
      chat::Options options{.arguments = arguments.templateArguments, .mostTokens = mostTokens};
      if (messages)
        options.argumentsJson = messages->variables;
      isReply = !chat::continuesFinalMessage(options);
      if (messages)
        return encodeMessages(**chat, messages->json, options);
      std::vector<chat::Message> conversation = openingMessages(arguments);
      conversation.push_back({"user", *text});
      return (*chat)->encode(conversation, options);
    }
    if (!text)
      return std::get<std::vector<int32_t>>(request.prompt);
    auto tokenizer = session.tokenizer();
    DIECAST_TRY(tokenizer);
    return (*tokenizer)->encode(*text, {.mostTokens = mostTokens});
  };
  auto ids = encode();
  if (isCutShort(ids, mostTokens))
    return tokenizer::tooManyTokens(session.manifest.context);
  DIECAST_TRY(ids);
  return checkLimits(session, {std::move(*ids), request.settings, isReply});
}

Result<CheckedRequest> checkLimits(Session &session, CheckedRequest request) {
  const format::Manifest &manifest = session.manifest;
  DIECAST_TRY(checkRequest(manifest, request.prompt, applyDefaults(request.settings, manifest)));
  if (!request.settings.stops.empty() && !session.hasTokenizer())
    return fail("a stop string needs a tokenizer; compile the model with --tokenizer DIR");
  if (request.settings.constraint) {
    DIECAST_TRY(session.tokenizer());
    auto grammar = session.grammars()->compile(*request.settings.constraint);
    DIECAST_TRY(grammar);
    request.grammar = std::move(*grammar);
  }
  return request;
}

Result<Order> orderFor(Session &session, CheckedRequest request) {
  Order order{std::move(request.prompt), applyDefaults(request.settings, session.manifest),
              std::nullopt, std::move(request.settings.stops)};
  order.sampling.grammar = std::move(request.grammar);
  if (!request.settings.seed && order.sampling.temperature != 0)
    order.sampling.seed = std::random_device()();
  if (session.hasTokenizer()) {
    auto tokenizer = session.tokenizer();
    DIECAST_TRY(tokenizer);
    order.decoder.emplace(**tokenizer,
                          std::span(order.prompt).first(request.isReply ? 0 : order.prompt.size()));
  }
  return order;
}

Result<std::unique_ptr<Service>> startService(Session &session, ServiceOptions options) {
  // Once these are loaded, the session is only read.
  if (session.hasTokenizer())
    DIECAST_TRY(session.tokenizer());
  if (session.hasTokenizer() && !session.payload.chatTemplate.empty())
    DIECAST_TRY(session.chat());
  return Service::start([&session] { return session.engine(); }, [&session] { session.unload(); },
                        std::move(options));
}

JsonText spellLogprobs(std::span<const Logprobs> all) {
  std::vector<Record> tokens;
  for (const Logprobs &logprobs : all) {
    std::vector<Record> top;
    top.reserve(logprobs.top.size());
    for (auto [id, logprob] : logprobs.top)
      top.push_back({{"id", int64_t{id}}, {"logprob", double{logprob}}});
    tokens.push_back({{"logprob", double{logprobs.drawn}}, {"top", jsonArray(top)}});
  }
  return jsonArray(tokens);
}

} // namespace diecast::runtime
