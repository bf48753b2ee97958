// The time that each kernel has taken.
#pragma once

#include "runtime/format/Plan.h"

#include <map>

namespace diecast::runtime {

struct KernelTime {
  double seconds = 0;
  uint64_t launches = 0;
};

/// By kind of entry, then by the kernel's name.
using Profile = std::map<format::EntryKind, std::map<std::string, KernelTime>>;

} // namespace diecast::runtime
