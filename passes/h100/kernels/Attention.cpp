// Flash attention over paged caches, for prefill and decode alike.
//
// A tile's rows are the queries of one KV head: token by token, all heads of its group. So the
// group shares one read of K and V, and a single token still gives the tensor cores several rows.

#include "passes/h100/kernels/Kernels.h"
#include "passes/h100/kernels/RowProgram.h"
#include "passes/schedule/Shapes.h"
#include "passes/support/Tensors.h"
#include "runtime/format/DeviceState.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace diecast {
namespace {

/// The running softmax of each query, with scores in powers of two.
struct Softmax {
  Value max;
  Value sum;
  Value output;
};

class AttentionEmitter {
public:
  AttentionEmitter(llm::AttentionOp op, tile::AttentionScheduleAttr schedule, Buffers &buffers)
      : op(op), schedule(schedule), lateScale(plainScaleOf(op)),
        headCount(op.getType().getDimSize(1)), headSize(op.getType().getDimSize(2)),
        kvHeadCount(llm::shapeOf(op.getKeys())[1]), groupSize(headCount / kvHeadCount),
        width(static_cast<int64_t>(llvm::alignTo(headSize, tile::panelColumns))),
        sequences(sequenceCapacity(op)), sequenceQueries(tokenCapacity(op) / sequences * groupSize),
        queryTiles(divideCeilSigned(sequenceQueries, schedule.getQueries())),
        mostQueries(std::min(sequenceQueries, schedule.getQueries())),
        layout(tile::LayoutAttr::getAccumulator(op.getContext(), schedule.getQueries())),
        b(op, buffers, attentionShapeOf(op, /*context=*/1).kernelName(), layout.getWarps()),
        tokens(b, b.div(b.blockIndex(0), kvHeadCount)) {}

  KernelCall emit() {
    if (tokenCapacity(op) == sequences)
      b.prefetchVectors(op);
    locateQueries();
    locateKeys();
    Value queries = shareQueries();
    // A finite start keeps a row whose scores are all masked so far free of inf - inf.
    SmallVector<Value> start{b.fill(tileOf(1), -1e30), b.fill(tileOf(1), 0),
                             b.fill(tileOf(width), 0)};
    SmallVector<Value> end = b.stream(
        steps, schedule.getStages(), start, [&](Value step) { return fetchPages(step); },
        [&](Value step, ValueRange pages, ValueRange carried) -> SmallVector<Value> {
          Softmax state{carried[0], carried[1], carried[2]};
          Value firstKey = firstKeyOf(step);
          Value weights = advance(state, score(queries, pages[0], firstKey));
          clearUnwritten(pages[1], firstKey);
          return {state.max, state.sum,
                  b.multiply(tileOf(width), weights, pages[1], state.output, /*transposed=*/true)};
        },
        schedule.getStaggered());
    Softmax state{end[0], end[1], end[2]};
    if (schedule.getSplits() == 1) {
      storeOutput(state);
    } else {
      b.when(b.equal(activeSplits, 1), [&] { storeOutput(state); });
      b.when(b.both(b.greater(activeSplits, 1), b.greater(steps, 0)), [&] { mergeSplits(state); });
    }
    return b.finish(sequences * kvHeadCount, queryTiles, schedule.getSplits());
  }

private:
  using Element = KernelBuilder::Element;

  RankedTensorType tileOf(int64_t columns) {
    return b.tileType(schedule.getQueries(), columns, layout);
  }

  /// The token and head of a tile row.
  SmallVector<Value> queryAt(Value row) {
    Value query = b.add(firstQuery, row);
    Value inGroup = b.rem(query, groupSize);
    Value head = b.linear(kvHead, groupSize, inGroup);
    return {b.add(tokens.first, b.div(query, groupSize)), head};
  }

  Value positionAt(Value row) {
    return b.add(tokens.position, b.div(b.add(firstQuery, row), groupSize));
  }

  Value firstKeyOf(Value step) {
    return b.linear(b.add(firstStep, step), schedule.getKeys(), startKey);
  }

  /// Later queries see more keys, so their blocks go first.
  void locateQueries() {
    kvHead = b.rem(b.blockIndex(0), kvHeadCount);
    Value total = b.mul(tokens.count, groupSize);
    Value tiles = b.ceilDiv(total, schedule.getQueries());
    Value index = b.sub(b.sub(tiles, b.blockIndex(1)), 1);
    hasQueries = b.greater(index, -1);
    firstQuery = b.mul(b.max(index, 0), schedule.getQueries());
    queryCount = b.min(b.sub(total, firstQuery), schedule.getQueries());
  }

  /// How a sequence is split depends on its length alone.
  void locateKeys() {
    lastKey = positionAt(b.max(b.sub(queryCount, 1), 0));
    Value firstVisible = firstVisibleKey(b, op, positionAt(b.i32(0)));
    startKey = b.mul(b.div(firstVisible, format::pageSize), format::pageSize);
    steps = b.select(hasQueries, b.add(b.div(b.sub(lastKey, startKey), schedule.getKeys()), 1), 0);
    firstStep = b.i32(0);
    if (schedule.getSplits() > 1) {
      Value share = b.max(b.ceilDiv(steps, schedule.getSplits()), schedule.getLeastSteps());
      activeSplits = b.ceilDiv(steps, share);
      firstStep = b.mul(b.blockIndex(2), share);
      steps = b.max(b.min(b.sub(steps, firstStep), share), 0);
    }
    queryCount = b.select(b.greater(steps, 0), queryCount, 0);
  }

  Value shareQueries() {
    auto wide = tile::LayoutAttr::get(b.getContext(), 8, 4, 8, layout.getWarps(), 1);
    auto rows = static_cast<int64_t>(llvm::alignTo(mostQueries, wide.getRows()));
    KernelBuilder::Domain domain(b.tileType(rows, width, wide), queryCount, b.i32(headSize));
    RowProgram query(b, op.getQuery(), domain, [&](Value row) { return queryAt(row); });
    Value tile = b.map(domain, query.inputs(), [&](Element at) {
      return b.convert(query.element(at, at.column), elementType());
    });
    auto shared =
        tile::SharedType::get(b.getContext(), schedule.getQueries(), width, elementType());
    return b.create<tile::ShareOp>(shared, tile);
  }

  Type elementType() { return getElementTypeOrSelf(op.getKeys()); }

  SmallVector<Value> fetchPages(Value step) {
    Value firstKey = firstKeyOf(step);
    SmallVector<Value> rows;
    for (int64_t offset = 0; offset < schedule.getKeys(); offset += format::pageSize) {
      // A page past the last key may not exist; the last one stands in for it, and is masked.
      Value index = b.div(b.min(b.add(firstKey, offset), lastKey), format::pageSize);
      rows.push_back(
          b.cacheRow(op.getKeys(), b.load(b.buffers.pageTables(), tokens.slot, index), kvHead));
    }
    Value isOld = b.less(b.add(firstKey, schedule.getKeys() - 1), tokens.position);
    return llvm::map_to_vector(op.getOperands(), [&](Value cache) {
      Value map = b.parameter(b.buffers.tensorMap(b.buffers.of(cache), headSize, format::pageSize));
      return b.fetch(map, rows, b.i32(0), width, {isOld});
    });
  }

  Value score(Value queries, Value keys, Value firstKey) {
    RankedTensorType type = tileOf(schedule.getKeys());
    Value scores = b.multiply(type, queries, keys, {});
    if (!lateScale)
      scores = b.map(type, scores, [&](Element at) { return scoreInBaseTwo(b, op, at.inputs[0]); });
    Value lastInTile = b.add(firstKey, schedule.getKeys() - 1);
    auto mask = [&] {
      return b.map(type, scores, [&](Element at) {
        Value hidden = b.f32(-std::numeric_limits<double>::infinity());
        Value position = positionAt(at.row);
        Value score =
            b.select(b.greater(at.column, b.sub(position, firstKey)), hidden, at.inputs[0]);
        if (!op.getWindow())
          return score;
        Value firstVisible = b.sub(firstVisibleKey(b, op, position), firstKey);
        return b.select(b.less(at.column, firstVisible), hidden, score);
      });
    };
    Value hidesAny = b.greater(lastInTile, positionAt(b.i32(0)));
    if (op.getWindow())
      hidesAny = b.either(hidesAny, b.less(firstKey, firstVisibleKey(b, op, lastKey)));
    return b.branch(hidesAny, type, mask, [&] { return scores; });
  }

  /// Takes a tile of scores into the softmax, and returns their weights for the tensor cores.
  Value advance(Softmax &state, Value scores) {
    auto combine = [&](ValueRange tiles, function_ref<Value(ValueRange)> function) {
      return b.map(tiles[0].getType(), tiles, [&](Element at) { return function(at.inputs); });
    };
    double scale = lateScale.value_or(1);
    Value max = combine({state.max, b.reduce(tile::ReduceKind::Max, scores)},
                        [&](ValueRange x) { return b.max(x[0], b.mul(x[1], scale)); });
    Value rescale = combine({state.max, max}, [&](ValueRange x) -> Value {
      return b.create<math::Exp2Op>(b.sub(x[0], x[1]));
    });
    Value weights = combine({scores, max}, [&](ValueRange x) -> Value {
      Value negated = b.create<arith::NegFOp>(x[1]);
      return b.create<math::Exp2Op>(Value(b.create<math::FmaOp>(x[0], b.f32(scale), negated)));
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
    Value written = b.sub(b.add(tokens.position, tokens.count), firstKey);
    b.when(b.less(written, schedule.getKeys()),
           [&] { b.create<tile::ClearRowsOp>(values, written); });
  }

  void forEachOutput(const Softmax &state, function_ref<void(Element, Value)> body) {
    b.forEach({tileOf(width), queryCount, b.i32(headSize)}, {state.output, state.sum},
              [&](Element at) { body(at, b.mul(at.inputs[0], b.div(b.f32(1), at.inputs[1]))); });
  }

  void storeAt(Value row, Value column, Value value) {
    SmallVector<Value> indices = queryAt(row);
    indices.push_back(column);
    storeElement(b, op, indices, value);
  }

  void storeOutput(const Softmax &state) {
    forEachOutput(state, [&](Element at, Value value) { storeAt(at.row, at.column, value); });
  }

  /// Each split leaves its own softmax, and the last to finish sums them in index order.
  void mergeSplits(const Softmax &state) {
    int64_t splits = schedule.getSplits();
    int64_t queries = tokenCapacity(op) * headCount;
    Value outputs = b.buffers.scratch(queries * splits, headSize, b.getF32Type());
    Value logSums = b.buffers.scratch(queries, splits, b.getF32Type());
    auto flatQuery = [&](Value row) {
      SmallVector<Value> query = queryAt(row);
      return b.linear(query[0], headCount, query[1]);
    };
    Value split = b.blockIndex(2);
    forEachOutput(state, [&](Element at, Value value) {
      b.store(value, outputs, b.linear(flatQuery(at.row), splits, split), at.column);
    });
    b.forEach({tileOf(1), queryCount}, {state.max, state.sum}, [&](Element at) {
      Value logSum = b.add(at.inputs[0], Value(b.create<math::Log2Op>(at.inputs[1])));
      b.store(logSum, logSums, flatQuery(at.row), split);
    });

    Value counters =
        b.buffers.counters("splits", sequences * kvHeadCount * queryTiles, 1, b.getI32Type());
    Value counter = b.linear(b.blockIndex(0), queryTiles, b.blockIndex(1));
    b.when(b.create<tile::LastArrivalOp>(b.parameter(counters), counter, activeSplits), [&] {
      int64_t laneColumns = std::min(width / 4, tile::warpSize);
      auto rows = tile::LayoutAttr::get(b.getContext(), 4, tile::warpSize / laneColumns,
                                        laneColumns, layout.getWarps(), 1);
      b.repeat(divideCeilSigned(mostQueries, rows.getRows()), [&](Value step) {
        Value first = b.mul(step, rows.getRows());
        Value left = b.sub(queryCount, first);
        b.forEach(
            {b.tileType(rows.getRows(), width, rows), left, b.i32(headSize)}, {}, [&](Element at) {
              Value row = b.add(first, at.row);
              storeAt(row, at.column, weighSplits(outputs, logSums, flatQuery(row), at.column));
            });
      });
    });
  }

  /// Unrolled over all splits, so that the loads are in flight together.
  Value weighSplits(Value outputs, Value logSums, Value query, Value column) {
    SmallVector<Value> logs;
    SmallVector<Value> values;
    for (int64_t split = 0; split < schedule.getSplits(); ++split) {
      Value isActive = b.greater(activeSplits, split);
      logs.push_back(b.select(isActive, b.load(logSums, query, split, isActive),
                              -std::numeric_limits<double>::infinity()));
      values.push_back(
          b.load(outputs, b.linear(query, schedule.getSplits(), split), column, isActive));
    }
    Value max = logs[0];
    for (Value log : llvm::drop_begin(logs))
      max = b.max(max, log);
    Value total = b.f32(0);
    Value sum = total;
    for (auto [log, value] : llvm::zip(logs, values)) {
      Value weight = b.create<math::Exp2Op>(b.sub(log, max));
      total = b.add(total, weight);
      sum = b.create<math::FmaOp>(weight, value, sum);
    }
    return b.mul(sum, b.div(b.f32(1), total));
  }

  llm::AttentionOp op;
  tile::AttentionScheduleAttr schedule;
  /// A factor that is left out of the scores, and costs nothing beside subtracting their maximum.
  std::optional<double> lateScale;
  int64_t headCount;
  int64_t headSize;
  int64_t kvHeadCount;
  int64_t groupSize;
  /// The head size in whole panels. TMA fills the rest with zeros.
  int64_t width;
  int64_t sequences;
  /// The most queries that one sequence has for a KV head.
  int64_t sequenceQueries;
  int64_t queryTiles;
  int64_t mostQueries;
  tile::LayoutAttr layout;
  KernelBuilder b;

  // This block's share of the work.
  SequenceTokens tokens;
  Value kvHead;
  Value hasQueries;
  Value firstQuery;
  Value queryCount;
  /// The start of the first page that any of the queries sees.
  Value startKey;
  Value lastKey;
  Value firstStep;
  Value steps;
  Value activeSplits;
};

} // namespace

KernelCall emitAttention(llm::AttentionOp op, tile::AttentionScheduleAttr schedule,
                         Buffers &buffers) {
  return AttentionEmitter(op, schedule, buffers).emit();
}

} // namespace diecast
