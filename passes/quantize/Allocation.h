// Decides which matrices of an int4 model get five or six bits.
#pragma once

#include "dialects/llm/Ops.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// The matrices that one input is multiplied by. They keep one format, so that they can share a
/// kernel.
struct SiblingMatrices {
  mlir::Value input;
  /// Of the route, if they are stacks of experts.
  mlir::Value groups = {};
  llvm::SmallVector<mlir::Operation *, 3> matmuls = {};
  llvm::SmallVector<llm::WeightOp, 3> weights = {};
  int64_t bits = 4;
};

/// In the order of the function. Routers are left out: they are small, and an error in one sends a
/// token to another expert.
llvm::SmallVector<SiblingMatrices> findSiblingMatrices(mlir::func::FuncOp function);

/// Raises the `bits` of those where that is expected to help most, by a quarter of a bit for each
/// weight of them all.
void allocateBits(llvm::MutableArrayRef<SiblingMatrices> all);

} // namespace diecast
