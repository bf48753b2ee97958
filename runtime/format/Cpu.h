// What the runtime and the x86 kernels of an artifact agree on.
#pragma once

#include <cstdint>

namespace diecast::format {

/// All x86 kernels need AVX2, FMA and F16C. These are independent of each other, except that `bf16`
/// needs `avx512`.
struct CpuFeatures {
  /// AVX-512 F, BW, DQ and VL.
  bool avx512 = false;
  /// AVX512-VNNI with `avx512`, and else AVX-VNNI.
  bool vnni = false;
  /// AVX512-BF16.
  bool bf16 = false;
};

/// One task of a launch. `arguments` has the address of each Launch::arguments, and `task` is below
/// grid[0]. Tasks may run in any order on any threads, and give the same bits however they do. A
/// launch starts when the one before has ended. Neighbouring tasks read neighbouring memory, tasks
/// past the step's tokens return at once, and a task needs at most `cpuStackBytes` of stack.
using CpuKernel = void (*)(void *const *arguments, int32_t task);

constexpr uint64_t cpuStackBytes = 256 * 1024;

/// The object file's array of CpuKernel, in the order of Plan::kernels.
constexpr const char *cpuKernelTableSymbol = "diecast_cpu_kernels";

} // namespace diecast::format
