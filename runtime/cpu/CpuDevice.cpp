// The CPU device has no queue: the calling thread is one of the workers, so each call does its work
// before it returns.
#include "runtime/cpu/CpuDevice.h"

#include "runtime/cpu/Resources.h"
#include "runtime/cpu/ThreadPool.h"
#include "runtime/support/Mapping.h"
#include "runtime/support/Text.h"

#include <chrono>
#include <cstring>

namespace diecast::runtime {
namespace {

/// Huge pages save TLB misses, but the first position then touches a whole one in every cache. A
/// small model would spend much of its start-up and its memory on that.
bool cachesDeserveHugePages(const format::Plan &plan) {
  uint64_t weightBytes = 0;
  uint64_t firstTouchBytes = 0;
  for (const format::Buffer &buffer : plan.buffers) {
    weightBytes += buffer.kind == format::BufferKind::Weight ? buffer.bytes : 0;
    firstTouchBytes += buffer.kind == format::BufferKind::Cache ? hugePageBytes : 0;
  }
  return firstTouchBytes <= weightBytes / 8;
}

class CpuDevice final : public Device {
public:
  CpuDevice(const format::CpuKernel *kernels, const format::Plan &plan, CpuOptions options,
            std::unique_ptr<ThreadPool> pool)
      : kernels(kernels), options(std::move(options)), pool(std::move(pool)),
        hugeCaches(cachesDeserveHugePages(plan)) {}

  std::string name() const override {
    return concat(options.processorName, " (", *options.threadCount,
                  options.threadCount == 1 ? " thread)" : " threads)");
  }
  int64_t hostThreads() const override { return *options.threadCount; }
  Result<uint64_t> freeMemory() override { return availableMemory(); }

  Result<DeviceAddress> allocate(uint64_t bytes) override { return carve(hugeHeap, bytes); }
  Result<DeviceAddress> allocateCache(uint64_t bytes) override {
    return carve(hugeCaches ? hugeHeap : smallHeap, bytes);
  }
  Result<SharedMemory> allocateShared(uint64_t bytes) override {
    auto address = allocate(bytes);
    DIECAST_TRY(address);
    return SharedMemory{reinterpret_cast<void *>(*address), *address};
  }

  Status upload(DeviceAddress target, uint64_t bytes, const UploadSource &source) override;
  Status download(DeviceAddress source, std::span<uint8_t> target) override {
    std::memcpy(target.data(), reinterpret_cast<const void *>(source), target.size());
    return ok();
  }

  Result<Program> prepare(const format::Plan &plan, const format::Entry &entry,
                          std::span<const Placement> placements) override;
  Status launch(Program program, Phase phase) override;
  Result<Marker> mark() override { return Marker{}; }
  Status wait(Marker) override { return ok(); }

private:
  /// Buffers lie end to end in large mappings, so that small ones share huge pages.
  struct Heap {
    bool hugePages;
    std::span<uint8_t> rest;
  };

  struct BoundLaunch {
    format::CpuKernel kernel;
    uint32_t taskCount;
    std::vector<void *> arguments;
    const std::string *name;
  };

  Result<DeviceAddress> carve(Heap &heap, uint64_t bytes);

  const format::CpuKernel *kernels;
  CpuOptions options;
  std::unique_ptr<ThreadPool> pool;
  bool hugeCaches;
  Heap hugeHeap{true, {}}, smallHeap{false, {}};
  std::vector<Mapping> mappings;
  std::vector<std::vector<BoundLaunch>> programs;
};

Result<DeviceAddress> CpuDevice::carve(Heap &heap, uint64_t bytes) {
  // One unit more than rounding needs, so that buffers whose size is a power of two, such as the
  // caches of keys and values, do not all start in the same cache set.
  bytes = (bytes / format::bufferAlignment + 1) * format::bufferAlignment;
  if (heap.rest.size() < bytes) {
    auto mapping = Mapping::anonymous(std::max(bytes, 32 * hugePageBytes), heap.hugePages);
    DIECAST_TRY(mapping);
    heap.rest = mappings.emplace_back(std::move(*mapping)).bytes();
  }
  auto address = reinterpret_cast<DeviceAddress>(heap.rest.data());
  heap.rest = heap.rest.subspan(bytes);
  return address;
}

Status CpuDevice::upload(DeviceAddress target, uint64_t bytes, const UploadSource &source) {
  // A source starts threads in proportion to the part that it is given.
  constexpr uint64_t partBytes = uint64_t{16} << 20;
  for (uint64_t done = 0; done < bytes; done += partBytes)
    DIECAST_TRY(source(
        done, {reinterpret_cast<uint8_t *>(target + done), std::min(partBytes, bytes - done)}));
  return ok();
}

Result<Device::Program> CpuDevice::prepare(const format::Plan &plan, const format::Entry &entry,
                                           std::span<const Placement> placements) {
  std::vector<BoundLaunch> &program = programs.emplace_back();
  for (const format::Launch &launch : entry.launches) {
    BoundLaunch bound{
        kernels[launch.kernel], launch.grid[0], {}, &plan.kernels[launch.kernel].name};
    for (const format::Argument &argument : launch.arguments)
      bound.arguments.push_back(
          reinterpret_cast<void *>(placements[argument.buffer].address + argument.offset));
    program.push_back(std::move(bound));
  }
  return static_cast<Program>(programs.size() - 1);
}

Status CpuDevice::launch(Program program, Phase phase) {
  using Clock = std::chrono::steady_clock;
  for (const BoundLaunch &launch : programs[static_cast<size_t>(program)]) {
    Clock::time_point start = options.profile ? Clock::now() : Clock::time_point();
    pool->run(launch.kernel, launch.arguments.data(), launch.taskCount);
    if (options.profile) {
      std::chrono::duration<double> time = Clock::now() - start;
      (*options.profile)[phase][*launch.name].add(time.count());
    }
  }
  return ok();
}

} // namespace

Result<std::unique_ptr<Device>> openCpuDevice(const format::CpuKernel *kernels,
                                              const format::Plan &plan, const CpuOptions &options) {
  std::vector<int> processors = allowedProcessors();
  CpuOptions settled = options;
  if (!settled.threadCount)
    settled.threadCount = defaultThreadCount(processors);
  auto pool = ThreadPool::create(*settled.threadCount,
                                 /*crowded=*/*settled.threadCount > std::ssize(processors));
  DIECAST_TRY(pool);
  return std::unique_ptr<Device>(
      std::make_unique<CpuDevice>(kernels, plan, std::move(settled), std::move(*pool)));
}

} // namespace diecast::runtime
