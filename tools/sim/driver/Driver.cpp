// Reads the settings, guards each call, and reports to `diecast-sim`.
#include "tools/sim/driver/Driver.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <unistd.h>

namespace diecast::sim {
namespace {

template <typename T>
T setting(const char *name, T fallback) {
  const char *text = std::getenv(name);
  if (!text || !*text)
    return fallback;
  T value{};
  const char *end = text + std::strlen(text);
  if (auto [stop, error] = std::from_chars(text, end, value);
      stop != end || error != std::errc() || !(value >= 0))
    throw Fault{FaultKind::Unsupported, concat(name, " must be a number, not \"", text, "\"")};
  return value;
}

Options readOptions() {
  Options defaults;
  return {.seed = setting(seedVariable, defaults.seed),
          .smCount = std::clamp(setting(smsVariable, defaults.smCount), 1U, maxSmCount),
          .cardCount = std::clamp(setting(cardsVariable, 1U), 1U, maxCardCount),
          .memoryBytes = setting("DIECAST_SIM_MEMORY", defaults.memoryBytes),
          .checkRaces = !setting(fastVariable, 0),
          .reports = setting(countingVariable, 0) != 0};
}

void announce(const Fault &fault) {
  const char *kind = fault.kind == FaultKind::Unsupported ? entry::error : entry::hazard;
  std::fprintf(stderr, "diecast-sim: %s: %s\n", kind, fault.message.c_str());
  record(kind);
}

} // namespace

Driver::Driver()
    : Machine(readOptions()), version(setting("DIECAST_SIM_DRIVER_VERSION", 12040)),
      deviceCount(std::min<int>(setting(cardsVariable, 1), maxCardCount)),
      hasPeerAccess(setting("DIECAST_SIM_PEER_ACCESS", 1) != 0) {
  for (unsigned card = 0; card < options.cardCount; ++card) {
    cards.emplace_back(*this, card);
    defaultStreams.push_back(createStream(card, /*blocking=*/false));
  }
  int tenths =
      static_cast<int>(std::min(setting("DIECAST_SIM_COMPUTE_CAPABILITY", 9.0), 1e3) * 10 + 0.25);
  majorCapability = tenths / 10;
  minorCapability = tenths % 10;
}

void Driver::recordCounts() {
  for (const auto &[name, row] : std::exchange(rows, {})) {
    std::string lines = concat(entry::kernel, " ", name, " ", row.residents);
    for (uint64_t count : row.counts)
      lines += concat(" ", count);
    for (const auto &[address, counts] : row.reads) {
      lines += concat("\n", entry::reads, " ", name, " ", address);
      for (uint64_t count : counts)
        lines += concat(" ", count);
    }
    for (const std::string &form : row.forms)
      lines += concat("\n", entry::form, " ", name, " ", form);
    record(lines);
  }
}

void record(const std::string &line) {
  const char *path = std::getenv(journalVariable);
  // The file is opened each time, since the program owns the process's descriptors.
  int file = path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
  if (file < 0)
    return;
  // One write, so that the lines of several processes do not mix.
  std::string text = line + '\n';
  std::ignore = write(file, text.data(), text.size());
  close(file);
}

CUresult Driver::report(const Fault &fault) {
  announce(fault);

  recordCounts();
  static constexpr std::array codes{CUDA_ERROR_NOT_SUPPORTED, CUDA_ERROR_ILLEGAL_ADDRESS,
                                    CUDA_ERROR_MISALIGNED_ADDRESS,
                                    CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, CUDA_ERROR_LAUNCH_FAILED};
  return stickyError = codes[static_cast<unsigned>(fault.kind)];
}

std::vector<CUcontext> &contextStack() {
  // Never destroyed, since the program's static destructors may still call the driver.
  thread_local auto *stack = new std::vector<CUcontext>;
  return *stack;
}

CUresult call(const std::function<void(Driver &)> &body, Needs needs) {
  static std::mutex mutex;
  static Driver *driver = nullptr; // Never destroyed, for the same reason.
  thread_local bool isInside = false;
  if (isInside) // A function of cuLaunchHostFunc, which may make no call.
    return CUDA_ERROR_NOT_PERMITTED;
  std::lock_guard lock(mutex);
  isInside = true;
  std::unique_ptr<bool, decltype([](bool *flag) { *flag = false; })> leave(&isInside);
  try {
    if (!driver)
      driver = new Driver;
    ++driver->calls;
    require(needs == Needs::Nothing || driver->initialized, CUDA_ERROR_NOT_INITIALIZED);
    if (needs == Needs::Context) {
      require(!contextStack().empty() && driver->contextReferences[currentCard()] > 0,
              CUDA_ERROR_INVALID_CONTEXT);
      require(driver->stickyError == CUDA_SUCCESS, driver->stickyError);
    }
    body(*driver);
    return CUDA_SUCCESS;
  } catch (const DriverError &error) {
    return error.code;
  } catch (const Fault &fault) {
    if (driver)
      return driver->report(fault);
    announce(fault);
    return CUDA_ERROR_INVALID_VALUE;
  } catch (const std::bad_alloc &) {
    return driver ? driver->report(
                        {FaultKind::Unsupported, "the host is out of memory; --fast needs less"})
                  : CUDA_ERROR_OUT_OF_MEMORY;
  }
}

void refuseCall(std::string_view what) {
  throw Fault{FaultKind::Unsupported, concat("the driver call ", what, " is not supported")};
}

} // namespace diecast::sim
