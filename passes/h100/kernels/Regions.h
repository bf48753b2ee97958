// Brings the scalar regions of llm ops into a kernel, and stores what they yield.
#pragma once

#include "passes/h100/kernels/KernelBuilder.h"

namespace diecast {

/// Inside a tile.map: what a region without folds yields for these arguments.
llvm::SmallVector<mlir::Value> evaluate(KernelBuilder &b, mlir::Region &region,
                                        mlir::ValueRange arguments);

/// Inside a tile.map: puts one element of `tensor` where its destination says.
void storeElement(KernelBuilder &b, mlir::Value tensor, mlir::ValueRange indices,
                  mlir::Value value);

/// The first row, in a cache's buffer, of one head's part of a page.
mlir::Value cacheRow(KernelBuilder &b, mlir::Value cache, mlir::Value page, mlir::Value head);

/// The number of tokens that `tensor` has in this step.
mlir::Value tokenCount(KernelBuilder &b, mlir::Value tensor);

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

private:
  mlir::IRMapping bindRow(KernelBuilder::Element at);
  mlir::Value emitFold(llm::FoldOp fold, KernelBuilder::Domain domain);

  KernelBuilder &b;
  mlir::Region &region;
  LeadingIndices leadingIndices;
  llvm::SmallVector<mlir::Value> foldTiles;
};

} // namespace diecast
