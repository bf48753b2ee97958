// Every command that generates, the server and the C API come through here.
#include "runtime/commands/Requests.h"

#include "runtime/chat/ReplyGrammar.h"
#include "runtime/commands/Messages.h"
#include "runtime/support/Text.h"

#include <random>

namespace diecast::runtime {

size_t mostEncodedTokens(const format::Manifest &manifest) { return 2 * manifest.context; }

template <typename T>
static bool isCutShort(const Result<T> &encoded, size_t mostTokens) {
  return !encoded && encoded.error().message == tokenizer::tooManyTokens(mostTokens).message;
}

/// The API spells a tool call's arguments as a string, which most templates would quote again. The
/// few that join it to other text fail on an object, and get the string.
static Result<chat::Turn> encodeMessages(const chat::Chat &chat, const Messages &messages,
                                         const chat::Options &options) {
  std::string parsed = parseToolArguments(messages.json);
  auto turn = chat.encodeTurn(parsed, messages.tools, options);
  if (turn || parsed == messages.json || isCutShort(turn, options.mostTokens))
    return turn;
  return chat.encodeTurn(messages.json, messages.tools, options);
}

/// Makes the request's constraint one of the whole reply, with its reasoning and its calls.
static Status expectMarkup(CheckedRequest &request, const Messages &messages,
                           chat::ReplySyntax syntax) {
  syntax.skipsSpecialTokens = request.settings.skipsSpecialTokens;
  std::optional<grammar::Constraint> &constraint = request.settings.constraint;
  chat::ReplyLimits limits;
  if (syntax.mayReason())
    limits.reasoningTokens = messages.reasoningTokens;
  if (constraint) {
    auto answer = grammar::asTagFormat(*constraint);
    DIECAST_TRY(answer);
    limits.answer = std::move(*answer);
    syntax.isAnswerConstrained = true;
  }
  if (constraint || limits.reasoningTokens || !syntax.tools.empty()) {
    std::vector<std::string> markers =
        constraint ? constraint->markers : std::vector<std::string>();
    for (const chat::SpecialToken &marker : syntax.markers)
      markers.push_back(marker.spelling);
    constraint = {.kind = grammar::Constraint::Kind::StructuralTag,
                  .source = chat::describeGrammar(syntax, messages.tools, limits),
                  .markers = std::move(markers)};
  }
  request.reply = std::make_shared<chat::ReplySyntax>(std::move(syntax));
  return ok();
}

static Result<CheckedRequest> encodeChat(Session &session, const Request &request,
                                         size_t mostTokens) {
  auto chat = session.chat();
  DIECAST_TRY(chat);
  const auto *messages = std::get_if<Messages>(&request.prompt);
  chat::Options options{.arguments = session.arguments.templateArguments, .mostTokens = mostTokens};
  if (messages)
    options.argumentsJson = messages->variables;
  CheckedRequest encoded{{}, request.settings, !chat::continuesFinalMessage(options)};
  if (!messages) {
    std::vector<chat::Message> conversation = openingMessages(session.arguments);
    conversation.push_back({"user", std::get<std::string>(request.prompt)});
    auto ids = (*chat)->encode(conversation, options);
    DIECAST_TRY(ids);
    encoded.prompt = std::move(*ids);
    return encoded;
  }
  auto turn = encodeMessages(**chat, *messages, options);
  DIECAST_TRY(turn);
  encoded.prompt = std::move(turn->ids);
  if (!turn->reply.tools.empty() ||
      (request.splitsReply && !turn->reply.format->reasoningOpen.empty()))
    DIECAST_TRY(expectMarkup(encoded, *messages, std::move(turn->reply)));
  return encoded;
}

Result<CheckedRequest> encodePrompt(Session &session, const Request &request, size_t mostTokens) {
  auto encode = [&]() -> Result<CheckedRequest> {
    if (const auto *ids = std::get_if<std::vector<int32_t>>(&request.prompt))
      return CheckedRequest{*ids, request.settings};
    const auto *text = std::get_if<std::string>(&request.prompt);
    if (!text || session.arguments.chat)
      return encodeChat(session, request, mostTokens);
    auto tokenizer = session.tokenizer();
    DIECAST_TRY(tokenizer);
    auto ids = (*tokenizer)->encode(*text, {.mostTokens = mostTokens});
    DIECAST_TRY(ids);
    return CheckedRequest{std::move(*ids), request.settings};
  };
  auto encoded = encode();
  if (isCutShort(encoded, mostTokens))
    return tokenizer::tooManyTokens(session.manifest.context);
  return encoded;
}

Result<CheckedRequest> encodeRequest(Session &session, const Request &request) {
  auto encoded = encodePrompt(session, request, mostEncodedTokens(session.manifest));
  DIECAST_TRY(encoded);
  return checkLimits(session, std::move(*encoded));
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
    tokenizer::DecodeOptions options{request.settings.skipsSpecialTokens};
    if (request.reply)
      for (const chat::SpecialToken &marker : request.reply->markers)
        options.keptIds.push_back(marker.id);
    order.decoder.emplace(**tokenizer,
                          std::span(order.prompt).first(request.isReply ? 0 : order.prompt.size()),
                          std::move(options));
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
