// Decides which buffer each pushed exchange arrives in.
#pragma once

#include "dialects/llm/Ops.h"

namespace diecast {

/// The number of the inbox of each pushed exchange in an entry's block.
llvm::DenseMap<mlir::Operation *, int64_t> assignInboxes(mlir::Block &block);

} // namespace diecast
