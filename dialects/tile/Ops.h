// The tile dialect: one thread block's program.
#pragma once

#include "dialects/llm/Ops.h"
#include "runtime/format/E4M3Page.h"
#include "runtime/format/Records.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace diecast::tile {

constexpr int64_t warpSize = 32;
constexpr int64_t warpgroupWarps = 4;
/// Rows of the accumulator that one warp holds, and that one warpgroup does.
constexpr int64_t warpRows = 16;
constexpr int64_t warpgroupRows = 64;
/// The 16-bit columns in one 128-byte swizzle span.
constexpr int64_t swizzleColumns = 64;
constexpr int64_t sharedBytesLimit = 232448;

/// The rows of a shared tile that a TMA box takes. Each starts at a whole period of the swizzle.
constexpr int64_t boxStride(int64_t boxRows) { return (boxRows + 7) / 8 * 8; }

/// The rows that `tile.reduce_scatter` gives each block: whole repeats of the accumulator's
/// columns.
constexpr int64_t scatteredRows(int64_t rows, int64_t splits) {
  return (rows + 8 * splits - 1) / (8 * splits) * 8;
}

/// The shared memory through which the sums of a tile of features by tokens are transposed. With
/// splits, it holds the block's share from each. Without, it holds eight tokens for each warp.
constexpr int64_t transpositionBytes(int64_t features, int64_t tokens, int64_t splits) {
  return 4 * features *
         (splits > 1 ? splits * scatteredRows(tokens, splits) : std::min(tokens, features / 2));
}

bool isRegisterTile(mlir::Type type);

struct OnChipResource : mlir::SideEffects::Resource::Base<OnChipResource> {
  llvm::StringRef getName() final { return "on chip"; }
};

} // namespace diecast::tile

#include "dialects/tile/Dialect.h.inc"
#include "dialects/tile/Enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/tile/Attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/tile/Types.h.inc"
#define GET_OP_CLASSES
#include "dialects/tile/Ops.h.inc"

namespace diecast::tile {

/// A register tile's type, with the counts that follow from it.
struct Geometry {
  explicit Geometry(mlir::Type type);

  int64_t rows;
  int64_t columns;
  LayoutAttr layout;
  /// What one thread holds. Its registers run over columns first.
  int64_t threadRows;
  int64_t threadColumns;

  int64_t registerCount() const { return threadRows * threadColumns; }
  /// The register for the thread's row `r` and column `c`; an axis of size 1 ignores its index.
  int64_t registerAt(int64_t r, int64_t c) const {
    return (rows == 1 ? 0 : r) * threadColumns + (columns == 1 ? 0 : c);
  }
  /// How far the thread's row `r` or column `c` lies from its first.
  int64_t rowOffset(int64_t r) const { return r * layout.getLaneRows(); }
  int64_t columnOffset(int64_t c) const {
    return c / layout.getVector() * layout.getColumns() + c % layout.getVector();
  }
};

/// The layout of a transposed accumulator. A thread holds four neighbouring features of a token, so
/// that four lanes fill a sector even in 16 bits.
inline LayoutAttr tokenMajorLayout(mlir::MLIRContext *context, int64_t warps) {
  return LayoutAttr::get(context, 4, 8, 4, warps, 1);
}

/// Whether a kernel may read `buffer` before the previous kernel has finished.
bool isReadableEarly(mlir::Value buffer);
bool isConstant(mlir::Value buffer);

} // namespace diecast::tile
