// The sizes of step that an artifact has entries for.
#pragma once

#include "compiler/backend/Backend.h"

#include "llvm/ADT/SmallVector.h"

namespace diecast {

/// Both are in tokens, and rise. Each capacity that scores is one of a step too.
struct Capacities {
  llvm::SmallVector<int64_t> steps;
  llvm::SmallVector<int64_t> scores;
};

Capacities chooseCapacities(const BackendOptions &options);

} // namespace diecast
