// Lowers the stores that go through shared memory and TMA. Each warp stages and sends its own rows,
// so no warp waits for another.

#include "passes/h100/nvvm/Lowering.h"

using namespace mlir;

namespace diecast {
namespace {

/// Each `stmatrix` takes 16 x 16 elements as four matrices, and a lane names one row of one:
///
///   lanes      columns 0 to 7   columns 8 to 15
///   rows 0-7       0 to 7          16 to 23
///   rows 8-15      8 to 15         24 to 31
void stage(ThreadBuilder &b, tile::StoreTileOp op, ValueRange registers, Value start) {
  tile::Geometry input(op.getInput().getType());
  Value lane = b.rem(threadIndexInPlace(b, op), tile::warpSize);
  Value row = b.rem(lane, tile::warpRows);
  for (int64_t chunk = 0; chunk < rowChunks; chunk += 2) {
    ptx::Values elements;
    for (int64_t c : {2 * chunk, 2 * chunk + 2})
      for (int64_t r : {0, 1})
        llvm::append_range(elements, registers.slice(input.registerAt(r, c), 2));
    Value swizzled = b.flipBits(b.add(b.div(lane, tile::warpRows), chunk), b.rem(row, rowChunks));
    ptx::storeMatrices(b, b.linear(b.linear(row, rowChunks, swizzled), chunkBytes, start),
                       ptx::packWords(b, elements));
  }
}

void lowerStoreTile(ThreadBuilder &b, tile::StoreTileOp op,
                    Lowerings::Operands<tile::StoreTileOp> operands) {
  Value firstRow = b.mul(ptx::uniformWarpIndex(b), tile::warpRows);
  Value start = b.linear(firstRow, rowChunks * chunkBytes, b.lowered(op.getStaging()));
  b.when(b.less(firstRow, b.lowered(op.getLive())), [&] {
    // The same lane is elected each time, and only it has copies to wait for.
    ptx::waitForStores(b, static_cast<int64_t>(op.getLater()));
    ptx::syncWarp(b);
    stage(b, op, operands.getInput(), start);
    ptx::fenceAsyncProxy(b);
    ptx::syncWarp(b);
    b.when(ptx::elect(b), [&] {
      ptx::storeTensor(b, b.lowered(op.getMap()), b.lowered(op.getColumn()),
                       b.add(b.lowered(op.getRow()), firstRow), start);
    });
  });
}

} // namespace

void addStoreLowerings(Lowerings &lowerings) {
  lowerings.add<tile::StoreTileOp>(lowerStoreTile);
  lowerings.add<tile::AwaitStoresOp>([](auto &b, auto, auto) { ptx::waitForStores(b, 0); });
}

} // namespace diecast
