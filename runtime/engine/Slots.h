// Queues the steps of the sequences in the device's slots, with the copies that each needs.
#pragma once

#include "runtime/engine/Executor.h"
#include "runtime/engine/PagePool.h"
#include "runtime/engine/Sampling.h"

namespace diecast::runtime {

class Slots {
public:
  Slots(const format::Plan &plan, Device &device, WeightSource &weights)
      : executor(plan, device, weights), plan(plan) {}

  /// The entry of the smallest bucket that holds `tokens`, or else of the largest.
  const format::Entry &entryFor(format::EntryKind kind, size_t tokens) const;

  /// Gives the slot the pages for a step of these positions.
  Status cover(int32_t slot, PagePool::Lease &lease, int64_t begin, int64_t end);
  /// Fills the rows that the sampler reads, as far as `sampling` needs them.
  Status prepareSampler(int32_t slot, const Sampling &sampling, std::span<const int32_t> prompt);

  /// Sets the slot's state, and runs `ids` from `state.position` on.
  Status queueChunk(const format::Entry &entry, int32_t slot, std::span<const int32_t> ids,
                    format::SequenceState state);
  /// Runs the token that each slot drew last. While the slots stay the same, this copies nothing.
  Status queueDecode(std::span<const int32_t> slots);

  Executor executor;

private:
  Status launch(const format::Entry &entry, std::span<const int32_t> slots);

  const format::Plan &plan;
  /// The roster as the device will have it.
  std::vector<int32_t> roster;
};

} // namespace diecast::runtime
