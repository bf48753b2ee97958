// Turns the command line and the environment into the options of each device.
#include "runtime/commands/Targets.h"

#include "runtime/commands/Session.h"
#include "runtime/cpu/CpuDevice.h"
#include "runtime/cpu/Processor.h"
#include "runtime/device/CudaDevice.h"
#include "runtime/support/Text.h"

#include <algorithm>
#include <charconv>
#include <numeric>

// The compiler defines one of these, under its name in Payload.h or Cpu.h.
extern "C" const uint8_t diecastFatbin[];
extern "C" const diecast::format::CpuKernel diecastCpuKernels[] asm("diecast_cpu_kernels");

namespace diecast::runtime {

static Result<std::optional<int>> readCarveOut() {
  std::string_view text = environmentValue("DIECAST_CARVEOUT");
  if (text.empty())
    return std::optional<int>();
  int percent = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), percent);
  if (error != std::errc() || end != text.end() || percent < 0 || percent > 100)
    return fail("DIECAST_CARVEOUT is '", text, "'; set it to a percentage from 0 to 100");
  return std::optional(percent);
}

/// With --against, each of the two artifacts takes as many of the named GPUs as it needs.
static Result<std::vector<int>> chooseGpus(const Arguments &arguments, size_t count) {
  std::vector<int> ordinals = arguments.devices;
  bool isShared = arguments.againstPath || arguments.peer;
  if (!ordinals.empty() && (isShared ? ordinals.size() < count : ordinals.size() != count))
    return fail("--device names ", ordinals.size(), ", but this program was compiled for ", count,
                count == 1 ? " GPU" : " GPUs", "; name that many, or compile it with other --gpus");
  ordinals.resize(count);
  if (arguments.devices.empty())
    std::iota(ordinals.begin(), ordinals.end(), 0);
  return ordinals;
}

static Result<std::unique_ptr<Device>> openGpu(const format::Payload &payload,
                                               const Arguments &arguments, Profile *profile) {
  std::string_view pdl = environmentValue("DIECAST_PDL");
  if (!pdl.empty() && pdl != "0" && pdl != "1")
    return fail("DIECAST_PDL is '", pdl, "'; set it to 0 or 1");
  std::string_view collectives = environmentValue("DIECAST_COLLECTIVES");
  if (!collectives.empty() && collectives != "auto" && collectives != "nccl")
    return fail("DIECAST_COLLECTIVES is '", collectives, "'; set it to auto or nccl");
  auto ordinals = chooseGpus(arguments, payload.plan.gpus);
  DIECAST_TRY(ordinals);
  if (profile && ordinals->size() > 1)
    return fail("a profile times kernels one by one, which several GPUs cannot do; unset "
                "DIECAST_PROFILE");
  auto carveOut = readCarveOut();
  DIECAST_TRY(carveOut);
  if (arguments.threadCount && !arguments.againstPath && !arguments.peer)
    note("--threads has no effect on a model that runs on the GPU");
  auto device = openCudaDevice(diecastFatbin, {*ordinals, /*pushes=*/collectives != "nccl",
                                               /*dependentLaunch=*/pdl != "0", *carveOut, profile});
  if (device && profile && (*device)->isSimulated())
    return fail("diecast-sim says nothing about time; unset DIECAST_PROFILE, or run on an H100");
  return device;
}

static Result<std::unique_ptr<Device>> openCpu(const format::Payload &payload,
                                               const Arguments &arguments, Profile *profile) {
  // With --against, --device and --threads are for whichever of the two artifacts can use them.
  if (std::ranges::any_of(arguments.devices, std::identity()) && !arguments.againstPath &&
      !arguments.peer)
    return fail("there is no device ", std::ranges::max(arguments.devices),
                ": this program runs on the CPU; leave --device out");
  Processor processor = Processor::detect();
  if (Status disabled = processor.disable(environmentValue("DIECAST_CPU_DISABLE")); !disabled)
    return fail("in DIECAST_CPU_DISABLE, ", disabled.error().message);
  DIECAST_TRY(processor.check(*payload.manifest.cpu));
  return openCpuDevice(diecastCpuKernels, payload.plan,
                       {processor.name, arguments.threadCount, profile});
}

const TargetOpener diecastGpuTarget = openGpu;
const TargetOpener diecastCpuTarget = openCpu;

} // namespace diecast::runtime
