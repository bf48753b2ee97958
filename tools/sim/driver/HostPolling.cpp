// While work is queued and the host makes no call, mapped memory is protected for a moment now and
// then. An address that the host keeps reading is being polled.
#include "tools/sim/driver/HostPolling.h"

#include "tools/sim/driver/Driver.h"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

namespace diecast::sim {
namespace {

using namespace std::chrono_literals;

constexpr auto timeBetweenProbes = 25ms;
constexpr unsigned millisecondsPerProbe = 10;
constexpr unsigned sightingsOfAPoll = 3;

/// What the signal handler shares with the watching thread.
struct Probe {
  struct Range {
    std::atomic<uint64_t> start, bytes;
  };
  std::array<Range, 64> ranges;
  std::atomic<uint64_t> sighting;
  struct sigaction previous;
};
constinit Probe probe{};

bool protect(const Probe::Range &range, int access) {
  return mprotect(reinterpret_cast<void *>(range.start.load()), range.bytes, access) == 0;
}

void onProtectionFault(int signal, siginfo_t *info, void *context) {
  constexpr greg_t isWrite = 2; // In x86's code for a page fault.
  auto address = reinterpret_cast<uint64_t>(info->si_addr);
  for (const Probe::Range &range : probe.ranges)
    if (info->si_code == SEGV_ACCERR && address - range.start < range.bytes &&
        protect(range, PROT_READ | PROT_WRITE)) {
      if (!(static_cast<ucontext_t *>(context)->uc_mcontext.gregs[REG_ERR] & isWrite))
        probe.sighting = address;
      return;
    }
  // The fault is the program's own, so it goes to the program's handler.
  sigaction(signal, &probe.previous, nullptr);
  if (info->si_code <= 0)
    raise(signal);
}

void installFaultHandler() {
  struct sigaction action{}, current{};
  action.sa_sigaction = onProtectionFault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  if (sigaction(SIGSEGV, nullptr, &current) == 0 && current.sa_sigaction != onProtectionFault) {
    probe.previous = current;
    sigaction(SIGSEGV, &action, nullptr);
  }
}

/// An address of mapped memory that the host reads in the next moment, or 0.
uint64_t lookForRead(const Driver &driver) {
  installFaultHandler();
  probe.sighting = 0;
  size_t count = 0;
  for (uint64_t address : driver.mapped) {
    if (count == probe.ranges.size())
      break;
    Probe::Range &range = probe.ranges[count++];
    range.start = address;
    range.bytes = alignUp(driver.memory.find(address, 1)->bytes, getpagesize());
    protect(range, PROT_NONE);
  }
  for (unsigned waited = 0; waited < millisecondsPerProbe && !probe.sighting; ++waited)
    std::this_thread::sleep_for(1ms);
  for (const Probe::Range &range : std::span(probe.ranges).first(count))
    protect(range, PROT_READ | PROT_WRITE);
  return probe.sighting;
}

[[noreturn]] void watch() {
  uint64_t lastCall = 0;
  std::map<uint64_t, unsigned> sightings;
  while (true) {
    std::this_thread::sleep_for(timeBetweenProbes);
    bool isPolled = false;
    CUresult result = call(
        [&](Driver &driver) {
          // This call counts too.
          if (std::exchange(lastCall, driver.calls) + 1 != driver.calls || driver.isIdle())
            return sightings.clear();
          uint64_t address = lookForRead(driver);
          isPolled = driver.memory.find(address, 1) && ++sightings[address] >= sightingsOfAPoll;
          if (isPolled) {
            sightings.clear();
            require(driver.stickyError == CUDA_SUCCESS, driver.stickyError);
            driver.runUntilChanged(address);
          }
        },
        Needs::Init);
    if (isPolled && result != CUDA_SUCCESS) {
      std::fputs("diecast-sim: the host polls a device that has stopped, so it is ended\n", stderr);
      _exit(EXIT_FAILURE);
    }
  }
}

} // namespace

void watchForPolling() {
  static bool started = false;
  if (std::exchange(started, true))
    return;
  // The program's signals must go to the program's threads.
  sigset_t all, original;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &original);
  std::thread(watch).detach();
  pthread_sigmask(SIG_SETMASK, &original, nullptr);
}

} // namespace diecast::sim
