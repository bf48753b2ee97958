// The matmul whose rows all meet the same weights, and what it shares with that of experts.
#include "passes/cpu/MatmulEmitter.h"
#include "passes/cpu/Schedules.h"
#include "passes/kernel/Elements.h"
#include "passes/support/Tensors.h"

#include <numeric>

using namespace mlir;
using llvm::divideCeilSigned;

namespace diecast {
namespace {

/// Input for quantized weights has a scale for each block. With one scale for a whole row of
/// weights, blocks of 128 cost little time and still keep an outlier from spoiling the row.
int64_t inputBlockDepth(format::PanelLayout layout) {
  if (!layout.isQuantized() || layout.hasGroups())
    return layout.blockDepth();
  return std::gcd<int64_t>(128, layout.blockCount() * layout.blockDepth());
}

constexpr int64_t panelSumBytes = format::panelRows * sizeof(float);

/// An element is an outlier if it is this many times the mean magnitude of its token's input.
constexpr double outlierRatio = 16;

/// The prepared input has a row for each tile of tokens: block by block, and in a block token by
/// token, which is the order in which the product reads it.
///
/// An outlier coarsens the rounding of its whole block: GPT-2's head has an input of 200 among
/// others of 0.3. So in a quantized head, what such a block loses is rounded to int8 again and
/// multiplied too. The remainders of other blocks have a scale of 0, so a token's sums do not
/// depend on the outliers of its neighbours in the tile.
class DenseMatmulEmitter : MatmulEmitter {
public:
  DenseMatmulEmitter(llm::FusedMatmulOp op, plan::TasksAttr schedule, Buffers &buffers)
      : MatmulEmitter(op, schedule, buffers), capacity(tokenCapacity(op.getResult(0))),
        correctsOutliers(layout.isQuantized() && op.isHead()) {}

  KernelCall emitPrepare() {
    TaskBuilder b(op, buffers, "prepare_" + Twine(op.getDepth()));
    PanelProduct product(b, layout.format, rows);
    recordBytes = product.inputBytes(blockDepth);
    prepared =
        buffers.scratch(divideCeilSigned(capacity, rows),
                        (correctsOutliers ? 2 : 1) * blocks * rows * recordBytes, b.getI8Type());
    Value token = b.workIndex();
    b.when(b.less(token, tokenCount(b, op.getResult(0))), [&] {
      RegionRow input(b, op.getInput(), token);
      Value column = b.mul(b.rem(token, rows), recordBytes);
      Value start = b.address(prepared, b.div(token, rows), column);
      if (correctsOutliers)
        return storeWithRemainders(b, product, input, start);
      b.repeat(blocks, [&](Value block) {
        product.storeInput(blockOf(b, input, block), recordAt(b, start, block));
      });
    });
    return b.finishTasks(capacity);
  }

  KernelCall emitMultiply() {
    TaskBuilder b(op, buffers, tuningKey(op));
    TaskPanels task = panelsOf(b, b.workIndex(), b.i32(0));
    Value tokens = tokenCount(b, op.getResult(0));
    Value corrections =
        correctsOutliers ? b.stackMemory(blocks * int64_t{sizeof(int32_t)}) : Value();
    b.repeat(b.ceilDiv(tokens, rows), [&](Value tile) {
      Value firstToken = b.mul(tile, rows);
      Value tileTokens = b.min(b.sub(tokens, firstToken), rows);
      Value correctionCount =
          corrections ? listCorrections(b, b.address(prepared, tile, 0), tileTokens, corrections)
                      : Value();
      runTile(b, task, firstToken, tileTokens, [&](Panels panels, Value sums) {
        PanelProduct(b, layout.format, rows)
            .multiply({panels, b.address(prepared, tile, 0), recordBytes, rows * recordBytes,
                       b.i32(blocks), blockDepth, sums, sumRowBytes, /*addsToSums=*/false,
                       hasTokenPerSequence(op.getResult(0)) ? 0 : schedule.getPrefetch(),
                       corrections, correctionCount, /*rowOffsets=*/{}, tileTokens});
      });
    });
    return b.finishTasks(task.grid.size());
  }

  plan::WorkAttr estimate(format::CpuFeatures features) {
    int64_t panels = 0;
    for (llm::PartOp part : op.getPartOps())
      panels += panelCount(part);
    return estimateMatmul(op.getContext(), llvm::alignTo(capacity, rows), panels, layout, features);
  }

private:
  /// `start` is a token's first record in the prepared input.
  Value recordAt(TaskBuilder &b, Value start, Value block) const {
    return b.offset(start, block, rows * recordBytes);
  }
  Value remainderAt(TaskBuilder &b, Value start, Value block) const {
    return recordAt(b, start, b.add(block, blocks));
  }

  void storeWithRemainders(TaskBuilder &b, PanelProduct &product, RegionRow &input, Value start) {
    Value zeros = b.constant(b.vectorOf(b.getF32Type()), 0);
    Value magnitudes = b.loop(blocks, zeros, [&](Value block, ValueRange soFar) {
      SmallVector<Value> vectors = blockOf(b, input, block);
      product.storeInputAndRemainder(vectors, recordAt(b, start, block),
                                     remainderAt(b, start, block));
      Value total = soFar[0];
      for (Value vector : vectors)
        total = b.add(b.create<math::AbsFOp>(vector), total);
      return SmallVector<Value>{total};
    })[0];
    Value outlierScale = b.mul(b.sumOfLanes(magnitudes), outlierRatio / PanelProduct::largestInput /
                                                             static_cast<double>(op.getDepth()));
    b.repeat(blocks, [&](Value block) {
      Value scale =
          b.loadAt(b.getF32Type(), product.inputScale(recordAt(b, start, block), blockDepth));
      b.when(b.negate(b.greater(scale, outlierScale)), [&] {
        b.storeAt(b.f32(0), product.inputScale(remainderAt(b, start, block), blockDepth));
      });
    });
  }

  /// Writes to `list` the blocks in which any of a tile's tokens has an outlier, and counts them.
  Value listCorrections(TaskBuilder &b, Value tile, Value tokens, Value list) {
    PanelProduct product(b, layout.format, rows);
    return b.loop(blocks, b.i32(0), [&](Value block, ValueRange count) {
      Value scales = b.loop(tokens, b.f32(0), [&](Value token, ValueRange soFar) {
        Value record = remainderAt(b, b.offset(tile, token, recordBytes), block);
        Value scale = b.loadAt(b.getF32Type(), product.inputScale(record, blockDepth));
        return SmallVector<Value>{b.add(soFar[0], scale)};
      })[0];
      b.storeAt(block, b.offset(list, count[0], sizeof(int32_t)));
      return SmallVector<Value>{b.select(b.greater(scales, 0), b.add(count[0], 1), count[0])};
    })[0];
  }

  int64_t capacity;
  bool correctsOutliers;
};

/// The halves of a panel are partners, or else features that follow each other.
void finishPanel(TaskBuilder &b, llm::PartOp part, Value token, Value panel, Value sums) {
  Type floats = b.vectorOf(b.getF32Type());
  std::array halves = {b.loadAt(floats, sums), b.loadAt(floats, b.offset(sums, panelSumBytes / 2))};
  int64_t count = epilogueCount(part);
  auto finish = [&](Value vectorIndex, ValueRange inputs) {
    Value first = b.mul(vectorIndex, laneCount);
    bool mayBeEmpty = !part.hasPartners() && count % format::panelRows != 0;
    b.when(mayBeEmpty ? b.less(first, count) : b.i1(true), [&] {
      b.inLanes(b.lanesLeft(count, first), inputs, [&](Value lane, ValueRange laneSums) {
        runEpilogue(b, part, token, b.add(first, lane), laneSums);
        return Value();
      });
    });
  };
  if (part.hasPartners())
    return finish(panel, halves);
  for (auto [index, half] : llvm::enumerate(halves))
    finish(b.linear(panel, 2, index), half);
}

} // namespace

MatmulEmitter::MatmulEmitter(llm::FusedMatmulOp op, plan::TasksAttr schedule, Buffers &buffers)
    : op(op), schedule(schedule), buffers(buffers), layout(panelLayoutOf(op.getPartOps().front())),
      rows(std::min(schedule.getRows(), groupRowCapacity(op))),
      sumRowBytes(schedule.getPanels() * panelSumBytes), blockDepth(inputBlockDepth(layout)),
      blocks(layout.blockCount() * layout.blockDepth() / blockDepth) {}

SmallVector<Value> MatmulEmitter::blockOf(TaskBuilder &b, RegionRow &input, Value block) {
  int64_t blockVectors = blockDepth / laneCount;
  SmallVector<Value> vectors;
  for (int64_t index = 0; index < blockVectors; ++index)
    vectors.push_back(input.vector(b.linear(block, blockVectors, index), op.getDepth(),
                                   op.getDepth() % blockDepth != 0));
  return vectors;
}

int64_t MatmulEmitter::tasksOf(llm::PartOp part) const {
  return divideCeilSigned(panelCount(part), schedule.getSpan());
}

MatmulEmitter::TaskPanels MatmulEmitter::panelsOf(TaskBuilder &b, Value task, Value expert) {
  int64_t span = schedule.getSpan();
  PartGrid grid(b, op, task, [&](llm::PartOp part) { return tasksOf(part); });
  Value first = b.mul(grid.indexInPart(), span);
  Value all = grid.choose([&](llm::PartOp part) { return b.i32(panelCount(part)); });
  Value count = span == 1 ? b.i32(1) : b.min(b.sub(all, first), span);
  Value weights = grid.choose([&](llm::PartOp part) {
    return b.address(buffers.packed(part), b.mul(expert, panelCount(part)), 0);
  });
  return {grid, weights, first, count};
}

/// The panels of one register tile. If only `count` are left, the last one is repeated.
SmallVector<PanelProduct::Panel> MatmulEmitter::panelsFrom(TaskBuilder &b, Value weights,
                                                           Value first, Value count) {
  SmallVector<PanelProduct::Panel> panels;
  for (int64_t index = 0; index < schedule.getPanels(); ++index) {
    Value start =
        b.offset(weights, b.add(first, b.min(b.sub(count, 1), index)), layout.panelBytes());
    panels.push_back({start});
    if (schedule.getPrefetch())
      panels.back().ahead = {b.offset(start, schedule.getPrefetch())};
  }
  return panels;
}

void MatmulEmitter::runTile(TaskBuilder &b, TaskPanels &task, Value firstRow, Value count,
                            function_ref<void(Panels, Value)> multiply) {
  int64_t abreast = schedule.getPanels();
  Value sums = b.stackMemory(rows * sumRowBytes);
  b.repeat(b.ceilDiv(task.count, abreast), [&](Value group) {
    Value first = b.linear(group, abreast, task.first);
    Value panels =
        abreast == 1 ? b.i32(1) : b.min(b.sub(b.add(task.first, task.count), first), abreast);
    multiply(panelsFrom(b, task.weights, first, panels), sums);
    task.grid.inEachPart([&](llm::PartOp part) {
      b.repeat(count, [&](Value row) {
        b.repeat(panels, [&](Value index) {
          finishPanel(b, part, b.add(firstRow, row), b.add(first, index),
                      b.offset(b.offset(sums, row, sumRowBytes), index, panelSumBytes));
        });
      });
    });
  });
}

void launchMatmul(llm::FusedMatmulOp op, plan::TasksAttr schedule, Buffers &buffers,
                  EntryWriter &entry) {
  if (op.getGroups())
    return launchGroupedMatmul(op, schedule, buffers, entry);
  DenseMatmulEmitter emitter(op, schedule, buffers);
  entry.launch(emitter.emitPrepare());
  entry.launch(emitter.emitMultiply(),
               emitter.estimate(cpuFeaturesOf(op->getParentOfType<ModuleOp>())));
}

} // namespace diecast
