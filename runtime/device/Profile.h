// The time that each kernel has taken.
#pragma once

#include "runtime/format/Plan.h"

#include <map>

namespace diecast::runtime {

struct KernelTime {
  double seconds = 0;
  uint64_t launches = 0;
  /// Of one launch. Other work on the machine disturbs this far less than the total.
  double leastSeconds = 0;

  void add(double launchSeconds) {
    seconds += launchSeconds;
    leastSeconds = ++launches == 1 ? launchSeconds : std::min(leastSeconds, launchSeconds);
  }
};

/// What a step does. One that holds any of a prompt is a prefill.
enum class Phase : uint8_t { Decode, Prefill, Score };

/// By phase, then by the kernel's name.
using Profile = std::map<Phase, std::map<std::string, KernelTime>>;

} // namespace diecast::runtime
