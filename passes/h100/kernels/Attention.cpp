// Flash attention over paged caches, for any mixture of prefill and decode. The grid is persistent:
// each block takes its items of the step's work list in turn.
//
// A tile's rows are the queries of one KV head: token by token, all heads of its group (GQA). So
// the group shares one read of K and V, and a single token still gives the tensor cores several
// rows.
//
// The registers hold 256 columns of the output. A wider head is cut into slices of that many: each
// item takes a turn for each slice of the values, and adds up a product for each slice of the keys.

#include "passes/kernel/Attention.h"
#include "passes/h100/kernels/E4M3Operands.h"
#include "passes/h100/kernels/Kernels.h"
#include "passes/h100/kernels/RowProgram.h"
#include "passes/h100/schedule/Shapes.h"
#include "passes/kernel/WorkItems.h"
#include "passes/support/Tensors.h"
#include "runtime/format/DeviceState.h"

using namespace mlir;

namespace diecast {
namespace {

/// The running softmax of each query, with scores in powers of two.
struct Softmax {
  Value max;
  Value sum;
  Value output;
};

/// Builds the work on one item.
class AttentionEmitter {
public:
  AttentionEmitter(KernelBuilder &b, llm::AttentionOp op, tile::AttentionScheduleAttr schedule,
                   WorkList &list, const WorkItem &item, Value turn)
      : b(b), op(op), schedule(schedule), list(list), item(item), turn(turn),
        lateScale(plainScaleOf(op)), headSize(op.getType().getDimSize(2)),
        width(attentionShapeOf(op, /*context=*/1).width()),
        slices(attentionShapeOf(op, /*context=*/1).slices()),
        mostQueries(std::min(tokenCapacity(op) * op.getGroupSize(), schedule.getQueries())),
        layout(tile::LayoutAttr::getAccumulator(op.getContext(), schedule.getQueries())),
        endKey(b.add(item.position, item[ItemField::TokenCount])) {}

  void emit() {
    Value iterations = b.add(b.div(b.sub(item.lastPage, item.firstPage), iterationPages()), 1);
    if (op.hasE4M3Cache())
      e4m3.emplace(b, op, tileOf(schedule.getKeys()), mostQueries, item.queryCount,
                   [&](Value row) { return item.queryAt(row); });
    SmallVector<Value> queries = e4m3 ? SmallVector<Value>() : shareQueries();
    // A finite start keeps a row whose scores are all masked so far free of inf - inf.
    SmallVector<Value> start{b.fill(tileOf(1), -1e30), b.fill(tileOf(1), 0),
                             b.fill(tileOf(width), 0)};
    SmallVector<Value> end = b.stream(
        iterations, schedule.getStages(), start,
        [&](Value iteration) { return fetchPages(iteration); },
        [&](Value iteration, ValueRange pages, ValueRange carried) -> SmallVector<Value> {
          Softmax state{carried[0], carried[1], carried[2]};
          Value firstKey = b.mul(firstPageOf(iteration), format::pageSize);
          auto [products, values] =
              e4m3 ? e4m3->unpack(pages, b.sub(endKey, firstKey))
                   : E4M3Operands::Unpacked{multiplyByKeys(queries, pages), pages.back()};
          Value weights = advance(state, score(products, firstKey));
          if (!e4m3)
            clearUnwritten(values, firstKey);
          return {state.max, state.sum,
                  b.multiply(tileOf(width), weights, values, state.output, /*transposed=*/true)};
        },
        schedule.getStaggered());
    Softmax state{end[0], end[1], end[2]};
    if (schedule.getSplits() == 1)
      return storeOutput(state);
    b.whenElse(
        b.equal(item[ItemField::SplitCount], 1), [&] { storeOutput(state); },
        [&] { mergeSplits(state); });
  }

private:
  using Element = KernelBuilder::Element;

  RankedTensorType tileOf(int64_t columns) {
    return b.tileType(schedule.getQueries(), columns, layout);
  }

  int64_t iterationPages() { return schedule.getKeys() / format::pageSize; }
  Value firstPageOf(Value iteration) {
    return b.linear(iteration, iterationPages(), item.firstPage);
  }

  /// A tile for each slice.
  SmallVector<Value> shareQueries() {
    auto wide = tile::LayoutAttr::get(b.getContext(), 8, 4, 8, layout.getWarps(), 1);
    auto rows = static_cast<int64_t>(llvm::alignTo(mostQueries, wide.getRows()));
    KernelBuilder::Domain domain(b.tileType(rows, width, wide), item.queryCount, b.i32(headSize));
    RowProgram query(b, op.getQuery(), domain, [&](Value row) { return item.queryAt(row); });
    auto shared =
        tile::SharedType::get(b.getContext(), schedule.getQueries(), width, elementType());
    return llvm::map_to_vector(llvm::seq(slices), [&](int64_t slice) -> Value {
      Value tile = b.map(domain, query.inputs(), [&](Element at) {
        return b.convert(query.element(at, b.add(at.column, slice * width)), elementType());
      });
      return b.create<tile::ShareOp>(shared, tile);
    });
  }

  /// Of the tensor cores' 16-bit operands.
  Type elementType() {
    return e4m3 ? cacheTypeOf(op->getParentOp()) : getElementTypeOrSelf(op.getKeys());
  }

  /// The queries of an e4m3 cache have scales, which a map over their rows takes as its last input.
  SmallVector<Value> withQueryScales(SmallVector<Value> tiles) {
    if (e4m3)
      tiles.push_back(e4m3->queryScales());
    return tiles;
  }

  SmallVector<Value> fetchPages(Value iteration) {
    Value first = firstPageOf(iteration);
    Value isOld = b.less(b.linear(first, format::pageSize, schedule.getKeys() - 1), item.position);
    if (e4m3)
      return e4m3->fetch(item.page(op.getKeys(), first), item.kvHead, isOld);
    auto fetch = [&](Value cache, Value firstColumn) {
      SmallVector<Value> rows;
      for (int64_t offset = 0; offset < iterationPages(); ++offset) {
        // A page past the last key may not exist; the last one stands in for it, and is masked.
        Value index = offset == 0 ? first : b.min(b.add(first, offset), item.lastPage);
        rows.push_back(b.cacheRow(cache, item.page(cache, index), item.kvHead));
      }
      Value map = b.parameter(b.buffers.tensorMap(b.buffers.of(cache), headSize, format::pageSize));
      return b.fetch(map, rows, firstColumn, width, {isOld});
    };
    SmallVector<Value> tiles;
    for (int64_t slice = 0; slice < slices; ++slice)
      tiles.push_back(fetch(op.getKeys(), b.i32(slice * width)));
    tiles.push_back(fetch(op.getValues(), b.mul(turn, width)));
    return tiles;
  }

  Value multiplyByKeys(ValueRange queries, ValueRange keys) {
    Value products;
    for (auto [ofQueries, ofKeys] : llvm::zip(queries, keys))
      products = b.multiply(tileOf(schedule.getKeys()), ofQueries, ofKeys, products);
    return products;
  }

  Value score(Value products, Value firstKey) {
    RankedTensorType type = tileOf(schedule.getKeys());
    Value scores = products;
    if (!lateScale)
      scores = b.map(type, withQueryScales({products}), [&](Element at) {
        return scoreInBaseTwo(b, op, e4m3 ? b.mul(at.inputs[0], at.inputs[1]) : at.inputs[0]);
      });
    CausalMask mask(b, op, firstKey, schedule.getKeys());
    auto applyMask = [&] {
      return b.map(type, scores, [&](Element at) {
        return mask.apply(item.positionAt(at.row), at.column, at.inputs[0]);
      });
    };
    Value hidesAny = mask.hidesAny(item.positionAt(b.i32(0)),
                                   [&] { return item.positionAt(b.sub(item.queryCount, 1)); });
    return b.branch(hidesAny, type, applyMask, [&] { return scores; });
  }

  /// Takes a tile of scores into the softmax, and returns their weights for the tensor cores.
  Value advance(Softmax &state, Value scores) {
    auto combine = [&](ValueRange tiles, function_ref<Value(ValueRange)> function) {
      return b.map(tiles[0].getType(), tiles, [&](Element at) { return function(at.inputs); });
    };
    auto scaleOf = [&](ValueRange x) {
      return e4m3 && lateScale ? b.mul(x.back(), *lateScale) : b.f32(lateScale.value_or(1));
    };
    Value max = combine(withQueryScales({state.max, b.reduce(tile::ReduceKind::Max, scores)}),
                        [&](ValueRange x) { return b.max(x[0], b.mul(x[1], scaleOf(x))); });
    Value rescale = combine({state.max, max}, [&](ValueRange x) -> Value {
      return b.create<math::Exp2Op>(b.sub(x[0], x[1]));
    });
    Value weights = combine(withQueryScales({scores, max}), [&](ValueRange x) -> Value {
      Value negated = b.create<arith::NegFOp>(x[1]);
      return b.create<math::Exp2Op>(Value(b.create<math::FmaOp>(x[0], scaleOf(x), negated)));
    });
    state.max = max;
    state.sum = combine({state.sum, rescale, b.reduce(tile::ReduceKind::Sum, weights)},
                        [&](ValueRange x) { return b.create<math::FmaOp>(x[0], x[1], x[2]); });
    state.output =
        combine({state.output, rescale}, [&](ValueRange x) { return b.mul(x[0], x[1]); });
    return combine(weights, [&](ValueRange x) { return b.convert(x[0], elementType()); });
  }

  /// The rest of a page may hold anything, and a weight of 0 does not hide a NaN.
  void clearUnwritten(Value values, Value firstKey) {
    Value written = b.sub(endKey, firstKey);
    // The host knows a position only to within the drafts, so a whole page may be past the end.
    if (b.buffers.entry().getDrafts() > 0)
      written = b.max(written, 0);
    b.when(b.less(written, schedule.getKeys()),
           [&] { b.create<tile::ClearRowsOp>(values, written); });
  }

  /// A query may see none of a split's keys. Its output there is 0, as a NaN would survive the
  /// merge.
  void forEachOutput(const Softmax &state, function_ref<void(Element, Value)> body) {
    b.forEach({tileOf(width), item.queryCount, b.i32(headSize)}, {state.output, state.sum},
              [&](Element at) {
                Value sum = at.inputs[1];
                at.column = b.linear(turn, width, at.column);
                body(at, b.mul(at.inputs[0], b.select(b.equal(sum, 0), sum, b.div(b.f32(1), sum))));
              });
  }

  void storeAt(Value row, Value column, Value value) {
    SmallVector<Value> indices = item.queryAt(row);
    indices.push_back(column);
    storeElement(b, op, indices, value);
  }

  void storeOutput(Softmax state) {
    if (!op.getSink().empty())
      state.sum = b.map({tileOf(1), item.queryCount}, {state.max, state.sum}, [&](Element at) {
        return addSink(b, op, item.queryAt(at.row)[1], at.inputs[0], at.inputs[1]);
      });
    forEachOutput(state, [&](Element at, Value value) { storeAt(at.row, at.column, value); });
  }

  /// Each split leaves its own softmax, and the last to finish merges them in index order.
  void mergeSplits(const Softmax &state) {
    Value outputs = b.buffers.scratch(list.partialRows(), headSize, b.getF32Type());
    Value logSums = b.buffers.scratchColumn(list.partialRows());
    Value split = item[ItemField::Split];
    forEachOutput(state, [&](Element at, Value value) {
      b.store(value, outputs, b.add(item.firstPartialOf(at.row), split), at.column);
    });
    b.forEach({tileOf(1), item.queryCount}, {state.max, state.sum}, [&](Element at) {
      Value logSum = b.add(at.inputs[0], Value(b.create<math::Log2Op>(at.inputs[1])));
      b.store(logSum, logSums, b.add(item.firstPartialOf(at.row), split), 0);
    });

    Value counter = item[ItemField::Counter];
    Value splitCount = item[ItemField::SplitCount];
    b.when(b.create<tile::LastArrivalOp>(b.parameter(list.counters()), counter,
                                         b.mul(splitCount, slices)),
           [&] {
             int64_t laneColumns = std::min(width / 4, tile::warpSize);
             auto rows = tile::LayoutAttr::get(b.getContext(), 4, tile::warpSize / laneColumns,
                                               laneColumns, layout.getWarps(), 1);
             b.repeat(b.ceilDiv(item.queryCount, rows.getRows()), [&](Value iteration) {
               Value first = b.mul(iteration, rows.getRows());
               KernelBuilder::Domain domain(b.tileType(rows.getRows(), slices * width, rows),
                                            b.sub(item.queryCount, first), b.i32(headSize));
               mergeRows(domain, first, outputs, logSums, splitCount);
             });
           });
  }

  /// A softmax over the splits, of which as many are loaded together as the registers hold.
  void mergeRows(KernelBuilder::Domain domain, Value firstRow, Value outputs, Value logSums,
                 Value splitCount) {
    int64_t together = std::min<int64_t>(schedule.getSplits(), width <= 128 ? 16 : 8 / slices);
    auto addSplits = [&](Value round, ValueRange carried) {
      return b.mapToAll(domain, carried, [&](Element at) -> SmallVector<Value> {
        Value firstSplit = b.mul(round, together);
        Value firstPartial = b.add(item.firstPartialOf(b.add(firstRow, at.row)), firstSplit);
        SmallVector<Value> logs;
        SmallVector<Value> values;
        Value max = at.inputs[0];
        for (int64_t index = 0; index < together; ++index) {
          Value exists = b.less(b.add(firstSplit, index), splitCount);
          Value partial = b.add(firstPartial, index);
          logs.push_back(b.select(exists, b.load(logSums, partial, 0, exists),
                                  -std::numeric_limits<double>::infinity()));
          values.push_back(b.load(outputs, partial, at.column, exists));
          max = b.max(max, logs.back());
        }
        Value rescale = b.create<math::Exp2Op>(b.sub(at.inputs[0], max));
        Value total = b.mul(at.inputs[1], rescale);
        Value sum = b.mul(at.inputs[2], rescale);
        for (auto [log, value] : llvm::zip(logs, values)) {
          Value weight = b.create<math::Exp2Op>(b.sub(log, max));
          total = b.add(total, weight);
          sum = b.create<math::FmaOp>(weight, value, sum);
        }
        return {max, total, sum};
      });
    };
    Value zeros = b.fill(domain.type, 0);
    Value rounds = together == schedule.getSplits() ? b.i32(1) : b.ceilDiv(splitCount, together);
    SmallVector<Value> merged =
        b.loop(rounds, {b.fill(domain.type, -1e30), zeros, zeros}, addSplits);
    b.forEach(domain, merged, [&](Element at) {
      Value row = b.add(firstRow, at.row);
      Value sum = addSink(b, op, item.queryAt(row)[1], at.inputs[0], at.inputs[1]);
      storeAt(row, at.column, b.mul(at.inputs[2], b.div(b.f32(1), sum)));
    });
  }

  KernelBuilder &b;
  llm::AttentionOp op;
  tile::AttentionScheduleAttr schedule;
  WorkList &list;
  const WorkItem &item;
  /// Which slice of the values it takes.
  Value turn;
  /// A factor that is left out of the scores, and costs nothing beside subtracting their maximum.
  std::optional<double> lateScale;
  int64_t headSize;
  /// Of a slice, in whole swizzle spans. TMA fills the rest with zeros.
  int64_t width;
  int64_t slices;
  int64_t mostQueries;
  tile::LayoutAttr layout;
  /// The position after the sequence's last token in the step.
  Value endKey;
  std::optional<E4M3Operands> e4m3;
};

} // namespace

KernelCall emitAttention(llm::AttentionOp op, tile::AttentionScheduleAttr schedule, int64_t smCount,
                         Buffers &buffers) {
  auto layout = tile::LayoutAttr::getAccumulator(op.getContext(), schedule.getQueries());
  AttentionShape shape = attentionShapeOf(op, /*context=*/1);
  int64_t residents = shape.residentBlocks(schedule.getQueries());
  int64_t blocks = smCount * residents;
  KernelBuilder b(op, buffers, shape.kernelName(), layout.getWarps());
  b.setResidents(residents);
  // The widest output takes half of the registers, and a norm of many queries much of the rest.
  bool normsMany = (!hasTokenPerSequence(op) || tokenCapacity(op) * op.getGroupSize() > 32) &&
                   !op.getQuery().getOps<llm::FoldOp>().empty();
  if (shape.slices() > 1 || (shape.width() == AttentionShape::sliceLimit && normsMany))
    b.markCrowded();
  if (hasTokenPerSequence(op))
    b.prefetchVectors(op);
  WorkList list(b, op,
                {.tileQueries = schedule.getQueries(),
                 .rangePages = schedule.getKeys() / format::pageSize,
                 .leastRanges = schedule.getLeastIterations(),
                 .mostSplits = schedule.getSplits(),
                 .workers = blocks});
  list.forEachItem(shape.slices(), [&](const WorkItem &item, Value turn) {
    AttentionEmitter(b, op, schedule, list, item, turn).emit();
  });
  return b.finish(blocks);
}

} // namespace diecast
