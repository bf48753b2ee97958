// Which tiles of a matmul's result a block makes.

#include "passes/h100/kernels/TileWalk.h"

#include "passes/kernel/Elements.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {

TileWalk::TileWalk(KernelBuilder &b, llm::FusedMatmulOp op, Tiling tiling,
                   function_ref<int64_t(llm::PartOp)> rowTilesOf)
    : b(b), op(op), tiling(tiling),
      mostTokenGroups(llvm::divideCeilSigned(tokenCapacity(op.getResult(0)),
                                             tiling.tokens * tiling.tokenBlocks)),
      tokenGroups(mostTokenGroups == 1 ? b.i32(1)
                                       : b.max(b.ceilDiv(tokenCount(b, op.getResult(0)),
                                                         tiling.tokens * tiling.tokenBlocks),
                                               1)),
      firstGroup(b.div(b.blockIndex(0), clusterSize())) {
  for (llm::PartOp part : op.getPartOps())
    rowTiles += partTiles[part] = rowTilesOf(part);
  groupsLeft = b.max(b.sub(b.mul(tokenGroups, rowGroups()), firstGroup), 0);
}

int64_t TileWalk::blockCount() const {
  return tiling.blocks > 0 ? tiling.blocks : mostTokenGroups * rowGroups() * clusterSize();
}

Value TileWalk::iterationsOrNone(Value iterations) {
  bool mayIdle = tiling.blocks == 0 && mostTokenGroups > 1;
  return mayIdle ? b.select(b.greater(groupsLeft, 0), iterations, 0) : iterations;
}

void TileWalk::forEachTile(function_ref<void(Tile &)> body) {
  if (tiling.blocks == 0) {
    Tile tile = locate(firstGroup, mostTokenGroups > 1 ? b.greater(groupsLeft, 0) : b.i1(true));
    return body(tile);
  }
  int64_t clusters = tiling.blocks / clusterSize();
  b.repeat(b.ceilDiv(groupsLeft, clusters), [&](Value round) {
    Tile tile = locate(b.linear(round, clusters, firstGroup), b.i1(true));
    body(tile);
  });
}

TileWalk::Tile TileWalk::locate(Value group, Value isLive) {
  Value rank = b.rem(b.blockIndex(0), clusterSize());
  Value tokenTile =
      b.linear(b.rem(group, tokenGroups), tiling.tokenBlocks, b.rem(rank, tiling.tokenBlocks));
  Value rowTile =
      b.linear(b.div(group, tokenGroups), tiling.rowBlocks, b.div(rank, tiling.tokenBlocks));
  if (rowTiles % tiling.rowBlocks != 0) {
    isLive = b.both(isLive, b.less(rowTile, rowTiles));
    rowTile = b.min(rowTile, rowTiles - 1);
  }
  PartGrid parts(b, op, rowTile, [&](llm::PartOp part) { return partTiles.lookup(part); });
  Value firstToken = b.mul(tokenTile, tiling.tokens);
  Value tokensLeft = b.select(isLive, b.sub(tokenCount(b, op.getResult(0)), firstToken), 0);
  return {parts, parts.indexInPart(), firstToken, tokensLeft};
}

TileWalk::SharedOperand TileWalk::sharedInput() const {
  return {tiling.tokens / tiling.rowBlocks, tiling.rowBlocks,
          tiling.rowBlocks > 1 ? tiling.tokenBlocks : 0};
}

TileWalk::SharedOperand TileWalk::sharedWeights(int64_t rows) const {
  return {rows / tiling.tokenBlocks, tiling.tokenBlocks, tiling.tokenBlocks > 1 ? 1 : 0};
}

SmallVector<Value> TileWalk::SharedOperand::boxesFrom(ScalarBuilder &b, Value firstRow) const {
  return llvm::map_to_vector(llvm::seq(boxCount),
                             [&](int64_t box) { return b.add(firstRow, box * boxRows); });
}

} // namespace diecast
