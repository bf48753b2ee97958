// One H100 or several, reached through the CUDA driver.
#pragma once

#include "runtime/device/Device.h"
#include "runtime/device/Profile.h"

#include <memory>
#include <optional>

namespace diecast::runtime {

struct CudaOptions {
  /// The GPU of each rank.
  std::vector<int> ordinals = {0};
  /// Whether kernels store into other GPUs where those are in reach. Otherwise NCCL moves it all.
  bool pushes = true;
  /// Whether a kernel may start beside the one before it (programmatic dependent launch).
  bool dependentLaunch = true;
  /// The percentage of an SM's shared memory that every kernel asks for. Without it, the driver
  /// chooses for each kernel.
  std::optional<int> carveOut;
  /// If set, kernels run one at a time, and each adds its time here. It must outlive the device.
  Profile *profile = nullptr;
};

/// Opens the GPUs and loads `fatbin` on each. The device is for use by the calling thread.
Result<std::unique_ptr<Device>> openCudaDevice(const void *fatbin, const CudaOptions &options);

} // namespace diecast::runtime
