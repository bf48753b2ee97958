// All that the head of a request decides is decided before its body is read.
#include "runtime/server/Routes.h"

#include "runtime/server/Metrics.h"
#include "runtime/server/Refusal.h"
#include "runtime/support/Text.h"

#include <ctime>

namespace diecast::server {

constexpr std::string_view modelsPath = "/v1/models";
constexpr std::string_view oneModelPath = "/v1/models/";

static std::optional<Endpoint> endpointAt(std::string_view path) {
  const std::string_view *found = std::ranges::find(endpointPaths, path);
  if (found == std::end(endpointPaths))
    return std::nullopt;
  return static_cast<Endpoint>(found - endpointPaths);
}

static HttpResponse refusePath(std::string_view path) {
  std::string known;
  for (std::string_view endpoint : endpointPaths)
    known.append(endpoint).append(", ");
  return refusal(404, concat("there is nothing at ", path.substr(0, 200), "; the paths are ", known,
                             modelsPath, ", /health and /metrics"));
}

/// Spells a refusal as the API of the request's path does.
static std::optional<HttpResponse> inFormOf(const HttpRequest &request,
                                            std::optional<HttpResponse> response) {
  std::optional<Endpoint> endpoint = endpointAt(request.path);
  if (response && endpoint && isAnthropic(*endpoint))
    return inAnthropicForm(std::move(*response));
  return response;
}

Routes::Routes(const runtime::Session &session, const runtime::Service &service,
               const Access &access, Completions &completions)
    : session(session), service(service), access(access), completions(completions),
      started(std::time(nullptr)), log(session.arguments.log) {}

HttpResponse Routes::describeModels(std::string_view path) const {
  runtime::Record model = {{"id", completions.model().text()},
                           {"object", std::string("model")},
                           {"created", started},
                           {"owned_by", std::string("diecast")},
                           {"max_model_len", session.manifest.context}};
  if (path == modelsPath)
    return {200, runtime::toJson(
                     {{"object", std::string("list")},
                      {"data", runtime::jsonArray(std::vector<runtime::Record>(1, model))}})};
  path.remove_prefix(oneModelPath.size());
  return completions.model().refuse(path).value_or(HttpResponse{200, runtime::toJson(model)});
}

std::optional<HttpResponse> Routes::answerHead(const HttpRequest &request) {
  return inFormOf(request, routeHead(request));
}

std::optional<HttpResponse> Routes::routeHead(const HttpRequest &request) {
  if (Status allowed = access.checkBrowser(request); !allowed)
    return refusal(403, allowed.error().message);
  // A browser sends no key with it.
  if (isPreflight(request))
    return HttpResponse{204};
  std::string_view path = request.path;
  if (path != "/health" && path != "/metrics" && !access.identify(request))
    return refusal(401, "the API key is missing or wrong; send Authorization: Bearer KEY", {},
                   "invalid_api_key");
  bool takesBody = endpointAt(path).has_value();
  bool isModels = path == modelsPath || path.starts_with(oneModelPath);
  if (!takesBody && !isModels && path != "/health" && path != "/metrics")
    return refusePath(path);
  if (takesBody ? request.method != "POST" : request.method != "GET" && request.method != "HEAD")
    return refusal(405, concat(path, " takes ", takesBody ? "POST" : "GET"));

  if (isModels)
    return describeModels(path);
  if (path == "/metrics") {
    runtime::ServiceCounts counts = service.counts();
    std::lock_guard lock(mutex);
    return HttpResponse{200, spellMetrics(counts, responses), "text/plain; version=0.0.4"};
  }
  if (takesBody ? completions.refusesWork() : isLeaving.load())
    return refuseWhileDraining();
  if (takesBody)
    return std::nullopt;
  return HttpResponse{200, "{\"status\": \"ok\"}\n"};
}

std::optional<HttpResponse> Routes::answerBody(const HttpRequest &request, const HttpBody &body) {
  return inFormOf(request,
                  completions.answer(endpointAt(request.path).value(),
                                     access.identify(request).value(), body, request.trace));
}

HttpResponse Routes::explain(const HttpRequest &request, int status, std::string_view message) {
  return *inFormOf(request, refusal(status, message));
}

HttpHeaders Routes::finishResponse(const HttpRequest &request, int status) {
  {
    std::lock_guard lock(mutex);
    ++responses[status];
  }
  RequestTrace &trace = request.trace;
  trace.id = chooseRequestId(request.id);
  trace.method = request.method.substr(0, 16);
  trace.path = request.path.substr(0, 100);
  trace.status = status;
  HttpHeaders headers = access.corsHeaders(request);
  headers.emplace_back("X-Request-Id", trace.id);
  return headers;
}

} // namespace diecast::server
