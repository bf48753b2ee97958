// Rounds heads to e4m3, one to a row of a tile, in the order of `format::E4M3Page`.
#pragma once

#include "passes/h100/kernels/RowProgram.h"

namespace diecast {

/// A column of the tile is a 16-bit word, which holds two numbers of the head.
class E4M3Rows {
public:
  /// Evaluates `region` for the rows of `domain`, whose layout must have vectors of 8. Columns past
  /// the head are zeros.
  E4M3Rows(KernelBuilder &b, mlir::Region &region, int64_t headSize, KernelBuilder::Domain domain,
           RowProgram::LeadingIndices leadingIndices);

  /// The largest magnitude of each row, as a tile of the type `column`. A NaN counts as infinite.
  mlir::Value largest(mlir::Type column);
  /// The scale that takes this magnitude to the largest e4m3. It is never 0.
  mlir::Value scaleFor(mlir::Value magnitude);

  /// The words of the rows over `scales`, as the 16-bit type `word`. `term` may pick a part of
  /// each quotient.
  mlir::Value pack(mlir::Value scales, mlir::Type word,
                   llvm::function_ref<mlir::Value(mlir::Value)> term = {});

  static constexpr double largestE4M3 = 448;

private:
  KernelBuilder &b;
  mlir::RankedTensorType type;
  /// The first number of each word, and the second.
  llvm::SmallVector<mlir::Value> halves;
};

} // namespace diecast
