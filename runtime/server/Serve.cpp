// The serve command: loads the model, answers until a signal or a fault, and drains.
#include "runtime/server/HostMemory.h"
#include "runtime/server/Routes.h"
#include "runtime/support/Text.h"

#include <csignal>
#include <semaphore.h>

namespace diecast::runtime {
namespace {

/// Beyond one for each sequence: for idle connections, and for those that only ask or are refused.
constexpr size_t spareConnections = 2048;
/// A KV cache may count for all the memory, but is seldom full.
constexpr uint64_t leastFreeMemory = uint64_t{128} << 20;

/// Wakes the main thread at the first SIGINT or SIGTERM. A second has its usual effect.
class Alarm {
public:
  Alarm() { sem_init(&rung, 0, 0); }
  Alarm(const Alarm &) = delete;
  Alarm &operator=(const Alarm &) = delete;

  static void ring() { sem_post(&rung); }

  void catchSignals() {
    struct sigaction action = {};
    action.sa_handler = [](int) { ring(); };
    action.sa_flags = SA_RESTART;
    for (auto &[signal, usual] : caught)
      if (sigaction(signal, nullptr, &usual) == 0 && usual.sa_handler != SIG_IGN)
        sigaction(signal, &action, nullptr);
  }

  void await() {
    while (sem_wait(&rung) != 0) {
    }
    for (const auto &[signal, usual] : caught)
      sigaction(signal, &usual, nullptr);
  }

  /// Returns early if it rings again, as it does for a fault.
  static void sleep(double seconds) {
    timespec end{};
    clock_gettime(CLOCK_REALTIME, &end);
    int64_t nanoseconds = end.tv_nsec + static_cast<int64_t>(seconds * 1e9);
    end = {end.tv_sec + nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
    while (sem_timedwait(&rung, &end) != 0 && errno == EINTR) {
    }
  }

private:
  static inline sem_t rung;
  std::pair<int, struct sigaction> caught[2] = {{SIGINT, {}}, {SIGTERM, {}}};
};

/// Enough to parse the largest body of text, and to hold what a full batch generates.
uint64_t defaultRequestMemory(const format::Manifest &manifest, uint64_t freeMemory) {
  uint64_t wanted = (uint64_t{640} << 20) + 128 * manifest.batch * manifest.context;
  return std::min(wanted, freeMemory / 2);
}

/// Threads get up to three eighths of what is free. One fills much less memory than it maps.
server::ConnectionLimits connectionLimits(size_t capacity, uint64_t freeMemory) {
  constexpr uint64_t threadBytes = 192 << 10;
  uint64_t threads =
      std::min(freeMemory / threadBytes,
               server::MemoryGauge::freeAddressSpace() / (server::requestStackBytes + threadBytes));
  threads = std::max<uint64_t>(threads / 8 * 3, 1);
  return {std::min(capacity + spareConnections, 4 * threads), threads};
}

void noteSettings(const Session &session, const server::Access &access, uint64_t requestMemory) {
  const format::SamplingDefaults &defaults = session.manifest.sampling;
  note("the model's defaults: " + describeDefaults({}, defaults));
  if (session.manifest.batch == 1)
    note("one sequence runs at a time; compile with --batch N to run more together");
  note(concat("all requests together may take ", describeBytes(requestMemory), " of memory"));
  if (access.keyCount() > 1)
    note(concat("DIECAST_API_KEY lists ", access.keyCount(), " keys, and each admits a client"));
  if (!access.needsKey() && !access.isOnLoopback())
    note(concat("warning: whoever reaches ", session.arguments.host,
                " can use the model; set DIECAST_API_KEY"));
}

} // namespace

Status runServe(Session &session) {
  const Arguments &arguments = session.arguments;
  if (!session.hasTokenizer())
    return fail("serve needs a tokenizer; compile the model with --tokenizer DIR");
  size_t capacity = session.manifest.batch + arguments.maxQueue;
  // Before the model, so that a port that is taken shows at once.
  auto http = server::HttpServer::bind(arguments.host, arguments.port);
  DIECAST_TRY(http);
  Alarm alarm;
  server::MemoryGauge gauge;
  // The service holds claims on it until it ends.
  std::optional<server::RequestMemory> memory;
  auto service = startService(session, {capacity, Alarm::ring});
  DIECAST_TRY(service);
  DIECAST_TRY(server::surviveFailedAllocations());
  uint64_t freeMemory = std::max(gauge.freeMemory(), leastFreeMemory);
  uint64_t requestMemory =
      arguments.requestMemory.value_or(defaultRequestMemory(session.manifest, freeMemory));
  memory.emplace(requestMemory);

  server::Access access({environmentValue("DIECAST_API_KEY"), arguments.host, (*http)->address(),
                         (*http)->port(), arguments.allowedOrigins, arguments.allowedHosts});
  noteSettings(session, access, requestMemory);
  server::Completions completions(session, **service, capacity, *memory);
  server::Routes routes(session, **service, access, completions);
  alarm.catchSignals();
  auto acceptor = (*http)->start(routes, connectionLimits(capacity, freeMemory));
  DIECAST_TRY(acceptor);
  bool isV6 = arguments.host.find(':') != std::string::npos;
  note(concat("serving ", completions.model().text(), " at http://", isV6 ? "[" : "",
              arguments.host, isV6 ? "]:" : ":", (*http)->port(), "/v1, with a batch of ",
              session.manifest.batch, " and a context of ", session.manifest.context));

  alarm.await();
  if (arguments.drainDelay > 0 && (*service)->health()) {
    routes.announceDrain();
    note(concat("accepting requests for another ", arguments.drainDelay,
                " s; another signal stops at once"));
    Alarm::sleep(arguments.drainDelay);
  }
  completions.refuseWork();
  routes.announceDrain();
  if ((*service)->health())
    note(concat("finishing ", (*service)->counts().unfinished,
                " sequences; another signal stops at once"));
  acceptor->reset();
  return (*service)->health();
}

} // namespace diecast::runtime
