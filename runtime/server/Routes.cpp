// A connection's own thread parses, tokenizes and spells, so the engine's does none of that.
#include "runtime/server/Routes.h"

#include "runtime/server/Metrics.h"
#include "runtime/server/Reply.h"
#include "runtime/support/Text.h"

#include <cctype>
#include <ctime>

namespace diecast::server {
namespace {

constexpr std::string_view chatPath = "/v1/chat/completions";
constexpr std::string_view completionsPath = "/v1/completions";
constexpr std::string_view modelsPath = "/v1/models";
constexpr std::string_view oneModelPath = "/v1/models/";

/// How long it may take to notice that a client has left. A request that has no token yet looks
/// less often in a long queue, so that all of them together look at a bounded rate.
constexpr std::chrono::milliseconds leastPatience{50};
constexpr int64_t mostLooksPerMillisecond = 5;

HttpResponse refusal(int status, std::string_view message, std::string_view parameter = {},
                     std::string_view code = {}) {
  return {status, spellError(status, message, parameter, code)};
}

HttpResponse refuseWhileDraining() {
  return refusal(503, "the server is shutting down", {}, "shutting_down");
}

/// A query in the engine. Dropping it frees its slots.
class Exchange {
public:
  Exchange(const runtime::Service &service, std::shared_ptr<runtime::Ticket> ticket, Reply reply)
      : service(service), ticket(std::move(ticket)), reply(std::move(reply)) {}
  Exchange(const Exchange &) = delete;
  Exchange &operator=(const Exchange &) = delete;
  ~Exchange() { ticket->cancel(); }

  HttpResponse awaitWhole(const std::function<bool()> &hasLeft) {
    while (!hasLeft()) {
      auto news = takeNews();
      if (!news)
        return refusal(500, news.error().message);
      if (news->isLast)
        return {200, reply.whole(news->progress)};
    }
    return refusal(499, "the client closed its side of the connection");
  }

  std::optional<std::string> nextEvents() {
    if (isOver)
      return std::nullopt;
    auto news = takeNews();
    isOver = !news || news->isLast;
    return news ? reply.events(*news) : asEvent(spellError(500, news.error().message));
  }

private:
  Result<runtime::Ticket::News> takeNews() {
    auto queued = static_cast<int64_t>(hasBegun ? 0 : service.counts().unfinished);
    auto news = ticket->take(
        std::max(leastPatience, std::chrono::milliseconds(queued / mostLooksPerMillisecond)));
    hasBegun = news && news->hasBegun;
    return news;
  }

  const runtime::Service &service;
  std::shared_ptr<runtime::Ticket> ticket;
  Reply reply;
  bool hasBegun = false;
  bool isOver = false;
};

} // namespace

Routes::Routes(runtime::Session &session, runtime::Service &service, size_t capacity,
               std::string apiKey)
    : session(session), service(service), capacity(capacity), apiKey(std::move(apiKey)),
      name(session.arguments.modelName.value_or(session.manifest.name)),
      started(std::time(nullptr)) {}

/// Its time does not depend on how much of the key is right.
bool Routes::isAuthorized(std::string_view authorization) const {
  constexpr std::string_view scheme = "bearer ";
  auto lower = [](unsigned char letter) { return std::tolower(letter); };
  if (apiKey.empty())
    return true;
  if (authorization.size() != scheme.size() + apiKey.size() ||
      !std::ranges::equal(authorization.substr(0, scheme.size()), scheme, {}, lower))
    return false;
  volatile int difference = 0;
  for (size_t index = 0; index < apiKey.size(); ++index)
    difference = difference | (apiKey[index] ^ authorization[scheme.size() + index]);
  return difference == 0;
}

bool Routes::isCalled(std::string_view model) const {
  return model == name || (!session.arguments.modelName && model == session.manifest.source);
}

HttpResponse Routes::refuseModel(std::string_view model) const {
  return refusal(
      404, concat("there is no model '", model.substr(0, 200), "' here; ask for '", name, "'"),
      "model", "model_not_found");
}

HttpResponse Routes::describeModels(std::string_view path) const {
  runtime::Record model = {{"id", name},
                           {"object", std::string("model")},
                           {"created", started},
                           {"owned_by", std::string("diecast")},
                           {"max_model_len", session.manifest.context}};
  if (path == modelsPath)
    return {200, runtime::toJson(
                     {{"object", std::string("list")},
                      {"data", runtime::jsonArray(std::vector<runtime::Record>(1, model))}})};
  path.remove_prefix(oneModelPath.size());
  return isCalled(path) ? HttpResponse{200, runtime::toJson(model)} : refuseModel(path);
}

std::optional<HttpResponse> Routes::answerHead(const HttpRequest &request) {
  std::string_view path = request.path;
  if (path != "/health" && path != "/metrics" && !isAuthorized(request.authorization))
    return refusal(401, "the API key is missing or wrong; send Authorization: Bearer KEY", {},
                   "invalid_api_key");
  bool generates = path == chatPath || path == completionsPath;
  bool isModels = path == modelsPath || path.starts_with(oneModelPath);
  if (!generates && !isModels && path != "/health" && path != "/metrics")
    return refusal(404,
                   concat("there is nothing at ", path.substr(0, 200), "; the paths are ", chatPath,
                          ", ", completionsPath, ", ", modelsPath, ", /health and /metrics"));
  if (generates ? request.method != "POST" : request.method != "GET" && request.method != "HEAD")
    return refusal(405, concat(path, " takes ", generates ? "POST" : "GET"));

  if (isModels)
    return describeModels(path);
  if (path == "/metrics") {
    runtime::ServiceCounts counts = service.counts();
    std::lock_guard lock(mutex);
    return HttpResponse{200, spellMetrics(counts, responses), "text/plain; version=0.0.4"};
  }
  if (isDraining)
    return refuseWhileDraining();
  if (generates)
    return std::nullopt;
  return HttpResponse{200, "{\"status\": \"ok\"}\n"};
}

Result<std::vector<int32_t>> Routes::addOrders(const Query &query, const runtime::Prompt &prompt,
                                               std::vector<runtime::Order> &orders) {
  auto request = runtime::encodeRequest(session, {prompt, query.settings});
  DIECAST_TRY(request);
  if (std::ssize(request->prompt) == session.manifest.context && query.settings.maxTokens != 0)
    return fail("the prompt fills the context of ", session.manifest.context,
                " tokens and leaves no room for an answer; shorten it");
  auto order = runtime::orderFor(session, std::move(*request));
  DIECAST_TRY(order);
  order->sampling.scoresPrompt = query.echoes && query.settings.logprobs;
  for (size_t choice = 0; choice < query.choices; ++choice, ++order->sampling.seed)
    orders.push_back(*order);
  return std::move(order->prompt);
}

HttpResponse Routes::answerBody(const HttpRequest &request, std::string_view body,
                                const std::function<bool()> &hasLeft) {
  if (isDraining)
    return refuseWhileDraining();
  std::string faultyKey;
  auto query =
      readQuery(request.path == chatPath ? Endpoint::Chat : Endpoint::Completions, body, faultyKey);
  if (!query)
    return refusal(400, query.error().message, faultyKey);
  if (query->model && !isCalled(*query->model))
    return refuseModel(*query->model);
  if (size_t count = query->prompts.size() * query->choices; count > capacity)
    return refusal(400, concat("the request asks for ", count, " sequences, but the server holds ",
                               capacity, "; split it, or raise --max-queue"));

  std::vector<runtime::Order> orders;
  std::vector<std::vector<int32_t>> prompts;
  for (const runtime::Prompt &prompt : query->prompts) {
    auto ids = addOrders(*query, prompt, orders);
    if (!ids)
      return refusal(400, query->prompts.size() == 1
                              ? ids.error().message
                              : concat("prompt[", prompts.size(), "]: ", ids.error().message));
    prompts.push_back(std::move(*ids));
  }
  bool streams = query->streams;
  Reply reply(std::move(*query), std::move(prompts), **session.tokenizer(), name);
  auto ticket = service.submit(std::move(orders), streams);
  if (!ticket)
    return refusal(500, ticket.error().message);
  if (!*ticket)
    return refusal(503, "the queue is full; try again later", {}, "queue_full");
  auto exchange = std::make_shared<Exchange>(service, *ticket, std::move(reply));
  if (!streams)
    return exchange->awaitWhole(hasLeft);
  return {.type = "text/event-stream", .stream = [exchange] { return exchange->nextEvents(); }};
}

std::string Routes::explain(int status, std::string_view message) {
  return spellError(status, message);
}

void Routes::countResponse(int status) {
  std::lock_guard lock(mutex);
  ++responses[status];
}

} // namespace diecast::server
