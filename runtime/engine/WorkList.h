// Cuts the attention of a step into work items, and deals them out to a kernel's workers.
#pragma once

#include "runtime/engine/Step.h"

namespace diecast::runtime {

/// The content of a WorkList buffer; see format::WorkItem. `threads` is 0 if each worker has a
/// processor of its own, as on a GPU. Otherwise that many threads share the workers as tasks.
std::vector<int32_t> planWork(const format::WorkListShape &shape, const Step &step,
                              int64_t threads);

} // namespace diecast::runtime
