// Picks the context and the batch of an artifact that is for this machine.
#pragma once

#include "compiler/driver/Compile.h"

namespace diecast {

/// Fills in the context if `options` has none, and the batch if that is 0.
llvm::Error chooseSizes(CompileOptions &options, const ModelSource &source);

} // namespace diecast
