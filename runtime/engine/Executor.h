// Gives a plan its memory on a device and runs its entries. It knows buffers, but no layers.
#pragma once

#include "runtime/device/Device.h"
#include "runtime/format/DeviceState.h"
#include "runtime/format/Plan.h"
#include "runtime/weights/WeightSource.h"

#include <map>
#include <unordered_map>
#include <vector>

namespace diecast::runtime {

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

  Placement placement(size_t buffer) const { return placements[buffer]; }

  /// These are for the kinds of which a plan has one buffer.
  const format::Buffer &buffer(format::BufferKind kind) const { return plan.buffers[find(kind)]; }
  /// From a row and column on. What no kernel reads is not in the plan, and is not written.
  template <typename T>
  Status write(format::BufferKind kind, std::span<const T> values, uint64_t row = 0,
               uint64_t column = 0) {
    size_t index = find(kind);
    if (index == plan.buffers.size() || values.empty())
      return ok();
    uint64_t offset = (row * plan.buffers[index].columns + column) * sizeof(int32_t);
    return writeBytes(index, values.data(), values.size_bytes(), offset);
  }
  /// Waits for the queue, then reads as many values as fit, starting at value number `first`.
  Status read(format::BufferKind kind, uint64_t first, std::span<float> values);

  /// Valid once the host has waited for the step that made this draw.
  const format::StepResult &result(int64_t slot, int64_t draw) const {
    return results[slot * format::resultRingSize + draw % format::resultRingSize];
  }

private:
  /// The number of buffers, if there is none of this kind.
  size_t find(format::BufferKind kind) const;
  Status place(size_t index, uint64_t pages);
  Status fill(size_t index);
  Status writeBytes(size_t index, const void *data, size_t bytes, uint64_t offset = 0);

  const format::Plan &plan;
  Device &device;
  WeightSource &weights;
  std::vector<Placement> placements;
  std::unordered_map<const format::Entry *, Device::Program> programs;
  std::map<format::BufferKind, size_t> indexOfKind;
  const format::StepResult *results = nullptr;
};

} // namespace diecast::runtime
