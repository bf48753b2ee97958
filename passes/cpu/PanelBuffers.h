// The buffers of an x86 entry point, whose matrices and caches are laid out in panels.
#pragma once

#include "passes/cpu/Target.h"
#include "passes/plan/Buffers.h"

namespace diecast {

/// A row of a cache's buffer is one head's part of one page, as the matrix that attention
/// multiplies by: for keys, positions by head size; for values, head size by positions.
class PanelBuffers : public Buffers {
public:
  using Buffers::Buffers;

  using Buffers::packed;
  mlir::Value packed(mlir::ValueRange weights, mlir::IntegerAttr pair) override;

  /// The head size in whole panels.
  static int64_t paddedHeadSize(mlir::Value cache);

private:
  mlir::Value cache(mlir::Value tensor, llvm::StringRef name) override;
};

} // namespace diecast
