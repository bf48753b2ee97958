// One thread's place in a register tile.
#pragma once

#include "dialects/tile/Ops.h"
#include "passes/h100/nvvm/Ptx.h"

namespace diecast {

/// The formula of `#tile.layout`, for the running thread.
struct ThreadView : tile::Geometry {
  ThreadView(ScalarBuilder &b, mlir::Type type) : ThreadView(b, type, ptx::threadIndex(b)) {}
  ThreadView(ScalarBuilder &b, mlir::Type type, mlir::Value thread) : Geometry(type) {
    mlir::Value lane = b.rem(thread, tile::warpSize);
    mlir::Value warp = b.div(thread, tile::warpSize);
    mlir::Value laneRow = b.div(lane, layout.getLaneColumns());
    laneColumn = b.rem(lane, layout.getLaneColumns());
    warpColumn = b.rem(warp, layout.getWarpColumns());
    mlir::Value warpRow = b.div(warp, layout.getWarpColumns());
    firstRow = b.linear(warpRow, threadRows * layout.getLaneRows(), laneRow);
    firstColumn =
        b.mul(b.linear(warpColumn, layout.getLaneColumns(), laneColumn), layout.getVector());
  }

  mlir::Value row(ScalarBuilder &b, int64_t r) const {
    return rows == 1 ? b.i32(0) : b.add(firstRow, rowOffset(r));
  }
  mlir::Value column(ScalarBuilder &b, int64_t c) const {
    return columns == 1 ? b.i32(0) : b.add(firstColumn, columnOffset(c));
  }

  /// The largest `row(r)` and `column(c)` of any thread.
  int64_t lastRow(int64_t r) const {
    return rows == 1 ? 0 : threadRows * layout.getRows() - 1 - rowOffset(threadRows - 1 - r);
  }
  int64_t lastColumn(int64_t c) const {
    return columns == 1 ? 0 : layout.getColumns() - layout.getVector() + columnOffset(c);
  }

  mlir::Value laneColumn;
  mlir::Value warpColumn;
  /// As if no axis had size 1. Along one that has, the thread at 0 is the one that stores.
  mlir::Value firstRow;
  mlir::Value firstColumn;
};

} // namespace diecast
