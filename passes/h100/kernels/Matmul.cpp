// The two kernels of a fused matmul: a GEMV for one token, and a GEMM on the tensor cores. They
// deal blocks out to parts in the same way.

#include "passes/h100/KernelChoice.h"
#include "passes/h100/kernels/Epilogue.h"
#include "passes/h100/kernels/Kernels.h"
#include "passes/h100/kernels/RowProgram.h"
#include "passes/h100/kernels/TileWalk.h"
#include "passes/kernel/Draw.h"
#include "passes/support/Tensors.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace diecast {
namespace {

using Element = KernelBuilder::Element;

/// The dot products of the input with the weight rows from each of `firstRows`, as columns with
/// one row in each thread.
SmallVector<Value> multiplyByInput(KernelBuilder &b, llm::FusedMatmulOp op,
                                   tile::GemvScheduleAttr schedule, Value weights,
                                   ValueRange firstRows) {
  tile::LayoutAttr layout = schedule.getLayout();
  int64_t rows = schedule.getRows() / std::ssize(firstRows);
  int64_t width = layout.getColumns();
  RowProgram input(b, op.getInput(), b.tileType(1, width * schedule.getStages(), layout),
                   [&](Value) { return SmallVector{b.i32(0)}; });

  auto fetchWeights = [&](Value iteration) {
    Value first = b.mul(iteration, width);
    Value left = b.sub(b.i32(llvm::alignTo(op.getDepth(), layout.getVector())), first);
    return llvm::map_to_vector(firstRows, [&](Value firstRow) {
      return b.map({b.tileType(rows, width, layout), {}, left}, {}, [&](Element at) -> Value {
        Value row = b.add(firstRow, at.row);
        return b.create<tile::LoadOp>(getElementTypeOrSelf(weights), weights, row,
                                      b.add(first, at.column), Value(), /*once=*/true,
                                      schedule.getEvictFirst());
      });
    });
  };
  auto accumulate = [&](Value iteration, ValueRange matrices, ValueRange sums) {
    Value first = b.mul(iteration, width);
    Value row = b.map({b.tileType(1, width, layout), {}, b.sub(b.i32(op.getDepth()), first)},
                      input.inputs(),
                      [&](Element at) { return input.element(at, b.add(first, at.column)); });
    SmallVector<Value> next;
    for (auto [matrix, sum] : llvm::zip(matrices, sums))
      next.push_back(b.create<tile::DotOp>(matrix, row, sum));
    return next;
  };
  auto perThread = tile::LayoutAttr::get(b.getContext(), 1, 1, tile::warpSize, layout.getWarpRows(),
                                         layout.getWarpColumns());
  SmallVector<Value> zeros(firstRows.size(),
                           b.fill(b.tileType(rows, perThread.getColumns(), perThread), 0));
  SmallVector<Value> sums = b.stream(b.i32(divideCeilSigned(op.getDepth(), width)),
                                     schedule.getStages(), zeros, fetchWeights, accumulate);
  auto column = tile::LayoutAttr::get(b.getContext(), 1, tile::warpSize, 1, layout.getWarps(), 1);
  return llvm::map_to_vector(
      sums, [&](Value partial) { return b.reduce(tile::ReduceKind::Sum, partial, column); });
}

} // namespace

KernelCall emitGemv(llm::FusedMatmulOp op, tile::GemvScheduleAttr schedule, Buffers &buffers) {
  KernelBuilder b(op, buffers, kernelName("gemv", op), schedule.getLayout().getWarps());
  // If one part has partners, all blocks take two sets of rows, eight apart, and so share a loop.
  bool twoSets = llvm::any_of(op.getPartOps(), [](llm::PartOp part) { return part.hasPartners(); });
  int64_t rows = schedule.getRows() / (twoSets ? 2 : 1);
  Value block = b.blockIndex(0);
  PartGrid grid(b, op, block, [&](llm::PartOp part) {
    if (twoSets && !part.hasPartners())
      return plan::rowCount(buffers.packed(part)) / 2 / rows;
    return divideCeilSigned(epilogueCount(part), rows);
  });
  b.prefetchVectors(op);

  Value first = b.mul(grid.indexInPart(), rows);
  SmallVector<Value> firstRows{first};
  if (twoSets) {
    Value inGroup = b.rem(first, 8);
    firstRows[0] = b.linear(b.div(first, 8), 16, inGroup);
    firstRows.push_back(b.add(firstRows[0], 8));
  }
  Value weights = grid.choose([&](llm::PartOp part) { return b.parameter(buffers.packed(part)); });
  SmallVector<Value> sums = multiplyByInput(b, op, schedule, weights, firstRows);

  grid.inEachPart([&](llm::PartOp part) {
    auto finish = [&](Value firstIndex, ValueRange partSums) {
      Value left = b.sub(b.i32(epilogueCount(part)), firstIndex);
      b.forEach({sums[0].getType(), left}, partSums, [&](Element at) {
        Value index = b.add(firstIndex, at.row);
        runEpilogue(b, part, b.i32(0), index, at.inputs);
      });
    };
    if (part.hasPartners())
      return finish(first, sums);
    b.withAndWithoutNoise(
        part.getOutput(), [&] { return needsNoise(b, b.outputSlot(b.i32(0))); },
        [&] {
          for (auto [firstRow, sum] : llvm::zip(firstRows, sums))
            finish(firstRow, sum);
        });
  });
  return finishWithTails(b, op, grid.size());
}

KernelCall emitGemm(llm::FusedMatmulOp op, tile::GemmScheduleAttr schedule, Buffers &buffers) {
  int64_t tokens = schedule.getTokens();
  int64_t rows = schedule.getRows();
  int64_t cluster = schedule.getCluster();
  auto layout = tile::LayoutAttr::getAccumulator(op.getContext(), tokens);
  KernelBuilder b(op, buffers, kernelName("gemm", op), layout.getWarps(), cluster);
  int64_t tokenBlocks = std::min<int64_t>(cluster, 2);
  TileWalk walk(b, op, {tokens, tokenBlocks, cluster / tokenBlocks, schedule.getBlocks()},
                [&](llm::PartOp part) {
                  return divideCeilSigned(plan::rowCount(buffers.packed(part)), rows);
                });
  TileWalk::SharedOperand inputBoxes = walk.sharedInput();
  TileWalk::SharedOperand weightBoxes = walk.sharedWeights(rows);
  Value input = b.parameter(
      buffers.tensorMap(buffers.of(gemmInputOf(op).tensor), op.getDepth(), inputBoxes.boxRows));
  RankedTensorType accumulator = b.tileType(tokens, rows, layout);
  Value iterations =
      walk.iterationsOrNone(b.i32(divideCeilSigned(op.getDepth(), tile::swizzleColumns)));
  TileStores stores(b, op, schedule);

  walk.forEachTile([&](TileWalk::Tile &tile) {
    Value weights = tile.parts.choose([&](llm::PartOp part) {
      return b.parameter(
          buffers.tensorMap(buffers.packed(part), op.getDepth(), weightBoxes.boxRows));
    });
    SmallVector<Value> inputRows = inputBoxes.boxesFrom(b, tile.firstToken);
    SmallVector<Value> weightRows = weightBoxes.boxesFrom(b, b.mul(tile.rowTile, rows));
    TileEpilogue epilogue(b, op, {tile.firstToken, tile.tokensLeft, tokens, layout});
    Value sums = b.stream(
        iterations, schedule.getStages(), b.fill(accumulator, 0),
        [&](Value iteration) -> SmallVector<Value> {
          Value column = b.mul(iteration, tile::swizzleColumns);
          return {b.fetch(input, inputRows, column, tile::swizzleColumns,
                          {.settled = b.i1(false), .multicast = inputBoxes.multicast}),
                  b.fetch(weights, weightRows, column, tile::swizzleColumns,
                          {.settled = b.i1(true), .multicast = weightBoxes.multicast})};
        },
        [&](Value, ValueRange operands, ValueRange carried) -> SmallVector<Value> {
          return {b.multiply(accumulator, operands[0], operands[1], carried[0])};
        })[0];
    b.when(b.greater(tile.tokensLeft, 0), [&] {
      tile.parts.inEachPart(
          [&](llm::PartOp part) { epilogue.run(part, tile.rowTile, sums, &stores); });
    });
  });
  stores.finish();
  return b.finish(walk.blockCount());
}

} // namespace diecast
