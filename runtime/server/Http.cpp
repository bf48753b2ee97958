// The only file that includes cpp-httplib.
#include "runtime/server/Http.h"

#include "runtime/support/Text.h"

// With its default of 5, a burst of clients would wait for their SYNs to be sent again.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
// How often an idle connection looks whether the server has stopped.
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 200000
#include <bit>
#include <httplib.h>
#include <sys/prctl.h>
#include <sys/resource.h>

namespace diecast::server {
namespace {

/// How long a client may send or read nothing in the middle of a message.
constexpr int stallSeconds = 30;
/// Longer than clients and proxies keep an idle connection, so that they are the ones to close it.
constexpr int idleSeconds = 75;

/// Counts things in progress. Each lasts as long as the pointer that `enter` gives.
class Tally {
public:
  /// Null if `most` are in progress.
  std::shared_ptr<void> enter(size_t most = SIZE_MAX) {
    {
      std::lock_guard lock(mutex);
      if (count >= most)
        return nullptr;
      ++count;
    }
    return {this, [](Tally *tally) {
              std::lock_guard lock(tally->mutex);
              --tally->count;
              tally->changed.notify_all();
            }};
  }

  void awaitNone() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return count == 0; });
  }

private:
  std::mutex mutex;
  std::condition_variable changed;
  size_t count = 0;
};

class ThreadForEach final : public httplib::TaskQueue {
public:
  explicit ThreadForEach(size_t most) : most(most) {}

  bool enqueue(std::function<void()> task) override try {
    std::shared_ptr<void> place = threads.enter(most);
    if (place)
      std::thread([place, task = std::move(task)] { task(); }).detach();
    return place != nullptr;
  } catch (const std::system_error &) {
    return false;
  }
  void shutdown() override { threads.awaitNone(); }

private:
  size_t most;
  Tally threads;
};

HttpRequest headOf(const httplib::Request &request) {
  auto found = request.headers.find("Authorization");
  return {request.method, request.path,
          found == request.headers.end() ? std::string_view() : found->second};
}

void deliver(HttpResponse answer, httplib::Response &response, std::shared_ptr<void> place) {
  response.status = answer.status;
  if (answer.status == 503)
    response.set_header("Retry-After", "1");
  if (answer.status == 401)
    response.set_header("WWW-Authenticate", "Bearer");
  if (!answer.stream)
    return response.set_content(std::move(answer.body), answer.type);

  response.set_header("Cache-Control", "no-cache");
  response.set_header("X-Accel-Buffering", "no");
  auto provide = [place = std::move(place),
                  next = std::move(answer.stream)](size_t, httplib::DataSink &sink) {
    std::optional<std::string> piece = next();
    if (!piece)
      sink.done();
    // An empty write would end the stream.
    return !piece || piece->empty() || sink.write(piece->data(), piece->size());
  };
  response.set_chunked_content_provider(answer.type, std::move(provide));
}

class Listener final : public HttpServer {
public:
  explicit Listener(size_t mostConnections) {
    server.new_task_queue = [=] { return new ThreadForEach(mostConnections); };
    // The default, SO_REUSEPORT, would let two servers share a port and split its requests.
    server.set_socket_options([](socket_t socket) {
      int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    server.set_tcp_nodelay(true)
        .set_payload_max_length(mostBodyBytes)
        .set_read_timeout(stallSeconds)
        .set_write_timeout(stallSeconds)
        .set_keep_alive_timeout(idleSeconds)
        .set_keep_alive_max_count(10'000);
  }
  ~Listener() override { std::ignore = Listener::drain(); }

  Status open(const std::string &host, int port) {
    errno = 0;
    boundPort = port == 0                         ? server.bind_to_any_port(host)
                : server.bind_to_port(host, port) ? port
                                                  : -1;
    if (boundPort >= 0)
      return ok();
    bool isPort = errno == EADDRINUSE || errno == EACCES;
    return fail("cannot listen on ", host, " port ", port, ": ",
                isPort ? std::strerror(errno) : "this machine has no such address",
                isPort ? "; choose another --port" : "; check --host");
  }

  int port() const override { return boundPort; }
  void start(HttpHandler &handler, std::function<void()> onFailure) override;

  Status drain() override {
    if (!thread.joinable())
      return ok();
    answers.awaitNone();
    server.stop();
    thread.join();
    return hasFailed ? fail("the system refused to accept more connections") : ok();
  }

private:
  void route(HttpHandler &handler);

  httplib::Server server;
  int boundPort = -1;
  Tally answers;
  std::thread thread;
  bool hasFailed = false;
};

void Listener::route(HttpHandler &handler) {
  using Verdict = httplib::Server::HandlerResponse;
  server.set_pre_routing_handler([&](const httplib::Request &request, httplib::Response &response) {
    std::optional<HttpResponse> answer = handler.answerHead(headOf(request));
    if (answer)
      deliver(std::move(*answer), response, nullptr);
    return answer ? Verdict::Handled : Verdict::Unhandled;
  });
  // Reading the body here keeps httplib from parsing it as the form that `curl -d` calls it.
  server.Post(".*", [&](const httplib::Request &request, httplib::Response &response,
                        const httplib::ContentReader &read) {
    std::string body;
    auto append = [&](const char *bytes, size_t count) {
      body.append(bytes, count);
      return true;
    };
    if (request.is_multipart_form_data() || !read(append)) {
      response.status = std::max(response.status, 400);
      return;
    }
    std::shared_ptr<void> place = answers.enter();
    deliver(handler.answerBody(headOf(request), body, request.is_connection_closed), response,
            place);
  });
  server.set_error_handler([&](const httplib::Request &, httplib::Response &response) {
    if (!response.body.empty())
      return Verdict::Unhandled;
    std::string message =
        response.status == 413   ? concat("the body is larger than ", describeBytes(mostBodyBytes))
        : response.status == 400 ? "the request is not HTTP with a whole body of JSON"
                                 : httplib::status_message(response.status);
    response.set_content(handler.explain(response.status, message), "application/json");
    return Verdict::Handled;
  });
  server.set_post_routing_handler([&](const httplib::Request &, httplib::Response &response) {
    handler.countResponse(response.status);
  });
}

void Listener::start(HttpHandler &handler, std::function<void()> onFailure) {
  route(handler);
  thread = std::thread([this, onFailure = std::move(onFailure)] {
    hasFailed = !server.listen_after_bind();
    if (hasFailed)
      onFailure();
  });
  server.wait_until_ready();
}

} // namespace

Result<std::unique_ptr<HttpServer>> HttpServer::bind(const std::string &host, int port,
                                                     size_t mostConnections) {
  // Each connection is a file, and the usual soft limit is 1024.
  constexpr size_t otherFiles = 128;
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur =
        std::clamp<rlim_t>(mostConnections + otherFiles, files.rlim_cur, files.rlim_max);
    setrlimit(RLIMIT_NOFILE, &files);
  }
  // Newer kernels give a process a futex table sized by its processors, in which every wake-up
  // would walk past thousands of waiting threads. Older ones lack this call and its names.
  constexpr int futexHash = 78, setSlots = 1;
  prctl(futexHash, setSlots, std::bit_ceil(mostConnections), 0, 0);
  auto listener = std::make_unique<Listener>(mostConnections);
  DIECAST_TRY(listener->open(host, port));
  return std::unique_ptr<HttpServer>(std::move(listener));
}

} // namespace diecast::server
