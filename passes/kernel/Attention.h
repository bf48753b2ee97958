// What attention computes for a query and a key, on any target. WorkItems.h has its index maps.
#pragma once

#include "passes/kernel/ProgramBuilder.h"

namespace diecast {

/// If scores are only scaled, the factor that takes them to powers of two.
std::optional<double> plainScaleOf(llm::AttentionOp op);
/// The score of a dot product, times log2(e).
mlir::Value scoreInBaseTwo(ProgramBuilder &b, llm::AttentionOp op, mlir::Value product);

/// The denominator of a head's softmax, from the `sum` of its scores' powers of two over `max`.
mlir::Value addSink(ProgramBuilder &b, llm::AttentionOp op, mlir::Value head, mlir::Value max,
                    mlir::Value sum);

/// The most positions that a query sees.
int64_t visibleKeyCount(llm::AttentionOp op, int64_t context);

/// The causal mask, with any sliding window, over a tile of `keyCount` keys from `firstKey` on.
class CausalMask {
public:
  CausalMask(ScalarBuilder &b, llm::AttentionOp op, mlir::Value firstKey, int64_t keyCount)
      : b(b), op(op), firstKey(firstKey), keyCount(keyCount) {}

  /// Whether any query from the first position to the last cannot see a key of the tile. For most
  /// tiles none is hidden, and `apply` can be skipped. `lastPosition` is called only for a window.
  mlir::Value hidesAny(mlir::Value firstPosition, llvm::function_ref<mlir::Value()> lastPosition);
  /// `score`, or -inf if the query at `position` does not see the tile's key number `key`.
  mlir::Value apply(mlir::Value position, mlir::Value key, mlir::Value score);

private:
  mlir::Value firstVisibleKey(mlir::Value position);

  ScalarBuilder &b;
  llm::AttentionOp op;
  mlir::Value firstKey;
  int64_t keyCount;
};

} // namespace diecast
