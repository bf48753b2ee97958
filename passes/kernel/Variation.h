// How the values of scalar code vary over the elements it runs for. This decides how often each is
// computed, and which accesses become one vector.
#pragma once

#include "dialects/tile/Ops.h"

namespace diecast {

struct Variation {
  /// Over the neighbouring columns of one vector.
  enum class InVector : uint8_t { Same, Consecutive, Arbitrary };

  bool byRow = false;
  bool byColumn = false;
  InVector inVector = InVector::Same;
  /// A power of two that divides the value, or the first of consecutive values.
  int64_t divisor = 1;
};

class VariationAnalysis {
public:
  /// `block` runs once for each element, and `arguments` says how each of its arguments varies.
  VariationAnalysis(mlir::Block &block, llvm::ArrayRef<Variation> arguments, int64_t vector);

  Variation of(mlir::Value value);
  /// Whether neighbouring columns access one aligned vector of `buffer`, or none of it.
  bool isVectorAccess(mlir::Value buffer, mlir::Value row, mlir::Value column,
                      mlir::Value condition);

private:
  Variation ofResult(mlir::Operation *op);

  mlir::Block &block;
  int64_t vector;
  llvm::DenseMap<mlir::Value, Variation> known;
};

} // namespace diecast
