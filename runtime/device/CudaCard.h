// One GPU: one stream, graphs as programs, events as markers, and pinned memory for copies.
#pragma once

#include "runtime/device/CudaDevice.h"
#include "runtime/device/CudaDriver.h"

#include <array>
#include <chrono>

namespace diecast::runtime {

/// Its context must be the calling thread's, as it is after `start` or `activate`.
class CudaCard final : public Device {
public:
  CudaCard(const CudaDriver &driver, CudaOptions options, int ordinal)
      : driver(driver), options(std::move(options)), ordinal(ordinal) {}
  CudaCard(const CudaCard &) = delete;
  CudaCard &operator=(const CudaCard &) = delete;
  ~CudaCard() override;

  Status select();
  Status start(const void *fatbin);
  Status activate() const;

  // These are for a card among others.

  Result<bool> canReach(const CudaCard &peer) const;
  /// Lets its kernels use the peer's memory.
  Status reach(const CudaCard &peer) const;
  CUstream queue() const { return stream; }
  /// Waits for all queued work.
  Status finish();
  /// Fails if a kernel has, without waiting.
  Status checkForFault() const;
  /// If set, waits poll, and ask this whether to go on after waiting so long.
  std::function<Status(std::chrono::steady_clock::duration)> keepWaiting;

  std::string name() const override { return deviceName; }
  Result<uint64_t> freeMemory() override;
  Result<DeviceAddress> allocate(uint64_t bytes) override;
  Result<SharedMemory> allocateShared(uint64_t bytes) override;
  Status upload(DeviceAddress target, uint64_t bytes, const UploadSource &source) override;
  Status download(DeviceAddress source, std::span<uint8_t> target) override;
  Result<Program> prepare(const format::Plan &plan, const format::Entry &entry,
                          std::span<const Placement> placements) override;
  Status launch(Program program, Phase phase) override;
  Result<Marker> mark() override;
  Status wait(Marker marker) override;

private:
  /// Pinned memory that copies pass through. The host fills one slab while the GPU reads the other.
  struct Slab {
    uint8_t *bytes = nullptr;
    /// Follows the last copy that uses the slab.
    CUevent drained = nullptr;
  };
  static constexpr size_t slabBytes = size_t{16} << 20;

  struct Graph {
    CUgraphExec executable = nullptr;
    /// For a profile: the kernel of each launch, and the events on either side of each.
    std::vector<std::string> kernels;
    std::vector<CUevent> timestamps;
  };

  Result<CUevent> createEvent(CUevent_flags flags = CU_EVENT_DISABLE_TIMING);
  /// Waits for `graph`, since its next launch would overwrite the events.
  Status addToProfile(const Graph &graph, Phase phase) const;
  Result<void *> allocatePinned(uint64_t bytes, unsigned flags);
  /// Up to `bytes` of pinned memory that no queued copy uses.
  Result<std::span<uint8_t>> stage(uint64_t bytes);

  /// Work is asynchronous, so a kernel's fault surfaces in whichever call comes next.
  Status checkQueue(CUresult result) const;
  Status await(CUevent event) const;

  CudaDriver driver;
  CudaOptions options;
  int ordinal;
  CUdevice device = 0;
  std::string deviceName;
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUstream stream = nullptr;

  std::vector<CUdeviceptr> allocations;
  std::vector<void *> pinnedAllocations;
  std::vector<CUevent> events;
  std::vector<Graph> graphs;

  std::array<Slab, 2> slabs;
  size_t slabUsed = 0;
  std::array<CUevent, liveMarkerCount> markers{};
  uint64_t markerCount = 0;
  CUevent end = nullptr;
};

} // namespace diecast::runtime
