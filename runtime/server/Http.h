// HTTP/1.1 with a thread for each request, so that none waits behind a stream.
#pragma once

#include "runtime/server/Acceptor.h"

#include <optional>
#include <string_view>
#include <vector>

namespace diecast::server {

constexpr size_t mostBodyBytes = size_t{8} << 20;

/// The tokens of a request.
struct Usage {
  size_t promptTokens = 0, cachedTokens = 0, newTokens = 0;
};

/// What has become of a request, for the log. It lives until the last byte of the answer is sent.
struct RequestTrace {
  Clock::time_point start = Clock::now();
  std::string id, method, path, peerAddress;
  int status = 0;
  std::optional<Clock::time_point> firstToken;
  Usage usage;
  /// Why it was refused, or its stream broke off.
  std::string reason;
};

/// A header that is absent is empty.
struct HttpRequest {
  std::string_view method, path, peerAddress;
  std::string_view authorization, apiKey, host, origin;
  /// Access-Control-Request-Method and -Headers, which make OPTIONS a CORS preflight.
  std::string_view preflightMethod, preflightHeaders;
  /// X-Request-Id.
  std::string_view id;
  RequestTrace &trace;
};

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;
/// Takes the next part of a body. It throws if the client has left.
using TextSink = std::function<void(std::string_view)>;

/// Writes a JSON array in parts.
void writeArray(size_t count, const TextSink &sink, const auto &writeItem) {
  sink("[");
  for (size_t index = 0; index < count; ++index) {
    sink(index == 0 ? "" : ", ");
    writeItem(index);
  }
  sink("]");
}

struct HttpResponse {
  int status = 200;
  std::string body = {};
  std::string type = "application/json";
  /// If set, it writes the body, and is called until it returns false. It is dropped when the
  /// client has left, which shows only between calls, so it should rather return than wait long.
  std::function<bool(const TextSink &)> stream = {};
  /// The message of a refusal.
  std::string reason = {};
};

/// The rest of a request whose head has been read.
struct HttpBody {
  /// If the head gives it. In any case `read` passes on no more than mostBodyBytes.
  std::optional<size_t> length;
  /// Passes on each part of the body. False if `take` was, or if the body is faulty.
  std::function<bool(const std::function<bool(std::string_view part)> &take)> read;
  std::function<bool()> hasLeft;
};

/// Called from many threads at once.
class HttpHandler {
public:
  virtual ~HttpHandler() = default;

  /// Nothing if the request is a POST whose body should be read. It never waits.
  virtual std::optional<HttpResponse> answerHead(const HttpRequest &request) = 0;
  /// Nothing if the body is faulty.
  virtual std::optional<HttpResponse> answerBody(const HttpRequest &request,
                                                 const HttpBody &body) = 0;
  /// An error that the handler did not find itself.
  virtual HttpResponse explain(const HttpRequest &request, int status,
                               std::string_view message) = 0;
  /// Called for every response before it is sent. Returns more headers for it.
  virtual HttpHeaders finishResponse(const HttpRequest &request, int status) = 0;
  /// Called when that response has been sent, or its client has left.
  virtual void finishRequest(const RequestTrace &trace) = 0;
};

class HttpServer {
public:
  /// Takes the port at once.
  static Result<std::unique_ptr<HttpServer>> bind(const std::string &host, int port);
  virtual ~HttpServer() = default;

  /// The address that the host stood for, in digits.
  virtual std::string address() const = 0;
  virtual int port() const = 0;
  /// Answers in the background until the acceptor is dropped, which the server and the handler must
  /// outlive.
  virtual Result<std::unique_ptr<Acceptor>> start(HttpHandler &handler,
                                                  ConnectionLimits limits) = 0;
};

} // namespace diecast::server
