// What the server answers at each path.
#pragma once

#include "runtime/server/Access.h"
#include "runtime/server/Completions.h"
#include "runtime/server/RequestLog.h"

namespace diecast::server {

class Routes final : public HttpHandler {
public:
  Routes(const runtime::Session &session, const runtime::Service &service, const Access &access,
         Completions &completions);

  std::optional<HttpResponse> answerHead(const HttpRequest &request) override;
  std::optional<HttpResponse> answerBody(const HttpRequest &request, const HttpBody &body) override;
  HttpResponse explain(const HttpRequest &request, int status, std::string_view message) override;
  HttpHeaders finishResponse(const HttpRequest &request, int status) override;
  void finishRequest(const RequestTrace &trace) override { log.write(trace); }

  /// From now on /health says 503, so that a load balancer turns to other servers.
  void announceDrain() { isLeaving = true; }

private:
  std::optional<HttpResponse> routeHead(const HttpRequest &request);
  HttpResponse describeModels(std::string_view path) const;

  const runtime::Session &session;
  const runtime::Service &service;
  const Access &access;
  Completions &completions;
  int64_t started;
  RequestLog log;
  std::atomic<bool> isLeaving = false;
  std::mutex mutex;
  std::map<int, uint64_t> responses;
};

} // namespace diecast::server
