// A request's own thread parses, tokenizes and spells, so the engine's does none of that.
#include "runtime/server/Completions.h"

#include "runtime/server/Costs.h"
#include "runtime/server/HostMemory.h"
#include "runtime/server/Refusal.h"
#include "runtime/server/Reply.h"
#include "runtime/server/Tokens.h"
#include "runtime/support/Text.h"

namespace diecast::server {
namespace {

/// A body or an answer up to this size counts with its thread, and needs no claim.
constexpr size_t smallMessageBytes = size_t{64} << 10;
/// How long a request waits for memory to read or parse its body.
constexpr std::chrono::seconds memoryPatience{30};
/// After parsing that may have taken this much, malloc gives its free pages back.
constexpr uint64_t largeParsingBytes = uint64_t{16} << 20;
/// The prefix cache keeps the name of a scope with its pages.
constexpr size_t mostScopeBytes = 2048;

/// How long it may take to notice that a client has left. A request that has no token yet looks
/// less often in a long queue, so that all of them together look at a bounded rate.
constexpr std::chrono::milliseconds leastPatience{50};
constexpr int64_t mostLooksPerMillisecond = 5;

HttpResponse refuseForMemory() {
  return refusal(503, "the server has no memory to spare; try again later", {}, "out_of_memory");
}

/// Adds to the claim, or returns the refusal.
std::optional<HttpResponse> claimOrRefuse(Budget::Claim &claim, uint64_t bytes,
                                          std::chrono::seconds patience = {}) {
  if (bytes > claim.mostBytes() - claim.bytes())
    return refusal(413,
                   concat("the request may take more than the ", describeBytes(claim.mostBytes()),
                          " of memory that one can have; split it, or raise --request-memory"),
                   {}, "request_too_large");
  if (!claim.add(bytes, patience) || !canAllocate(bytes))
    return refuseForMemory();
  return std::nullopt;
}

/// The memory of a request's sequences and of what they generate. The engine and the reply share
/// it.
struct AnswerMemory {
  explicit AnswerMemory(Budget &budget) : claim(budget) {}

  Status makeRoom(const runtime::Progress &progress) {
    if (!isShortOfMemory() && claim.add(costOfProgress(progress)))
      return ok();
    hasRunOut = true;
    return fail("the server has no memory for more of this answer; try again later, ask for fewer "
                "tokens or logprobs, or raise --request-memory");
  }

  Budget::Claim claim;
  std::atomic<bool> hasRunOut = false;
};

/// A query in the engine. Dropping it frees its slots.
class Exchange : public std::enable_shared_from_this<Exchange> {
public:
  Exchange(const runtime::Service &service, std::shared_ptr<AnswerMemory> memory,
           std::shared_ptr<runtime::RequestHandle> handle, std::unique_ptr<Reply> reply,
           bool includesStop, RequestTrace &trace)
      : service(service), memory(std::move(memory)), handle(std::move(handle)),
        reply(std::move(reply)), includesStop(includesStop), trace(trace) {}
  Exchange(const Exchange &) = delete;
  Exchange &operator=(const Exchange &) = delete;
  ~Exchange() {
    handle->cancel();
    trace.usage = reply->tokensSoFar();
  }

  HttpResponse awaitWhole(const std::function<bool()> &hasLeft) {
    while (!hasLeft()) {
      auto update = takeUpdate();
      if (!update)
        return explain(update.error());
      if (update->isLast)
        return spellWhole(std::move(update->progress));
    }
    return refusal(499, "the client closed its side of the connection");
  }

  /// False after the last.
  bool writeEvents(const TextSink &sink) {
    auto update = takeUpdate();
    if (update)
      reply->writeEvents(*update, sink);
    else
      reply->writeFailure(explain(update.error()), sink);
    return update && !update->isLast;
  }

private:
  Result<runtime::RequestHandle::Update> takeUpdate() {
    auto queued = static_cast<int64_t>(hasBegun ? 0 : service.counts().unfinished);
    auto update = handle->take(
        std::max(leastPatience, std::chrono::milliseconds(queued / mostLooksPerMillisecond)));
    hasBegun = update && update->hasBegun;
    if (hasBegun && !trace.firstToken)
      trace.firstToken = Clock::now();
    if (!update)
      trace.reason = update.error().message;
    if (update && includesStop)
      for (runtime::Progress &progress : update->progress)
        progress.text += progress.stopText;
    return update;
  }

  HttpResponse explain(const Error &error) const {
    return memory->hasRunOut ? refusal(503, error.message, {}, "out_of_memory")
                             : refusal(500, error.message);
  }

  /// A large answer is sent while it is spelled.
  HttpResponse spellWhole(std::vector<runtime::Progress> progress) {
    uint64_t bytes = reply->echoes() ? memory->claim.bytes() : 0;
    for (const runtime::Progress &one : progress)
      bytes += costOfProgress(one);
    HttpResponse response;
    if (bytes <= smallMessageBytes)
      reply->writeWhole(progress, [&](std::string_view part) { response.body += part; });
    else
      response.stream = [self = shared_from_this(),
                         progress = std::move(progress)](const TextSink &sink) {
        self->reply->writeWhole(progress, sink);
        return false;
      };
    return response;
  }

  const runtime::Service &service;
  std::shared_ptr<AnswerMemory> memory;
  std::shared_ptr<runtime::RequestHandle> handle;
  std::unique_ptr<Reply> reply;
  bool includesStop;
  RequestTrace &trace;
  bool hasBegun = false;
};

} // namespace

ModelName::ModelName(const runtime::Session &session)
    : name(session.arguments.modelName.value_or(session.manifest.name)),
      alias(session.arguments.modelName.value_or(session.manifest.source)) {}

std::optional<HttpResponse> ModelName::refuse(std::string_view asked) const {
  if (asked == name || asked == alias)
    return std::nullopt;
  return refusal(
      404, concat("there is no model '", asked.substr(0, 200), "' here; ask for '", name, "'"),
      "model", "model_not_found");
}

/// What is left of a request once it has been parsed.
struct Completions::Submission {
  std::shared_ptr<AnswerMemory> memory;
  Query query = {};
  /// The ids of each prompt, and an order for each of its choices.
  std::vector<std::vector<int32_t>> prompts = {};
  std::vector<runtime::Order> orders = {};
  std::shared_ptr<const chat::ReplySyntax> syntax = {};
};

Completions::Completions(runtime::Session &session, runtime::Service &service, size_t capacity,
                         RequestMemory &memory)
    : session(session), service(service), capacity(capacity), memory(memory), name(session) {}

void Completions::refuseWork() {
  isDraining = true;
  memory.bodies.endWaits();
}

std::optional<HttpResponse> Completions::answer(Endpoint endpoint, std::string_view client,
                                                const HttpBody &body, RequestTrace &trace) {
  Submission submission{std::make_shared<AnswerMemory>(memory.answers)};
  {
    Budget::Claim claim(memory.bodies);
    std::string text;
    Refusal refused;
    // Only what a client really sends makes it a large one.
    bool isWhole = body.read([&](std::string_view part) {
      if (text.size() + part.size() > std::max(smallMessageBytes, claim.bytes())) {
        // A body of unknown length claims all that it could have, and is refused if it outgrows
        // that.
        size_t bytes = body.length.value_or(std::min(mostBodyBytes, claim.mostBytes()));
        if (refused = claimOrRefuse(claim, bytes, memoryPatience); refused)
          return false;
        AllocationPatience failsFast(noPatience);
        text.reserve(bytes);
      }
      text += part;
      return true;
    });
    if (isDraining)
      return refuseWhileDraining();
    if (isWhole)
      refused = parse(endpoint, client, text, submission);
    if (!isWhole || refused)
      return refused;
  }
  return generates(endpoint) ? submit(std::move(submission), body.hasLeft, trace)
                             : answerTokens(std::move(submission));
}

Completions::Refusal Completions::parse(Endpoint endpoint, std::string_view client,
                                        std::string_view body, Submission &submission) {
  uint64_t longestWord = UINT64_MAX;
  if (generates(endpoint))
    longestWord =
        runtime::mostEncodedTokens(session.manifest) * (*session.tokenizer())->longestToken();
  Budget::Claim claim(memory.parsing);
  if (Refusal refused =
          claimOrRefuse(claim, costOfParsing(endpoint, body, longestWord), memoryPatience))
    return refused;

  AllocationPatience patience(std::chrono::seconds(2));
  std::string faultyKey;
  Refusal refused;
  if (auto query = readQuery(endpoint, body, faultyKey)) {
    submission.query = std::move(*query);
    if (submission.query.model)
      refused = name.refuse(*submission.query.model);
    if (!refused)
      refused = generates(endpoint) ? addOrders(client, submission) : addTokens(submission);
  } else {
    refused = refusal(400, query.error().message, faultyKey);
  }
  if (refused)
    submission = {};
  if (claim.bytes() > largeParsingBytes)
    releaseFreeMemory();
  return refused;
}

Completions::Refusal Completions::addOrders(std::string_view client, Submission &submission) {
  Query &query = submission.query;
  if (size_t count = query.prompts.size() * query.choices; count > capacity)
    return refusal(400, concat("the request asks for ", count, " sequences, but the server holds ",
                               capacity, "; split it, or raise --max-queue"));

  std::string scope = scopeOf(client, query);
  for (runtime::Prompt &prompt : query.prompts) {
    // The reply needs no more of a prompt than its ids, unless it repeats the text.
    const auto *echoed = query.echoes ? std::get_if<std::string>(&prompt) : nullptr;
    if (echoed)
      if (Refusal refused = claimOrRefuse(submission.memory->claim, 2 * echoed->size()))
        return refused;
    if (Refusal refused = addPrompt(echoed ? prompt : std::move(prompt), scope, submission))
      return refused;
  }
  // The orders have these now, and the claim covers no other copy.
  query.settings.biases.clear();
  query.settings.stops.clear();
  query.settings.constraint.reset();
  query.labels.clear();
  return claimOrRefuse(submission.memory->claim, costOfReply(query, submission.syntax.get()));
}

Completions::Refusal Completions::addPrompt(runtime::Prompt prompt, const std::string &scope,
                                            Submission &submission) {
  const Query &query = submission.query;
  const format::Manifest &manifest = session.manifest;
  auto refuse = [&](const Error &error, bool isTooLong = false) {
    std::string message = query.prompts.size() == 1
                              ? error.message
                              : concat("prompt[", submission.prompts.size(), "]: ", error.message);
    return isTooLong ? refuseLongPrompt(message) : refusal(400, message);
  };
  auto request = [&] {
    AllocationPatience failsFast(noPatience);
    return runtime::encodePrompt(session, {std::move(prompt), query.settings, /*splitsReply=*/true},
                                 runtime::mostEncodedTokens(manifest));
  }();
  if (!request)
    return refuse(request.error(),
                  request.error().message == tokenizer::tooManyTokens(manifest.context).message);
  int64_t room = manifest.context - std::ssize(request->prompt);
  if (Status fits = runtime::checkRequest(manifest, request->prompt,
                                          runtime::applyDefaults(query.settings, manifest));
      !fits)
    return refuse(fits.error(), /*isTooLong=*/room < 0);
  if (room == 0 && query.settings.maxTokens != 0)
    return refuse(fail("the prompt fills the context of ", manifest.context,
                       " tokens and leaves no room for an answer; shorten it"),
                  /*isTooLong=*/true);
  // Only the grammar is left to fail.
  if (request = runtime::checkLimits(session, std::move(*request)); !request)
    return refusal(400, request.error().message, query.grammarKey);

  AllocationPatience failsFast(noPatience);
  submission.syntax = request->reply;
  auto order = runtime::orderFor(session, std::move(*request));
  if (!order)
    return refuse(order.error());
  order->sampling.scoresPrompt = query.echoes && query.settings.logprobs;
  order->origin = {.scope = scope, .priority = query.priority};
  if (Refusal refused =
          claimOrRefuse(submission.memory->claim, sizeof(int32_t) * order->prompt.size() +
                                                      query.choices * costOfOrder(*order)))
    return refused;
  submission.prompts.push_back(order->prompt);
  for (size_t choice = 0; choice < query.choices; ++choice, ++order->sampling.seed)
    submission.orders.push_back(*order);
  return std::nullopt;
}

Completions::Refusal Completions::addTokens(Submission &submission) {
  AllocationPatience failsFast(noPatience);
  auto ids = tokensOf(session, submission.query);
  if (!ids)
    return refusal(400, ids.error().message);
  submission.query.settings = {};
  submission.query.labels.clear();
  size_t bytes = sizeof(int32_t) * ids->capacity();
  submission.prompts.push_back(std::move(*ids));
  return claimOrRefuse(submission.memory->claim, bytes);
}

/// A large answer is sent while it is spelled.
HttpResponse Completions::answerTokens(Submission submission) {
  bool isSmall = submission.memory->claim.bytes() <= smallMessageBytes / 16;
  auto write = [this,
                own = std::make_shared<Submission>(std::move(submission))](const TextSink &sink) {
    writeTokens(session, own->query, own->prompts.front(), sink);
    return false;
  };
  HttpResponse response;
  if (isSmall)
    write([&](std::string_view part) { response.body += part; });
  else
    response.stream = std::move(write);
  return response;
}

/// Each part comes after its length, so no two lists of parts have the same name.
std::string Completions::scopeOf(std::string_view client, const Query &query) {
  std::string scope;
  auto add = [&](std::string_view part) { scope += concat(part.size(), ":", part); };
  if (!session.arguments.sharesPrefixes)
    add(client);
  for (const auto &[key, value] : query.labels)
    // A salt has no other purpose than to keep prefixes apart.
    if (!session.arguments.sharesPrefixes || key == "cache_salt") {
      add(key);
      add(value);
    }
  return scope.size() <= mostScopeBytes ? scope : concat("#", ++privateScopes);
}

HttpResponse Completions::submit(Submission submission, const std::function<bool()> &hasLeft,
                                 RequestTrace &trace) {
  bool streams = submission.query.streams, includesStop = submission.query.includesStop;
  Endpoint endpoint = submission.query.endpoint;
  auto makeReply = endpoint == Endpoint::Responses  ? makeResponsesReply
                   : endpoint == Endpoint::Messages ? makeMessagesReply
                                                    : makeChoicesReply;
  std::unique_ptr<Reply> reply =
      makeReply({std::move(submission.query), std::move(submission.prompts), submission.syntax,
                 **session.tokenizer(), name.text()});
  auto handle = service.submit(std::move(submission.orders), streams,
                               std::bind_front(&AnswerMemory::makeRoom, submission.memory));
  if (!handle)
    return refusal(500, handle.error().message);
  if (!*handle)
    return refusal(503, "the queue is full; try again later", {}, "queue_full");
  auto exchange = std::make_shared<Exchange>(service, submission.memory, *handle, std::move(reply),
                                             includesStop, trace);
  if (!streams)
    return exchange->awaitWhole(hasLeft);
  return {.type = "text/event-stream", .stream = std::bind_front(&Exchange::writeEvents, exchange)};
}

} // namespace diecast::server
