// How the values of a tile.map's region vary over its elements. This decides how often each is
// computed, and which accesses become one vector.
#pragma once

#include "dialects/tile/Ops.h"

namespace diecast {

struct Variation {
  /// Over the neighbouring columns that one thread holds.
  enum class InVector : uint8_t { Same, Consecutive, Arbitrary };

  bool byRow = false;
  bool byColumn = false;
  InVector inVector = InVector::Same;
  /// A power of two that divides the value, or the first of consecutive values.
  int64_t divisor = 1;
};

class VariationAnalysis {
public:
  VariationAnalysis(tile::MapOp map, int64_t vector) : map(map), vector(vector) {}

  Variation of(mlir::Value value);
  /// Whether a thread's neighbouring columns access one aligned vector of `buffer`, or none of it.
  bool isVectorAccess(mlir::Value buffer, mlir::Value row, mlir::Value column,
                      mlir::Value condition);

private:
  Variation ofArgument(mlir::BlockArgument argument);
  Variation ofResult(mlir::Operation *op);

  tile::MapOp map;
  int64_t vector;
  llvm::DenseMap<mlir::Value, Variation> known;
};

} // namespace diecast
