// The one mechanism behind outlining and two of the fusions: replacing a read of a map's element
// by the map's own region.
#pragma once

#include "passes/support/Tensors.h"

namespace diecast {

/// Whether a map only moves or repeats numbers, so that a copy of it costs nothing.
bool isView(llm::MapOp map);

/// Whether every read of `tensor` is inside `region`.
bool isReadOnlyBy(mlir::Value tensor, mlir::Region &region);

/// Which element of a pair a map's read takes, when that is all it varies.
enum class ReadKind : uint8_t { Own, Low, High, Other };
ReadKind classifyRead(llm::ElementOp read, llm::MapOp reader);

/// Inlines into `region` the maps that `wanted` accepts and that may stand there, then those that
/// they read, and so on. Erases the maps that lose their last reader.
void inlineProducers(mlir::Region &region, llvm::function_ref<bool(llm::MapOp)> wanted);

/// Erases `op` if nothing uses it, and then whatever only it used.
void eraseIfUnused(mlir::Operation *op);

/// Visits a function's ops from last to first. `visit` may erase ops before the one it is given.
void visitBackwards(mlir::Block &block, llvm::function_ref<void(mlir::Operation *)> visit);

} // namespace diecast
