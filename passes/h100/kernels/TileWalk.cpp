// Which tiles of a matmul's result a block makes.

#include "passes/h100/kernels/TileWalk.h"

#include "passes/kernel/Elements.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {

TileWalk::TileWalk(KernelBuilder &b, llm::FusedMatmulOp op, Tiling tiling,
                   function_ref<int64_t(llm::PartOp)> rowTilesOf)
    : b(b), op(op), tiling(tiling), isGrouped(op.getGroups()),
      mostTokenGroups(isGrouped ? 1
                                : llvm::divideCeilSigned(tokenCapacity(op.getResult(0)),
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
  if (isGrouped)
    return groupCapacity(op) * rowTiles;
  return tiling.blocks > 0 ? tiling.blocks : mostTokenGroups * rowGroups() * clusterSize();
}

Value TileWalk::iterationsOrNone(Value iterations) {
  bool mayIdle = tiling.blocks == 0 && mostTokenGroups > 1;
  return mayIdle ? b.select(b.greater(groupsLeft, 0), iterations, 0) : iterations;
}

void TileWalk::forEachTileOfGroup(function_ref<void(Tile &)> body) {
  Group group = loadGroup(b, op, b.div(b.blockIndex(0), rowTiles));
  PartGrid parts(b, op, b.rem(b.blockIndex(0), rowTiles),
                 [&](llm::PartOp part) { return partTiles.lookup(part); });
  b.repeat(b.ceilDiv(group.rowCount, tiling.tokens), [&](Value round) {
    Value skipped = b.mul(round, tiling.tokens);
    Tile tile{parts, parts.indexInPart(), b.add(group.firstRow, skipped),
              b.sub(group.rowCount, skipped), group.expert};
    body(tile);
  });
}

void TileWalk::forEachTile(function_ref<void(Tile &)> body) {
  if (isGrouped)
    return forEachTileOfGroup(body);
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
  return {parts, parts.indexInPart(), firstToken, tokensLeft, b.i32(0)};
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
