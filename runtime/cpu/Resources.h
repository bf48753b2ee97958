// How many processors and how much memory this process may use.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace diecast::runtime {

/// The logical processors of this thread's affinity mask.
std::vector<int> allowedProcessors();

// These read /proc and /sys below `root`. A file that is absent sets no limit.

/// One for each physical core among `processors`, within the CPU quota of the process's control
/// groups, and at least one.
int defaultThreadCount(std::span<const int> processors, const std::string &root = "");

/// What the system could provide without swapping, within the control groups' limits.
uint64_t availableMemory(const std::string &root = "");

} // namespace diecast::runtime
