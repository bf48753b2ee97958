// HTTP/1.1 with a thread for each connection, so that no request waits behind a stream.
#pragma once

#include "runtime/support/Result.h"

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

namespace diecast::server {

constexpr size_t mostBodyBytes = size_t{8} << 20;

struct HttpRequest {
  std::string_view method, path, authorization;
};

struct HttpResponse {
  int status = 200;
  std::string body = {};
  std::string type = "application/json";
  /// If set, the body is what this returns until it returns nothing. It is dropped when the client
  /// has left, which shows only between calls, so it should rather return "" than wait long.
  std::function<std::optional<std::string>()> stream = {};
};

/// Called from many threads at once.
class HttpHandler {
public:
  virtual ~HttpHandler() = default;

  /// Nothing if the request is a POST whose body should be read.
  virtual std::optional<HttpResponse> answerHead(const HttpRequest &request) = 0;
  virtual HttpResponse answerBody(const HttpRequest &request, std::string_view body,
                                  const std::function<bool()> &hasLeft) = 0;
  /// The body of an error that was found before the handler was asked.
  virtual std::string explain(int status, std::string_view message) = 0;
  virtual void countResponse(int status) = 0;
};

class HttpServer {
public:
  /// Takes the port at once. Connections beyond `mostConnections` are closed unanswered.
  static Result<std::unique_ptr<HttpServer>> bind(const std::string &host, int port,
                                                  size_t mostConnections);
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
  /// Answers in the background until `drain`. `onFailure` is called if the socket breaks.
  virtual void start(HttpHandler &handler, std::function<void()> onFailure) = 0;
  /// Waits for the answers that have begun, and stops. The handler should begin no more.
  virtual Status drain() = 0;
};

} // namespace diecast::server
