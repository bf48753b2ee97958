// Gives a plan its memory on a device and runs its entries. It knows buffers, but no layers.
#pragma once

#include "runtime/device/Device.h"
#include "runtime/format/Plan.h"
#include "runtime/format/Retention.h"
#include "runtime/weights/WeightSource.h"

#include <map>
#include <vector>

namespace diecast::runtime {

class Executor {
public:
  /// The plan, the device and the weights must outlive the executor.
  Executor(const format::Plan &plan, Device &device, WeightSource &weights)
      : plan(plan), device(device), weights(weights), placements(plan.buffers.size()) {}

  /// Allocates all buffers but those of scoring, with its pool's pages in each cache, and then
  /// fills them. On the host, weights are used where they lie.
  Status load(std::span<const format::PoolSize> pools);

  /// The head starts at the first launch that reads the Masks, and the body is all before it.
  enum class Part : uint8_t { Whole, Body, Head };
  /// Queues an entry of the plan or a part of it, preparing that on first use.
  Status launch(const format::Entry &entry, Phase phase, Part part = Part::Whole);

  Placement placement(size_t buffer) const { return placements[buffer]; }

  /// The index of the buffer of a kind of which a plan, or each pool, has one. What no kernel uses
  /// is not in the plan, and its index is the number of buffers.
  size_t find(format::BufferKind kind, int64_t window = 0) const;
  /// From a row and column on. It does nothing if the buffer is not in the plan.
  template <typename T>
  Status write(size_t index, std::span<const T> values, uint64_t row = 0, uint64_t column = 0) {
    if (index == plan.buffers.size())
      return ok();
    uint64_t offset = (row * plan.buffers[index].columns + column) * sizeof(int32_t);
    return writeBytes(index, values.data(), values.size_bytes(), offset);
  }
  /// Waits for the queue, then reads the start of a row of logits.
  Status readRow(format::BufferKind kind, uint64_t row, std::span<float> values);

  /// Valid once the host has waited for the step that wrote it.
  const format::StepResult &result(int64_t slot, int64_t index) const {
    return results[slot * format::resultRingSize(plan.mostDrafts()) + index];
  }

private:
  Status place(size_t index, uint64_t pages);
  Status fill(size_t index);
  format::Entry partOf(format::Entry entry, Part part) const;
  Status writeBytes(size_t index, const void *data, size_t bytes, uint64_t offset = 0);

  const format::Plan &plan;
  Device &device;
  WeightSource &weights;
  std::vector<Placement> placements;
  std::map<std::pair<const format::Entry *, Part>, Device::Program> programs;
  std::map<std::pair<format::BufferKind, int64_t>, size_t> indexOfKind;
  const format::StepResult *results = nullptr;
};

} // namespace diecast::runtime
