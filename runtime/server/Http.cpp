// The only file that includes cpp-httplib, which binds the port, and reads and writes messages.
#include "runtime/server/Http.h"

#include "runtime/support/Text.h"

// With its default of 5, a burst of clients would wait for their SYNs to be sent again.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
// httplib keeps constant tables for each thread, and glibc aborts if it has no memory to register
// their destructors. Those that it changes are for clients, WebSockets and ranges, all unused here.
#pragma GCC diagnostic ignored "-Wkeyword-macro"
#define thread_local static
#include <httplib.h>
#undef thread_local

namespace diecast::server {
namespace {

class ConnectionStream final : public httplib::Stream {
public:
  ConnectionStream(Connection &connection, bool hasThread)
      : connection(connection), hasThread(hasThread) {}

  bool is_readable() const override { return connection.hasInput(); }
  bool wait_readable() const override { return true; }
  bool wait_writable() const override { return true; }
  bool is_peer_alive() const override { return !connection.wasTooSlow() && !connection.hasLeft(); }
  ssize_t read(char *target, size_t size) override { return connection.read({target, size}); }
  ssize_t write(const char *bytes, size_t size) override { return connection.write({bytes, size}); }
  void get_remote_ip_and_port(std::string &address, int &port) const override {
    httplib::detail::get_remote_ip_and_port(socket(), address, port);
  }
  void get_local_ip_and_port(std::string &address, int &port) const override {
    httplib::detail::get_local_ip_and_port(socket(), address, port);
  }
  socket_t socket() const override { return connection.socket(); }
  time_t duration() const override { return 0; }

  Connection &connection;
  bool hasThread;
  /// HTTP/1.0 has no chunks, so the end of the connection ends a stream.
  bool takesChunks = true;
  bool mustClose = false;
  RequestTrace trace;
};

/// That of this thread's request, which httplib does not pass to its handlers.
thread_local ConnectionStream *currentStream = nullptr;

HttpRequest headOf(const httplib::Request &request) {
  auto header = [&](const char *name) {
    auto found = request.headers.find(name);
    return found == request.headers.end() ? std::string_view() : found->second;
  };
  std::string_view path = request.path;
  path.remove_suffix(path.size() > 1 && path.ends_with('/') ? 1 : 0);
  return {.method = request.method,
          .path = path,
          .peerAddress = request.remote_addr,
          .authorization = header("Authorization"),
          .apiKey = header("X-Api-Key"),
          .host = header("Host"),
          .origin = header("Origin"),
          .preflightMethod = header("Access-Control-Request-Method"),
          .preflightHeaders = header("Access-Control-Request-Headers"),
          .id = header("X-Request-Id"),
          .trace = currentStream->trace};
}

/// Gathers small parts into chunks. False if the client has left.
bool sendChunks(const std::function<bool(const TextSink &)> &stream, httplib::DataSink &sink) {
  constexpr size_t chunkBytes = size_t{16} << 10;
  struct ClientLeft {};
  std::string chunk;
  auto flush = [&] {
    // An empty write would end the stream.
    if (!chunk.empty() && !sink.write(chunk.data(), chunk.size()))
      throw ClientLeft();
    chunk.clear();
  };
  try {
    bool goesOn = stream([&](std::string_view part) {
      if ((chunk += part).size() >= chunkBytes)
        flush();
    });
    flush();
    if (!goesOn)
      sink.done();
    return true;
  } catch (const ClientLeft &) {
    return false;
  }
}

void deliver(HttpResponse answer, httplib::Response &response) {
  response.status = answer.status;
  currentStream->trace.reason = std::move(answer.reason);
  if (answer.status == 503)
    response.set_header("Retry-After", "1");
  if (answer.status == 401)
    response.set_header("WWW-Authenticate", "Bearer");
  if (answer.stream) {
    response.set_header("Cache-Control", "no-cache");
    response.set_header("X-Accel-Buffering", "no");
    auto provide = [stream = std::move(answer.stream)](size_t, httplib::DataSink &sink) {
      return sendChunks(stream, sink);
    };
    if (currentStream->takesChunks)
      return response.set_chunked_content_provider(answer.type, std::move(provide));
    currentStream->mustClose = true;
    response.set_content_provider(answer.type, std::move(provide));
  } else if (!answer.body.empty()) {
    response.set_content(std::move(answer.body), answer.type);
  }
}

std::optional<HttpResponse> answerPost(HttpHandler &handler, const httplib::Request &request,
                                       const httplib::ContentReader &reader) {
  std::optional<size_t> length;
  if (request.has_header("Content-Length") && !request.has_header("Transfer-Encoding"))
    length = request.get_header_value_u64("Content-Length");
  if (length > mostBodyBytes)
    return HttpResponse{413};
  if (request.is_multipart_form_data())
    return std::nullopt;
  auto read = [&](const std::function<bool(std::string_view)> &take) {
    return reader([&](const char *bytes, size_t count) { return take({bytes, count}); });
  };
  return handler.answerBody(headOf(request),
                            {length, read, [] { return currentStream->connection.hasLeft(); }});
}

HttpResponse explainFault(HttpHandler &handler, const httplib::Request &request, int status) {
  const Connection &connection = currentStream->connection;
  if (connection.hasOversizedHead())
    return handler.explain(headOf(request), 431,
                           concat("the head is larger than ", describeBytes(mostHeadBytes)));
  if (connection.wasTooSlow())
    return handler.explain(headOf(request), 408, "the body came too slowly");
  if (status == 413)
    return handler.explain(headOf(request), 413,
                           concat("the body is larger than ", describeBytes(mostBodyBytes)));
  return handler.explain(headOf(request), status,
                         status == 400 ? "the request is not HTTP with a whole body of JSON"
                                       : httplib::status_message(status));
}

class Listener final : public HttpServer, httplib::Server {
public:
  Listener() {
    // The default, SO_REUSEPORT, would let two servers share a port and split its requests.
    set_socket_options([](socket_t socket) {
      int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    set_payload_max_length(mostBodyBytes);
    // These only fill in the header Keep-Alive.
    set_keep_alive_timeout(idleTime);
    set_keep_alive_max_count(INT32_MAX);
  }
  ~Listener() override { close(svr_sock_); }

  Status open(const std::string &host, int port) {
    errno = 0;
    if (bind_to_port(host, port)) {
      httplib::detail::get_local_ip_and_port(svr_sock_, boundAddress, boundPort);
      return ok();
    }
    bool isPort = errno == EADDRINUSE || errno == EACCES;
    return fail("cannot listen on ", host, " port ", port, ": ",
                isPort ? std::strerror(errno) : "this machine has no such address",
                isPort ? "; choose another --port" : "; check --host");
  }

  std::string address() const override { return boundAddress; }
  int port() const override { return boundPort; }

  Result<std::unique_ptr<Acceptor>> start(HttpHandler &handler, ConnectionLimits limits) override {
    route(handler);
    return Acceptor::start(svr_sock_, limits,
                           std::bind_front(&Listener::answer, this, std::ref(handler)));
  }

private:
  void route(HttpHandler &handler);
  bool answer(HttpHandler &handler, Connection &connection, bool hasThread);

  std::string boundAddress;
  int boundPort = -1;
};

void Listener::route(HttpHandler &handler) {
  using httplib::Request, httplib::Response;
  set_pre_routing_handler([&](const Request &request, Response &response) {
    std::optional<HttpResponse> answer = handler.answerHead(headOf(request));
    if (!answer && !currentStream->hasThread)
      answer = handler.explain(headOf(request), 503,
                               "the server has no room for more requests; try again later");
    if (answer)
      deliver(std::move(*answer), response);
    return answer ? HandlerResponse::Handled : HandlerResponse::Unhandled;
  });
  // Reading the body here keeps httplib from parsing it as the form that `curl -d` calls it.
  Post(".*", [&](const Request &request, Response &response, const httplib::ContentReader &reader) {
    std::optional<HttpResponse> answer = answerPost(handler, request, reader);
    deliver(answer ? std::move(*answer) : HttpResponse{std::max(response.status, 400)}, response);
  });
  set_exception_handler([&](const Request &request, Response &response,
                            const std::exception_ptr &thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const std::bad_alloc &) {
      deliver(handler.explain(headOf(request), 503, "the server is out of memory; try again later"),
              response);
    } catch (const std::exception &exception) {
      deliver(handler.explain(headOf(request), 500, exception.what()), response);
    }
  });
  set_error_handler([&](const Request &request, Response &response) {
    if (!response.body.empty())
      return HandlerResponse::Unhandled;
    deliver(explainFault(handler, request, response.status), response);
    return HandlerResponse::Handled;
  });
  set_post_routing_handler([&](const Request &request, Response &response) {
    // httplib would go on to read a body that was refused, and hold the thread for that.
    currentStream->connection.beginAnswer();
    currentStream->mustClose |= response.status >= 400;
    for (const auto &[name, value] : handler.finishResponse(headOf(request), response.status))
      response.set_header(name, value);
  });
}

bool Listener::answer(HttpHandler &handler, Connection &connection, bool hasThread) {
  ConnectionStream stream(connection, hasThread);
  currentStream = &stream;
  std::string peerAddress;
  int peerPort = 0;
  stream.get_remote_ip_and_port(peerAddress, peerPort);
  auto afterHead = [&](httplib::Request &request) {
    // No route looks at these, and each can take many times the bytes that spelled it.
    request.params.clear();
    request.ranges = httplib::Ranges();
    request.accept_content_types = std::vector<std::string>();
    stream.takesChunks = request.version != "HTTP/1.0";
    connection.beginBody();
  };
  bool isClosed = false;
  bool wasSent = process_request(stream, peerAddress, peerPort, boundAddress, boundPort,
                                 /*close_connection=*/!hasThread, isClosed, afterHead);
  currentStream = nullptr;
  if (!wasSent && stream.trace.reason.empty())
    stream.trace.reason = "the client left before the end of the answer";
  stream.trace.peerAddress = std::move(peerAddress);
  if (stream.trace.status != 0)
    handler.finishRequest(stream.trace);
  return wasSent && !isClosed && !stream.mustClose;
}

} // namespace

Result<std::unique_ptr<HttpServer>> HttpServer::bind(const std::string &host, int port) {
  auto listener = std::make_unique<Listener>();
  DIECAST_TRY(listener->open(host, port));
  return std::unique_ptr<HttpServer>(std::move(listener));
}

} // namespace diecast::server
