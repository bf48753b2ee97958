// Flash attention on x86. A page of keys, and one of values, are panels like any weight's, so both
// products are the matmuls' own. A tile's rows are the queries of one KV head, token by token.

#include "passes/cpu/Kernels.h"
#include "passes/cpu/Product.h"
#include "passes/cpu/Schedules.h"
#include "passes/kernel/Elements.h"
#include "passes/support/Tensors.h"
#include "runtime/format/DeviceState.h"

#include <numeric>

using namespace mlir;
using llvm::divideCeilSigned;

namespace diecast {
namespace {

constexpr int64_t vectorBytes = laneCount * sizeof(float);
constexpr int64_t pageVectors = format::pageSize / laneCount;

/// The sizes that both kernels of a split attention work with.
struct Heads {
  explicit Heads(llm::AttentionOp op)
      : count(op.getType().getDimSize(1)), size(op.getType().getDimSize(2)),
        kvCount(llm::shapeOf(op.getKeys())[1]), group(count / kvCount),
        paddedSize(PanelBuffers::paddedHeadSize(op.getKeys())),
        vectors(divideCeilSigned(size, laneCount)) {}

  int64_t count;
  int64_t size;
  int64_t kvCount;
  int64_t group;
  int64_t paddedSize;
  int64_t vectors;
};

/// How a sequence is split depends on its length alone.
Value pagesPerSplit(TaskBuilder &b, Value pages, int64_t splits) {
  return b.max(b.ceilDiv(pages, splits), leastSplitPages);
}

/// The pages that the queries from one position to another see.
struct PageRange {
  PageRange(TaskBuilder &b, llm::AttentionOp op, Value firstPosition, Value lastPosition)
      : first(b.div(firstVisibleKey(b, op, firstPosition), format::pageSize)),
        count(b.sub(b.add(b.div(lastPosition, format::pageSize), 1), first)) {}

  Value first;
  Value count;
};

void storeHead(TaskBuilder &b, llm::AttentionOp op, Value token, Value head, Value sum,
               function_ref<Value(Value index)> vectorAt) {
  Heads heads(op);
  Value inverse = b.div(b.f32(1), sum);
  b.repeat(heads.vectors, [&](Value index) {
    Value first = b.mul(index, laneCount);
    b.inLanes(b.lanesLeft(heads.size, first), vectorAt(index), [&](Value lane, ValueRange x) {
      storeElement(b, op, {token, head, b.add(first, lane)}, b.mul(x[0], inverse));
      return Value();
    });
  });
}

class TileAttention {
public:
  /// `partials` has a row for each head and split: its output, then its maximum and its sum.
  TileAttention(llm::AttentionOp op, plan::TasksAttr schedule, Buffers &buffers, Value partials)
      : op(op), heads(op), rows(schedule.getRows()), splits(schedule.getSpan()), partials(partials),
        b(op, buffers, "attention_" + Twine(heads.size)),
        layout(panelFormatOf(llm::typeOf(op.getKeys())), heads.paddedSize),
        product(b, layout.format, rows), floats(b.vectorOf(b.getF32Type())),
        queries(allocate(product.inputBytes(heads.paddedSize))),
        scores(allocate(pageVectors * vectorBytes)),
        weights(allocate(product.inputBytes(format::pageSize))),
        outputs(allocate(heads.paddedSize * sizeof(float))), sums(allocate(vectorBytes)),
        maxima(allocate(sizeof(float))), sequences(sequenceCapacity(op)),
        tiles(divideCeilSigned(tokenCapacity(op) / sequences * heads.group, rows)),
        tokens(b, b.div(b.workIndex(), heads.kvCount * tiles * splits)) {}

  KernelCall emit() {
    Value task = b.workIndex();
    split = b.rem(task, splits);
    kvHead = b.rem(b.div(task, splits * tiles), heads.kvCount);
    firstQuery = b.mul(b.rem(b.div(task, splits), tiles), rows);
    queryCount = b.min(b.sub(b.mul(tokens.count, heads.group), firstQuery), rows);
    b.when(b.greater(queryCount, 0), [&] {
      lastKey = positionAt(b.i32(rows - 1));
      PageRange pages(b, op, positionAt(b.i32(0)), lastKey);
      Value share = pagesPerSplit(b, pages.count, splits);
      Value skipped = b.mul(split, share);
      b.when(b.less(skipped, pages.count), [&] {
        b.repeat(rows, [&](Value row) { start(row); });
        Value firstPage = b.add(pages.first, skipped);
        b.repeat(b.min(b.sub(pages.count, skipped), share),
                 [&](Value step) { addPage(b.add(firstPage, step)); });
        b.repeat(queryCount, [&](Value row) { finish(row); });
      });
    });
    return b.finishTasks(sequences * heads.kvCount * tiles * splits);
  }

private:
  /// Stack memory with a row for each query.
  struct Rows {
    Value start;
    int64_t rowBytes;
  };

  Rows allocate(int64_t rowBytes) { return {b.stackMemory(rows * rowBytes), rowBytes}; }
  Value at(Rows memory, Value row, int64_t bytes = 0) {
    return b.offset(b.offset(memory.start, row, memory.rowBytes), bytes);
  }

  /// The token and head of a row. Rows past the last query repeat it.
  SmallVector<Value> queryAt(Value row) {
    Value query = b.add(firstQuery, b.min(row, b.sub(queryCount, 1)));
    Value head = b.linear(kvHead, heads.group, b.rem(query, heads.group));
    return {b.add(tokens.first, b.div(query, heads.group)), head};
  }

  Value positionAt(Value row) {
    return b.add(tokens.position, b.sub(queryAt(row)[0], tokens.first));
  }

  Value pageOf(Value cache, Value index) {
    Value page = b.load(b.buffers.pageTables(), tokens.slot, index);
    return b.address(b.buffers.of(cache), b.linear(page, heads.kvCount, kvHead), 0);
  }

  void start(Value row) {
    RegionRow query(b, op.getQuery(), queryAt(row));
    b.repeat(heads.vectors, [&](Value index) {
      Value vector = query.vector(index, heads.size);
      product.storeInput(vector, b.offset(at(queries, row), index, product.inputBytes(laneCount)));
    });
    for (int64_t offset = 0; offset < outputs.rowBytes; offset += vectorBytes)
      b.storeAt(b.constant(floats, 0), at(outputs, row, offset));
    b.storeAt(b.constant(floats, 0), at(sums, row));
    // A finite start keeps a row whose scores are all masked so far free of inf - inf.
    b.storeAt(b.f32(-1e30), at(maxima, row));
  }

  /// While the keys are multiplied the values are fetched, and then the next page's keys.
  void addPage(Value index) {
    Value firstKey = b.mul(index, format::pageSize);
    Value keys = pageOf(op.getKeys(), index);
    Value values = pageOf(op.getValues(), index);
    Value nextKeys = pageOf(op.getKeys(), b.min(b.add(index, 1), b.div(lastKey, format::pageSize)));
    bool isBoundByMemory = tokenCapacity(op) == sequences;
    auto multiply = [&](Value page, Value ahead, int64_t panels, Rows input, Value depth,
                        int64_t blockDepth, Rows result, bool adds) {
      int64_t pageBytes = format::pageSize / format::panelRows * layout.panelBytes();
      b.repeat(panels, [&](Value panel) {
        PanelProduct::Panel operand{b.offset(page, panel, pageBytes / panels),
                                    isBoundByMemory ? b.offset(ahead, panel, pageBytes / panels)
                                                    : Value()};
        product.multiply({operand, input.start, input.rowBytes, product.inputBytes(blockDepth),
                          b.ceilDiv(depth, blockDepth), blockDepth,
                          b.offset(result.start, panel, format::panelRows * sizeof(float)),
                          result.rowBytes, adds});
      });
    };
    multiply(keys, values, format::pageSize / format::panelRows, queries, b.i32(heads.size), 8,
             scores, /*adds=*/false);
    b.repeat(rows, [&](Value row) { advance(row, firstKey); });
    // The rest of the page may hold anything, so the product stops at the last key.
    Value written = b.min(b.sub(b.add(lastKey, 1), firstKey), format::pageSize);
    multiply(values, nextKeys, heads.paddedSize / format::panelRows, weights, written,
             layout.stepDepth(), outputs, /*adds=*/true);
  }

  /// Takes a row's scores into its softmax, and leaves their weights for the second product.
  void advance(Value row, Value firstKey) {
    auto larger = [&](Value x, Value y) { return b.select(b.greater(x, y), x, y); };
    Value position = positionAt(row);
    Value firstVisible = b.sub(firstVisibleKey(b, op, position), firstKey);
    Value lastVisible = b.sub(position, firstKey);
    SmallVector<Value> exponents;
    for (int64_t index = 0; index < pageVectors; ++index) {
      Value products = b.loadAt(floats, at(scores, row, index * vectorBytes));
      exponents.push_back(b.inLanes({}, products, [&](Value lane, ValueRange x) {
        Value score = scoreInBaseTwo(b, op, x[0]);
        Value key = b.add(lane, index * laneCount);
        Value hidden = b.f32(-std::numeric_limits<double>::infinity());
        if (op.getWindow())
          score = b.select(b.less(key, firstVisible), hidden, score);
        return b.select(b.greater(key, lastVisible), hidden, score);
      }));
    }
    Value oldMax = b.loadAt(b.getF32Type(), at(maxima, row));
    Value max = larger(
        b.maxOfLanes(std::accumulate(exponents.begin() + 1, exponents.end(), exponents[0], larger)),
        oldMax);
    b.storeAt(max, at(maxima, row));

    Value rescale = b.create<math::Exp2Op>(b.splat(b.sub(oldMax, max)));
    Value sum = b.mul(b.loadAt(floats, at(sums, row)), rescale);
    for (Value &exponent : exponents) {
      exponent = b.create<math::Exp2Op>(b.sub(exponent, b.splat(max)));
      sum = b.add(sum, exponent);
    }
    b.storeAt(sum, at(sums, row));
    product.storeInput(exponents, at(weights, row));
    for (int64_t index = 0; index < heads.vectors; ++index) {
      Value address = at(outputs, row, index * vectorBytes);
      b.storeAt(b.mul(b.loadAt(floats, address), rescale), address);
    }
  }

  void finish(Value row) {
    SmallVector<Value> query = queryAt(row);
    Value sum = b.sumOfLanes(b.loadAt(floats, at(sums, row)));
    auto outputAt = [&](Value index) {
      return b.loadAt(floats, b.offset(at(outputs, row), index, vectorBytes));
    };
    if (!partials)
      return storeHead(b, op, query[0], query[1], sum, outputAt);
    Value partial = b.linear(b.linear(query[0], heads.count, query[1]), splits, split);
    b.repeat(heads.vectors, [&](Value index) {
      b.storeAt(outputAt(index), b.address(partials, partial, b.mul(index, laneCount)));
    });
    b.storeAt(b.loadAt(b.getF32Type(), at(maxima, row)),
              b.address(partials, partial, heads.paddedSize));
    b.storeAt(sum, b.address(partials, partial, heads.paddedSize + 1));
  }

  llm::AttentionOp op;
  Heads heads;
  int64_t rows;
  int64_t splits;
  Value partials;
  TaskBuilder b;
  format::PanelLayout layout;
  PanelProduct product;
  Type floats;
  Rows queries;
  Rows scores;
  Rows weights;
  Rows outputs;
  /// A vector for each row, which is summed across only at the end.
  Rows sums;
  Rows maxima;
  int64_t sequences;
  /// For each sequence and KV head.
  int64_t tiles;

  // This task's share of the work.
  SequenceTokens tokens;
  Value split;
  Value kvHead;
  Value firstQuery;
  Value queryCount;
  Value lastKey;
};

/// Sums the splits of each sequence's one token in index order.
KernelCall emitMerge(llm::AttentionOp op, int64_t splits, Buffers &buffers, Value partials) {
  Heads heads(op);
  TaskBuilder b(op, buffers, "merge_" + Twine(heads.size));
  Type f32 = b.getF32Type();
  SequenceTokens tokens(b, b.workIndex());
  Value pages = PageRange(b, op, tokens.position, tokens.position).count;
  Value active = b.ceilDiv(pages, pagesPerSplit(b, pages, splits));
  Value factors = b.stackMemory(splits * sizeof(float));
  b.repeat(b.mul(tokens.count, heads.count), [&](Value head) {
    Value query = b.linear(tokens.first, heads.count, head);
    auto partialAt = [&](Type type, Value split, ScalarBuilder::Operand column) {
      return b.loadAt(type, b.address(partials, b.linear(query, splits, split), column));
    };
    auto overSplits = [&](Value start, function_ref<Value(Value, Value)> next) {
      return b.loop(active, start, [&](Value split, ValueRange carried) {
        return SmallVector{next(split, carried[0])};
      })[0];
    };
    Value max = overSplits(b.f32(-1e30), [&](Value split, Value soFar) {
      return b.max(soFar, partialAt(f32, split, heads.paddedSize));
    });
    Value sum = overSplits(b.f32(0), [&](Value split, Value soFar) -> Value {
      Value factor = b.create<math::Exp2Op>(b.sub(partialAt(f32, split, heads.paddedSize), max));
      b.storeAt(factor, b.offset(factors, split, sizeof(float)));
      return b.create<math::FmaOp>(factor, partialAt(f32, split, heads.paddedSize + 1), soFar);
    });
    storeHead(b, op, tokens.first, head, sum, [&](Value index) {
      return overSplits(b.constant(b.vectorOf(f32), 0), [&](Value split, Value soFar) -> Value {
        Value factor = b.splat(b.loadAt(f32, b.offset(factors, split, sizeof(float))));
        return b.create<math::FmaOp>(
            factor, partialAt(soFar.getType(), split, b.mul(index, laneCount)), soFar);
      });
    });
  });
  return b.finishTasks(sequenceCapacity(op));
}

} // namespace

void launchAttention(llm::AttentionOp op, plan::TasksAttr schedule, Buffers &buffers,
                     EntryWriter &entry) {
  Heads heads(op);
  int64_t splits = schedule.getSpan();
  Value partials;
  if (splits > 1)
    partials = buffers.scratch(tokenCapacity(op) * heads.count * splits, heads.paddedSize + 2,
                               Float32Type::get(op.getContext()));
  entry.launch(TileAttention(op, schedule, buffers, partials).emit());
  if (partials)
    entry.launch(emitMerge(op, splits, buffers, partials));
}

} // namespace diecast
