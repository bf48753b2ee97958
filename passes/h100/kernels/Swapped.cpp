// The GEMM for a few tokens, and for quantized weights, which are unpacked in registers. Weights
// are wgmma's first operand, which has 64 rows, and tokens its second, which may have as few as 8.
// So the accumulator's rows are features and its columns tokens. It is transposed for the epilogue.
// With split-K, the blocks of a cluster take a part of the depth each, and then of the tokens.

#include "passes/h100/KernelChoice.h"
#include "passes/h100/kernels/Epilogue.h"
#include "passes/h100/kernels/Kernels.h"
#include "passes/h100/kernels/TileWalk.h"
#include "passes/support/Tensors.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace diecast {
namespace {

class SwappedEmitter {
public:
  SwappedEmitter(llm::FusedMatmulOp op, tile::SwappedScheduleAttr schedule,
                 std::optional<RoundedInput> rounded, Buffers &buffers)
      : op(op), schedule(schedule), rounded(rounded), buffers(buffers),
        quantized(llm::quantizationOf(op.getPartOps().front().getWeightType())),
        rows(schedule.getRows()), tokens(schedule.getTokens()),
        layout(tile::LayoutAttr::getAccumulator(op.getContext(), rows)),
        b(op, buffers, kernelName("swapped", op), layout.getWarps(), schedule.getCluster(),
          schedule.getSplits()),
        walk(b, op,
             {.tokens = tokens,
              .tokenBlocks = std::max<int64_t>(schedule.getCluster() / 2, 1),
              .rowBlocks = std::min<int64_t>(schedule.getCluster(), 2),
              .blocks = schedule.getBlocks()},
             [&](llm::PartOp part) {
               return divideCeilSigned(rowsOfExpert(part) * (quantized ? format::recordRows : 1),
                                       rows);
             }) {}

  KernelCall emit() {
    b.prefetchVectors(op);
    int64_t allIterations = divideCeilSigned(op.getDepth(), schedule.getTileDepth());
    auto startOf = [&](Value split) {
      return b.div(b.mul(split, allIterations), schedule.getSplits());
    };
    Value split = schedule.getSplits() > 1 ? b.blockIndex(1) : b.i32(0);
    Value firstIteration = startOf(split);
    Value iterations = walk.iterationsOrNone(b.sub(startOf(b.add(split, 1)), firstIteration));
    walk.forEachTile([&](Tile &tile) {
      TileEpilogue::Tokens own = ownTokens(tile, split);
      TileEpilogue epilogue(b, op, own, rounded ? rounded->scales : Value());
      Value sums = multiply(tile, firstIteration, iterations);
      b.when(b.greater(tile.tokensLeft, 0), [&] {
        Value transposed = transpose(tile, sums, b.tileType(own.count, rows, own.layout));
        tile.parts.inEachPart(
            [&](llm::PartOp part) { epilogue.run(part, tile.rowTile, transposed); });
      });
    });
    return finishWithTails(b, op, walk.blockCount(), schedule.getSplits());
  }

private:
  format::RecordLayout recordLayout() { return {op.getWeightFormat(), op.getDepth()}; }

  /// In the part's buffer, whose rows are panels if it is quantized.
  int64_t rowsOfExpert(llm::PartOp part) {
    return plan::rowCount(buffers.packed(part)) / op.getExpertCount();
  }

  using Element = KernelBuilder::Element;
  using Tile = TileWalk::Tile;

  RankedTensorType accumulator() { return b.tileType(rows, tokens, layout); }

  TileEpilogue::Tokens ownTokens(const Tile &tile, Value split) {
    int64_t share = tile::scatteredRows(tokens, schedule.getSplits());
    Value skipped = b.mul(split, share);
    return {b.add(tile.firstToken, skipped), b.sub(b.min(tile.tokensLeft, tokens), skipped), share,
            tile::tokenMajorLayout(b.getContext(), layout.getWarps())};
  }

  Value multiply(Tile &tile, Value firstIteration, Value iterations) {
    TileWalk::SharedOperand inputBoxes = walk.sharedInput();
    Value weights = tile.parts.choose([&](llm::PartOp part) {
      Value packed = buffers.packed(part);
      return b.parameter(
          quantized ? buffers.tensorMap(packed, tile::swizzleColumns, recordLayout().recordLines())
                    : buffers.tensorMap(packed, op.getDepth(), walk.sharedWeights(rows).boxRows));
    });
    int64_t box = inputBoxes.boxRows;
    Value input = b.parameter(
        rounded ? buffers.tensorMap(rounded->words, plan::rowBytes(rounded->words) / 2, box)
                : buffers.tensorMap(buffers.of(gemmInputOf(op).tensor), op.getDepth(), box));
    Value skipped =
        tile.parts.choose([&](llm::PartOp part) { return b.mul(tile.expert, rowsOfExpert(part)); });
    SmallVector<Value> boxes = inputBoxes.boxesFrom(b, tile.firstToken);
    int64_t inputColumns = schedule.getTileDepth() / (rounded ? 2 : 1);
    return b.stream(
        iterations, schedule.getStages(), b.fill(accumulator(), 0),
        [&](Value inShare) -> SmallVector<Value> {
          Value iteration = b.add(firstIteration, inShare);
          return {fetchWeights(weights, skipped, tile.rowTile, iteration),
                  b.fetch(input, boxes, b.mul(iteration, inputColumns), inputColumns,
                          {.settled = b.i1(false), .multicast = inputBoxes.multicast})};
        },
        [&](Value, ValueRange operands, ValueRange carried) -> SmallVector<Value> {
          return {addProduct(carried[0], operands[0], operands[1])};
        },
        /*staggered=*/false, /*late=*/op.getGroups() != nullptr)[0];
  }

  /// `skipped` rows of the buffer belong to earlier experts.
  Value fetchWeights(Value map, Value skipped, Value rowTile, Value iteration) {
    TileWalk::SharedOperand boxes = walk.sharedWeights(rows);
    KernelBuilder::Fetching how{b.i1(true), schedule.getEvictFirst(), boxes.multicast};
    if (!quantized)
      return b.fetch(map, boxes.boxesFrom(b, b.linear(rowTile, rows, skipped)),
                     b.mul(iteration, schedule.getTileDepth()), schedule.getTileDepth(), how);
    format::RecordLayout records = recordLayout();
    SmallVector<Value> lines;
    for (int64_t panel = 0, panels = rows / format::recordRows; panel < panels; ++panel)
      lines.push_back(b.mul(b.linear(b.linear(rowTile, panels, b.add(skipped, panel)),
                                     records.recordCount(), iteration),
                            records.recordLines()));
    return b.fetch(map, lines, b.i32(0), tile::swizzleColumns, how);
  }

  Value addProduct(Value sums, Value weights, Value input) {
    auto operandOf = [&](int64_t columns) {
      return b.tileType(rows, columns, layout)
          .clone(cast<tile::SharedType>(input.getType()).getElementType());
    };
    if (!rounded) {
      if (quantized)
        weights = b.create<tile::DequantizeOp>(operandOf(format::recordDepth), weights, quantized);
      return b.multiply(accumulator(), weights, input, sums);
    }
    // The tensor cores keep too few bits of an e4m3 sum, so each record's is added in f32.
    auto split = b.create<tile::SplitRecordOp>(operandOf(format::recordDepth / 2),
                                               b.tileType(rows, 1, layout), weights, quantized);
    Value product =
        b.multiply(accumulator(), split.getWords(), input, {}, /*transposed=*/false, /*e4m3=*/true);
    return b.map(accumulator(), {product, split.getScales(), sums}, [&](Element at) -> Value {
      return b.create<math::FmaOp>(at.inputs[0], at.inputs[1], at.inputs[2]);
    });
  }

  Value transpose(Tile &tile, Value sums, Type transposed) {
    Value paired = tile.parts.choose([&](llm::PartOp part) { return b.i1(part.hasPartners()); });
    if (schedule.getSplits() == 1)
      return b.create<tile::TransposeOp>(transposed, sums, paired);
    return b.create<tile::ReduceScatterOp>(transposed, sums, paired, b.min(tile.tokensLeft, tokens),
                                           Value());
  }

  llm::FusedMatmulOp op;
  tile::SwappedScheduleAttr schedule;
  std::optional<RoundedInput> rounded;
  Buffers &buffers;
  /// Null for 16-bit weights.
  llm::QuantizedAttr quantized;
  int64_t rows;
  int64_t tokens;
  tile::LayoutAttr layout;
  KernelBuilder b;
  TileWalk walk;
};

} // namespace

KernelCall emitSwappedGemm(llm::FusedMatmulOp op, tile::SwappedScheduleAttr schedule,
                           std::optional<RoundedInput> rounded, Buffers &buffers) {
  return SwappedEmitter(op, schedule, rounded, buffers).emit();
}

} // namespace diecast
