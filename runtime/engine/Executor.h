// Gives a plan its memory on a device and runs its entries. It knows buffers, but no layers.
#pragma once

#include "runtime/device/Device.h"
#include "runtime/format/DeviceState.h"
#include "runtime/format/Plan.h"
#include "runtime/weights/WeightSource.h"

#include <optional>
#include <unordered_map>
#include <vector>

namespace diecast::runtime {

/// Bytes of one page in all the caches together.
uint64_t bytesPerPage(const format::Plan &plan);

/// Bytes of device memory that generating takes apart from the caches.
uint64_t fixedBytes(const format::Plan &plan);

class Executor {
public:
  /// The plan, the device and the weights must outlive the executor.
  Executor(const format::Plan &plan, Device &device, WeightSource &weights)
      : plan(plan), device(device), weights(weights), placements(plan.buffers.size()) {}

  /// Allocates all buffers but Scores, with `pageCount` pages in each cache, and then fills them.
  /// On the host, weights are used where they lie.
  Status load(uint64_t pageCount);

  /// Queues an entry of the plan, preparing it on first use.
  Status launch(const format::Entry &entry);

  /// These are for the kinds of which a plan has one buffer.
  const format::Buffer &buffer(format::BufferKind kind) const { return plan.buffers[find(kind)]; }
  template <typename T>
  Status write(format::BufferKind kind, std::span<const T> values) {
    return writeBytes(find(kind), values.data(), values.size_bytes());
  }
  /// Waits for the queue, then reads as many values as fit, starting at value number `first`.
  Status read(format::BufferKind kind, uint64_t first, std::span<float> values);

  /// Valid once the host has waited for the step that made this draw.
  format::StepResult result(int32_t draw) const { return results[draw % format::resultRingSize]; }

private:
  size_t find(format::BufferKind kind) const;
  Status place(size_t index, uint64_t pages);
  Status fill(size_t index);
  Status writeBytes(size_t index, const void *data, size_t bytes);

  const format::Plan &plan;
  Device &device;
  WeightSource &weights;
  std::vector<Placement> placements;
  std::unordered_map<const format::Entry *, Device::Program> programs;
  const format::StepResult *results = nullptr;
};

} // namespace diecast::runtime
