// Cuts the attention of a step into work items, and deals them out to a kernel's workers.
#pragma once

#include "runtime/engine/Step.h"

namespace diecast::runtime {

/// The content of a WorkList buffer; see format::WorkItem. `threads` is 0 if each worker has a
/// processor of its own, as on a GPU. Otherwise that many threads share the workers as tasks.
std::vector<int32_t> planWork(const format::WorkListShape &shape, const Step &step,
                              int64_t threads);

/// The buffers of an entry that are work lists.
std::vector<size_t> workListsOf(const format::Plan &plan, const format::Entry &entry);

/// How the keys of a generated token are cut in a step with fixed splits. Tokens that agree in this
/// can share a tile, which then ends where the last one's keys do, and no sum of theirs changes.
struct FixedSplits {
  int64_t firstPage;
  /// The ranges in each split; 0 if the kernel never splits.
  int64_t share;

  bool operator==(const FixedSplits &) const = default;
};
FixedSplits fixedSplitsOf(const format::WorkListShape &shape, int64_t position);

} // namespace diecast::runtime
