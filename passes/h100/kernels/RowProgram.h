// Evaluates a region with folds over the rows of a tile.
#pragma once

#include "passes/h100/kernels/KernelBuilder.h"
#include "passes/kernel/Elements.h"

namespace diecast {

/// A region that may hold folds, evaluated with its last index along the columns of a tile.
class RowProgram {
public:
  using LeadingIndices = std::function<llvm::SmallVector<mlir::Value>(mlir::Value row)>;

  /// Emits the folds, for the rows of `domain` and as many columns at a time as it has.
  RowProgram(KernelBuilder &b, mlir::Region &region, KernelBuilder::Domain domain,
             LeadingIndices leadingIndices);

  /// The inputs that a tile.map needs in order to call `element`.
  mlir::ValueRange inputs() const { return foldTiles; }
  mlir::Value element(KernelBuilder::Element at, mlir::Value lastIndex);
  /// A value of the region that is the same along the row.
  mlir::Value ofRow(KernelBuilder::Element at, mlir::Value value);

private:
  mlir::IRMapping bindRow(KernelBuilder::Element at);
  mlir::Value emitFold(llm::FoldOp fold, KernelBuilder::Domain domain);

  KernelBuilder &b;
  mlir::Region &region;
  LeadingIndices leadingIndices;
  llvm::SmallVector<mlir::Value> foldTiles;
};

} // namespace diecast
