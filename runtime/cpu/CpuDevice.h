// The host's own processor as a device.
#pragma once

#include "runtime/device/Device.h"
#include "runtime/device/Profile.h"
#include "runtime/format/Cpu.h"

#include <memory>

namespace diecast::runtime {

struct CpuOptions {
  std::string processorName;
  /// By default, one for each physical core that the process may use.
  std::optional<int> threadCount;
  /// If set, every launch adds its time here. It must outlive the device.
  Profile *profile = nullptr;
};

/// `kernels` has one element for each kernel of the plan. The caller has checked that the processor
/// can run them.
Result<std::unique_ptr<Device>> openCpuDevice(const format::CpuKernel *kernels,
                                              const format::Plan &plan, const CpuOptions &options);

} // namespace diecast::runtime
