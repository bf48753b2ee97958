// The GEMM for a few tokens. Weights are wgmma's first operand, which has 64 rows, and tokens its
// second, which may have as few as 8. So a tile's rows are features and its columns tokens, and
// partners, which lie eight rows apart, meet in one thread.

#include "passes/h100/kernels/Kernels.h"
#include "passes/kernel/Elements.h"
#include "passes/kernel/Parts.h"
#include "passes/support/Tensors.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace diecast {
namespace {

class SwappedEmitter {
public:
  SwappedEmitter(llm::FusedMatmulOp op, tile::SwappedScheduleAttr schedule, Buffers &buffers)
      : op(op), schedule(schedule), buffers(buffers), tokens(schedule.getTokens()),
        tokenTiles(divideCeilSigned(tokenCapacity(op.getResult(0)), tokens)),
        layout(tile::LayoutAttr::getAccumulator(op.getContext(), rows)),
        b(op, buffers, kernelName("swapped", op), layout.getWarps()),
        grid(b, op, b.div(b.blockIndex(0), tokenTiles), [&](llm::PartOp part) {
          return divideCeilSigned(plan::rowCount(buffers.packed(part)), rows);
        }) {}

  KernelCall emit() {
    b.prefetchVectors(op);
    // Tokens run fastest through the grid, so blocks that share weights run at the same time.
    firstToken = b.mul(b.rem(b.blockIndex(0), tokenTiles), tokens);
    tokensLeft = b.sub(tokenCount(b, op.getResult(0)), firstToken);
    rowTile = grid.indexInPart();
    Value sums = multiply();
    b.when(b.greater(tokensLeft, 0), [&] {
      if (schedule.getSplits() == 1)
        finish(sums);
      else
        mergeSplits(sums);
    });
    return b.finish(grid.size() * tokenTiles, schedule.getSplits());
  }

private:
  using Element = KernelBuilder::Element;
  static constexpr int64_t rows = tile::warpgroupRows;

  RankedTensorType accumulator() { return b.tileType(rows, tokens, layout); }

  Value multiply() {
    Value weights = grid.choose([&](llm::PartOp part) {
      return b.parameter(buffers.tensorMap(buffers.packed(part), op.getDepth(), rows));
    });
    Value input =
        b.parameter(buffers.tensorMap(buffers.of(plainRead(op.getInput())), op.getDepth(), tokens));
    int64_t stepDepth = schedule.getStepDepth();
    int64_t allSteps = divideCeilSigned(op.getDepth(), stepDepth);
    int64_t share = divideCeilSigned(allSteps, schedule.getSplits());
    Value firstStep = b.mul(b.blockIndex(1), share);
    Value steps =
        b.select(b.greater(tokensLeft, 0), b.min(b.sub(b.i32(allSteps), firstStep), share), 0);
    Value firstRow = b.mul(rowTile, rows);
    return b.stream(
        steps, schedule.getStages(), b.fill(accumulator(), 0),
        [&](Value step) -> SmallVector<Value> {
          Value column = b.mul(b.add(firstStep, step), stepDepth);
          return {b.fetch(weights, firstRow, column, stepDepth, b.i1(true)),
                  b.fetch(input, firstToken, column, stepDepth, b.i1(false))};
        },
        [&](Value, ValueRange operands, ValueRange carried) -> SmallVector<Value> {
          return {b.multiply(accumulator(), operands[0], operands[1], carried[0])};
        })[0];
  }

  /// Each split leaves its sums, and the last to finish adds them in index order.
  void mergeSplits(Value sums) {
    int64_t tiles = grid.size() * tokenTiles;
    int64_t splits = schedule.getSplits();
    Value partials = buffers.scratch(tiles * splits, rows * tokens, b.getF32Type());
    Value firstPartial = b.mul(b.blockIndex(0), splits);
    auto columnOf = [&](Element at) { return b.linear(at.row, tokens, at.column); };
    b.forEach(accumulator(), sums, [&](Element at) {
      b.store(at.inputs[0], partials, b.add(firstPartial, b.blockIndex(1)), columnOf(at));
    });
    Value counters = b.parameter(buffers.counters("splits", tiles, 1, b.getI32Type()));
    b.when(b.create<tile::LastArrivalOp>(counters, b.blockIndex(0), b.i32(splits)), [&] {
      finish(b.map(accumulator(), {}, [&](Element at) {
        Value sum = b.load(partials, firstPartial, columnOf(at));
        for (int64_t split = 1; split < splits; ++split)
          sum = b.add(sum, b.load(partials, b.add(firstPartial, split), columnOf(at)));
        return sum;
      }));
    });
  }

  void finish(Value sums) {
    grid.inEachPart([&](llm::PartOp part) {
      SmallVector<Value> partSums{sums};
      if (part.hasPartners()) {
        Type half = b.tileType(rows / 2, tokens, layout);
        partSums = b.create<tile::DeinterleaveOp>(half, half, sums).getResults();
      }
      int64_t height = rows / std::ssize(partSums);
      Value first = b.mul(rowTile, height);
      KernelBuilder::Domain domain(partSums[0].getType(), {}, tokensLeft);
      if (epilogueCount(part) % height != 0)
        domain.rows = b.sub(b.i32(epilogueCount(part)), first);
      b.forEach(domain, partSums, [&](Element at) {
        Value token = b.add(firstToken, at.column);
        runEpilogue(b, part, token, b.add(first, at.row), at.inputs);
      });
    });
  }

  llm::FusedMatmulOp op;
  tile::SwappedScheduleAttr schedule;
  Buffers &buffers;
  int64_t tokens;
  int64_t tokenTiles;
  tile::LayoutAttr layout;
  KernelBuilder b;
  PartGrid grid;

  // This block's share of the work.
  Value firstToken;
  Value tokensLeft;
  Value rowTile;
};

} // namespace

KernelCall emitSwappedGemm(llm::FusedMatmulOp op, tile::SwappedScheduleAttr schedule,
                           Buffers &buffers) {
  return SwappedEmitter(op, schedule, buffers).emit();
}

} // namespace diecast
