// What the plan executor needs of a processor: memory, and one queue of work that runs in order.
#pragma once

#include "runtime/device/Profile.h"
#include "runtime/support/Result.h"

#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace diecast::runtime {

using DeviceAddress = uint64_t;

/// Host memory that kernels can write.
struct SharedMemory {
  void *host = nullptr;
  DeviceAddress address = 0;
};

/// Where a buffer of the plan lies.
struct Placement {
  DeviceAddress address = 0;
  /// For a cache, the size of the pool.
  uint64_t pages = 1;
};

/// Fills `part` with the bytes that belong at `offset` of an upload.
using UploadSource = std::function<Status(uint64_t offset, std::span<uint8_t> part)>;

/// Only this many of the latest markers can be waited for.
constexpr uint64_t liveMarkerCount = 8;

/// Memory and programs live as long as the device. A failure of queued work may be reported by any
/// later call.
class Device {
public:
  enum class Program : uint32_t {};
  enum class Marker : uint64_t {};

  virtual ~Device() = default;

  virtual std::string name() const = 0;
  /// Whether this is the host's own processor. Its addresses are pointers, and it has done all work
  /// by the time that the call which queues it returns.
  bool isHost() const { return hostThreads() != 0; }
  /// How many of the host's threads share a launch's tasks; 0 for any other processor.
  virtual int64_t hostThreads() const { return 0; }
  /// Whether times that are measured on it mean nothing.
  bool isSimulated() const { return name().find("diecast-sim") != std::string::npos; }
  virtual Result<uint64_t> freeMemory() = 0;

  /// Aligned to `format::bufferAlignment`, with any content.
  virtual Result<DeviceAddress> allocate(uint64_t bytes) = 0;
  /// The same, for memory of which much may never be touched.
  virtual Result<DeviceAddress> allocateCache(uint64_t bytes) { return allocate(bytes); }
  virtual Result<SharedMemory> allocateShared(uint64_t bytes) = 0;

  /// Queues a copy to the device. `source` is not used after the call.
  virtual Status upload(DeviceAddress target, uint64_t bytes, const UploadSource &source) = 0;
  /// The same for one of a plan's GPUs. `upload` gives all of them the same bytes.
  virtual Status uploadToRank(uint32_t, DeviceAddress target, uint64_t bytes,
                              const UploadSource &source) {
    return upload(target, bytes, source);
  }
  /// Waits for all queued work, then copies from the device.
  virtual Status download(DeviceAddress source, std::span<uint8_t> target) = 0;

  /// Binds the launches of `entry` to memory. `placements` has one element for each buffer.
  /// `entry` is not used after the call.
  virtual Result<Program> prepare(const format::Plan &plan, const format::Entry &entry,
                                  std::span<const Placement> placements) = 0;
  /// `phase` is where a profile counts it.
  virtual Status launch(Program program, Phase phase) = 0;

  /// Names the present end of the queue.
  virtual Result<Marker> mark() = 0;
  /// Returns once the work before `marker` is done, and what it wrote to shared memory is visible.
  virtual Status wait(Marker marker) = 0;
};

} // namespace diecast::runtime
