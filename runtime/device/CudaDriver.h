// The CUDA driver, loaded at run time so that an artifact starts on a machine without one.
#pragma once

#include "runtime/support/Result.h"

#include <cuda.h>
#include <string_view>

// Each name is the exported symbol, with its version: the bare names keep older signatures. None
// may be newer than CUDA 12.4.
#define DIECAST_CUDA_FUNCTIONS(X)                                                                  \
  X(cuCtxEnablePeerAccess)                                                                         \
  X(cuCtxSetCurrent)                                                                               \
  X(cuDeviceCanAccessPeer)                                                                         \
  X(cuDeviceGet)                                                                                   \
  X(cuDeviceGetAttribute)                                                                          \
  X(cuDeviceGetCount)                                                                              \
  X(cuDeviceGetName)                                                                               \
  X(cuDevicePrimaryCtxRelease_v2)                                                                  \
  X(cuDevicePrimaryCtxRetain)                                                                      \
  X(cuEventCreate)                                                                                 \
  X(cuEventDestroy_v2)                                                                             \
  X(cuEventElapsedTime)                                                                            \
  X(cuEventQuery)                                                                                  \
  X(cuEventRecord)                                                                                 \
  X(cuEventSynchronize)                                                                            \
  X(cuFuncSetAttribute)                                                                            \
  X(cuGetErrorName)                                                                                \
  X(cuGetErrorString)                                                                              \
  X(cuGraphAddDependencies_v2)                                                                     \
  X(cuGraphAddEventRecordNode)                                                                     \
  X(cuGraphAddKernelNode_v2)                                                                       \
  X(cuGraphCreate)                                                                                 \
  X(cuGraphDestroy)                                                                                \
  X(cuGraphExecDestroy)                                                                            \
  X(cuGraphInstantiateWithFlags)                                                                   \
  X(cuGraphLaunch)                                                                                 \
  X(cuInit)                                                                                        \
  X(cuMemAlloc_v2)                                                                                 \
  X(cuMemFreeHost)                                                                                 \
  X(cuMemFree_v2)                                                                                  \
  X(cuMemGetInfo_v2)                                                                               \
  X(cuMemHostAlloc)                                                                                \
  X(cuMemHostGetDevicePointer_v2)                                                                  \
  X(cuMemcpyDtoHAsync_v2)                                                                          \
  X(cuMemcpyHtoDAsync_v2)                                                                          \
  X(cuModuleGetFunction)                                                                           \
  X(cuModuleLoadData)                                                                              \
  X(cuModuleUnload)                                                                                \
  X(cuStreamCreate)                                                                                \
  X(cuStreamDestroy_v2)                                                                            \
  X(cuStreamSynchronize)                                                                           \
  X(cuTensorMapEncodeTiled)

namespace diecast::runtime {

struct CudaDriver {
  /// Loads and initialises the driver. It stays loaded, since it keeps threads of its own.
  static Result<CudaDriver> load();

  /// Turns a failure into "cannot <action>: <the driver's words>".
  Status check(CUresult result, std::string_view action) const;

  /// Such as 12040 for CUDA 12.4.
  int version = 0;

// NOLINTNEXTLINE(bugprone-macro-parentheses): the name is being declared.
#define DIECAST_DECLARE_FUNCTION(name) decltype(&::name) name = nullptr;
  DIECAST_CUDA_FUNCTIONS(DIECAST_DECLARE_FUNCTION) // NOLINT(readability-identifier-naming)
#undef DIECAST_DECLARE_FUNCTION
};

} // namespace diecast::runtime
