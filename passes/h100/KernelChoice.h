// Which kind of kernel an op becomes on the H100. Fusion, scheduling and emission all follow this.
#pragma once

#include "dialects/llm/Ops.h"

namespace diecast {

/// Whether the op that makes `tensor` is tuned for decoding, where memory is the limit.
bool isSmallBatch(mlir::Value tensor);
/// Whether a matmul runs without the tensor cores, each block evaluating the input for itself.
bool runsAsGemv(llm::FusedMatmulOp op);
/// Whether it runs on e4m3 activations, which a kernel before it evaluates and rounds. That pays
/// only for many tokens, where arithmetic is the limit.
bool roundsItsInput(llm::FusedMatmulOp op);

/// Marks a map or a route that is no kernel of its own. The last block of the matmul before it to
/// finish computes it.
constexpr llvm::StringLiteral tailKey = "tail";
inline bool isTail(mlir::Operation *op) { return op->hasAttr(tailKey); }
llvm::SmallVector<llm::KernelOpInterface> tailsOf(mlir::Operation *matmul);

/// The features in one of the sums that a GEMM stores as a side output. Every tile is a multiple of
/// this wide, so its size changes no sum.
constexpr int64_t sideOutputSpan = 32;

/// The input of a GEMM: a tensor in memory, and perhaps a factor for each token.
struct GemmInput {
  mlir::Value tensor;
  /// A value of the input region.
  mlir::Value factor = {};
};
/// The tensor is null if the input region does more than that.
GemmInput gemmInputOf(llm::FusedMatmulOp op);

} // namespace diecast
