// An H100, reached through the CUDA driver.
#pragma once

#include "runtime/device/Device.h"
#include "runtime/device/Profile.h"

#include <memory>
#include <optional>

namespace diecast::runtime {

struct CudaOptions {
  int ordinal = 0;
  /// Whether a kernel may start beside the one before it (programmatic dependent launch).
  bool dependentLaunch = true;
  /// The percentage of an SM's shared memory that every kernel asks for. Without it, the driver
  /// chooses for each kernel.
  std::optional<int> carveOut;
  /// If set, kernels run one at a time, and each adds its time here. It must outlive the device.
  Profile *profile = nullptr;
};

/// Opens a GPU and loads `fatbin` on it. The device is for use by the calling thread.
Result<std::unique_ptr<Device>> openCudaDevice(const void *fatbin, const CudaOptions &options);

} // namespace diecast::runtime
