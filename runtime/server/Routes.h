// What the server answers at each path.
#pragma once

#include "runtime/commands/Requests.h"
#include "runtime/server/Http.h"
#include "runtime/server/Query.h"

namespace diecast::server {

class Routes final : public HttpHandler {
public:
  /// The session has a tokenizer. An empty `apiKey` admits everybody. `capacity` is the service's.
  Routes(runtime::Session &session, runtime::Service &service, size_t capacity, std::string apiKey);

  const std::string &modelName() const { return name; }
  /// From now on, new work and /health get 503.
  void refuseWork() { isDraining = true; }

  std::optional<HttpResponse> answerHead(const HttpRequest &request) override;
  HttpResponse answerBody(const HttpRequest &request, std::string_view body,
                          const std::function<bool()> &hasLeft) override;
  std::string explain(int status, std::string_view message) override;
  void countResponse(int status) override;

private:
  bool isAuthorized(std::string_view authorization) const;
  bool isCalled(std::string_view model) const;
  HttpResponse refuseModel(std::string_view model) const;
  HttpResponse describeModels(std::string_view path) const;
  /// Adds an order for each choice of the prompt, and returns its ids.
  Result<std::vector<int32_t>> addOrders(const Query &query, const runtime::Prompt &prompt,
                                         std::vector<runtime::Order> &orders);

  runtime::Session &session;
  runtime::Service &service;
  size_t capacity;
  std::string apiKey;
  std::string name;
  int64_t started;
  std::atomic<bool> isDraining = false;
  std::mutex mutex;
  std::map<int, uint64_t> responses;
};

} // namespace diecast::server
