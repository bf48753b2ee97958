// Flash attention on x86. A page of keys, and one of values, are panels like any weight's, so both
// products are the matmuls' own. A tile's rows are the queries of one KV head, token by token.
//
// Each range of pages gets a softmax of its own, and a query's ranges are folded in order. So its
// bits are the same in any tile, and however many tasks share its keys.

#include "passes/kernel/Attention.h"
#include "passes/cpu/Kernels.h"
#include "passes/cpu/Product.h"
#include "passes/cpu/Schedules.h"
#include "passes/kernel/Elements.h"
#include "passes/kernel/WorkItems.h"
#include "passes/support/Tensors.h"
#include "runtime/format/DeviceState.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using llvm::divideCeilSigned;

namespace diecast {
namespace {

constexpr int64_t vectorBytes = laneCount * sizeof(float);
constexpr int64_t pageVectors = format::pageSize / laneCount;

/// The pages of a range. Fewer would not pay for the fold at its end.
constexpr int64_t rangePages = 4;

/// A finite start keeps a row whose scores are all masked so far free of inf - inf.
constexpr double lowestMaximum = -1e30;

struct Heads {
  explicit Heads(llm::AttentionOp op)
      : size(op.getType().getDimSize(2)), kvCount(op.getKvHeadCount()), group(op.getGroupSize()),
        paddedSize(PanelBuffers::paddedHeadSize(op.getKeys())),
        vectors(divideCeilSigned(size, laneCount)) {}

  // A query's partial result is its output, its maximum, and a vector of sums, whose lanes are
  // added only at the end.
  int64_t maximumOffset() const { return paddedSize * static_cast<int64_t>(sizeof(float)); }
  int64_t sumsOffset() const { return maximumOffset() + vectorBytes; }
  int64_t partialBytes() const { return sumsOffset() + vectorBytes; }

  int64_t size;
  int64_t kvCount;
  int64_t group;
  int64_t paddedSize;
  int64_t vectors;
};

/// Builds the work on one item, in a register tile of `rows` queries.
class TileAttention {
public:
  TileAttention(TaskBuilder &b, llm::AttentionOp op, const WorkItem &item, int64_t rows,
                bool isBoundByMemory)
      : b(b), op(op), item(item), heads(op), rows(rows), isBoundByMemory(isBoundByMemory),
        layout(llm::weightFormatOf(llm::typeOf(op.getKeys())), heads.paddedSize),
        product(b, layout.format, rows), floats(b.vectorOf(b.getF32Type())),
        queries(allocate(product.inputBytes(heads.paddedSize))),
        scores(allocate(pageVectors * vectorBytes)),
        weights(allocate(product.inputBytes(format::pageSize))),
        running(allocate(heads.partialBytes())), totals(allocate(heads.partialBytes())),
        lastKey(positionAt(b.i32(rows - 1))) {}

  void emit(WorkList &list, Value partials) {
    Value splitCount = item[ItemField::SplitCount];
    Value isSplit = b.greater(splitCount, 1);
    auto partialAt = [&](Value row, Value index) {
      return b.address(partials, b.add(item.firstPartialOf(row), index), 0);
    };
    b.repeat(rows, [&](Value row) {
      loadQuery(row);
      clear(at(totals, row));
    });
    Value firstRange = b.div(item.firstPage, rangePages);
    Value ranges = b.add(b.sub(b.div(item.lastPage, rangePages), firstRange), 1);
    b.repeat(ranges, [&](Value index) {
      addRange(b.add(firstRange, index));
      b.repeat(item.queryCount, [&](Value row) {
        b.whenElse(
            isSplit,
            [&] { copy(at(running, row), partialAt(row, b.add(item[ItemField::Split], index))); },
            [&] { fold(at(running, row), at(totals, row)); });
      });
    });
    Value isComplete = b.branch(
        isSplit, b.getI1Type(), [&] { return arrivesLast(list.counters(), ranges, splitCount); },
        [&] { return b.i1(true); });
    b.repeat(b.select(isComplete, item.queryCount, 0), [&](Value row) {
      b.repeat(b.select(isSplit, splitCount, 0),
               [&](Value index) { fold(partialAt(row, index), at(totals, row)); });
      storeHead(row);
    });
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

  /// Rows past the last query repeat it.
  Value liveRow(Value row) { return b.min(row, b.sub(item.queryCount, 1)); }
  Value positionAt(Value row) { return item.positionAt(liveRow(row)); }

  Value pageOf(Value cache, Value index) {
    return b.address(b.buffers.of(cache),
                     b.linear(item.page(cache, index), heads.kvCount, item.kvHead), 0);
  }

  void loadQuery(Value row) {
    RegionRow query(b, op.getQuery(), item.queryAt(liveRow(row)));
    b.repeat(heads.vectors, [&](Value index) {
      Value vector = query.vector(index, heads.size);
      product.storeInput(vector, b.offset(at(queries, row), index, product.inputBytes(laneCount)));
    });
  }

  void clear(Value partial) {
    for (int64_t offset = 0; offset < heads.partialBytes(); offset += vectorBytes)
      b.storeAt(b.constant(floats, offset == heads.maximumOffset() ? lowestMaximum : 0),
                b.offset(partial, offset));
  }

  void copy(Value partial, Value target) {
    for (int64_t offset = 0; offset < heads.partialBytes(); offset += vectorBytes)
      b.storeAt(b.loadAt(floats, b.offset(partial, offset)), b.offset(target, offset));
  }

  /// A range of which the query sees nothing leaves `total` as it is, to the bit.
  void fold(Value partial, Value total) {
    auto maximumOf = [&](Value result) {
      return b.loadAt(b.getF32Type(), b.offset(result, heads.maximumOffset()));
    };
    // The side with the larger maximum has the factor 1.
    Value rise = b.sub(maximumOf(partial), maximumOf(total));
    Value rises = b.greater(rise, 0);
    Value factor =
        b.create<math::Exp2Op>(b.splat(b.select(rises, b.create<arith::NegFOp>(rise), rise)));
    Value kept = b.select(rises, factor, 1);
    Value added = b.select(rises, b.constant(floats, 1), factor);
    b.storeAt(b.select(rises, maximumOf(partial), maximumOf(total)),
              b.offset(total, heads.maximumOffset()));
    auto combine = [&](int64_t offset) {
      Value address = b.offset(total, offset);
      Value soFar = b.mul(b.loadAt(floats, address), kept);
      b.storeAt(b.create<math::FmaOp>(b.loadAt(floats, b.offset(partial, offset)), added, soFar),
                address);
    };
    for (int64_t index = 0; index < heads.vectors; ++index)
      combine(index * vectorBytes);
    combine(heads.sumsOffset());
  }

  /// Counts this item's ranges in. The task that completes the count sees the others' partial
  /// results, and leaves the counter at zero.
  Value arrivesLast(Value counters, Value ranges, Value expected) {
    Value counter = b.address(counters, item[ItemField::Counter], 0);
    Value before = b.create<LLVM::AtomicRMWOp>(LLVM::AtomicBinOp::add, counter, ranges,
                                               LLVM::AtomicOrdering::acq_rel);
    Value isLast = b.equal(b.add(before, ranges), expected);
    b.when(isLast, [&] { b.storeAt(b.i32(0), counter); });
    return isLast;
  }

  void addRange(Value range) {
    b.repeat(rows, [&](Value row) { clear(at(running, row)); });
    Value first = b.max(b.mul(range, rangePages), item.firstPage);
    Value last = b.min(b.linear(range, rangePages, rangePages - 1), item.lastPage);
    b.repeat(b.add(b.sub(last, first), 1), [&](Value page) { addPage(b.add(first, page)); });
  }

  /// Each product fetches half of the next page's keys and half of its values. Two streams side by
  /// side draw a quarter more from memory than one after the other.
  void addPage(Value index) {
    Value firstKey = b.mul(index, format::pageSize);
    Value keys = pageOf(op.getKeys(), index);
    Value values = pageOf(op.getValues(), index);
    Value next = b.min(b.add(index, 1), item.lastPage);
    std::array nextPages = {pageOf(op.getKeys(), next), pageOf(op.getValues(), next)};
    auto multiply = [&](Value page, int64_t half, int64_t panels, Rows input, Value depth,
                        int64_t blockDepth, Rows result, bool adds) {
      int64_t pageBytes = format::pageSize / format::panelRows * layout.panelBytes();
      b.repeat(panels, [&](Value panel) {
        PanelProduct::Panel operand{b.offset(page, panel, pageBytes / panels)};
        if (isBoundByMemory)
          for (Value ahead : nextPages)
            operand.ahead.push_back(
                b.offset(b.offset(ahead, half * pageBytes / 2), panel, pageBytes / panels / 2));
        product.multiply({operand, input.start, input.rowBytes, product.inputBytes(blockDepth),
                          b.ceilDiv(depth, blockDepth), blockDepth,
                          b.offset(result.start, panel, format::panelRows * sizeof(float)),
                          result.rowBytes, adds});
      });
    };
    multiply(keys, /*half=*/0, format::pageSize / format::panelRows, queries, b.i32(heads.size), 8,
             scores, /*adds=*/false);
    b.repeat(rows, [&](Value row) { advance(row, firstKey); });
    // The rest of the page may hold anything, so the product stops at the last key.
    Value written = b.min(b.sub(b.add(lastKey, 1), firstKey), format::pageSize);
    multiply(values, /*half=*/1, heads.paddedSize / format::panelRows, weights, written,
             layout.sliceDepth(), running, /*adds=*/true);
  }

  SmallVector<Value> maskPage(const SmallVector<Value> &page, Value position, Value firstKey) {
    CausalMask mask(b, op, firstKey, format::pageSize);
    auto applyMask = [&] {
      SmallVector<Value> masked;
      for (int64_t index = 0; index < pageVectors; ++index)
        masked.push_back(b.inLanes({}, page[index], [&](Value lane, ValueRange x) {
          return mask.apply(position, b.add(lane, index * laneCount), x[0]);
        }));
      return masked;
    };
    return b.branch(mask.hidesAny(position, [&] { return position; }), applyMask,
                    [&] { return page; });
  }

  /// Takes a row's scores into its softmax, and leaves their weights for the second product.
  void advance(Value row, Value firstKey) {
    auto larger = [&](Value x, Value y) { return b.select(b.greater(x, y), x, y); };
    SmallVector<Value> exponents;
    for (int64_t index = 0; index < pageVectors; ++index)
      exponents.push_back(
          b.inLanes({}, b.loadAt(floats, at(scores, row, index * vectorBytes)),
                    [&](Value, ValueRange x) { return scoreInBaseTwo(b, op, x[0]); }));
    exponents = maskPage(exponents, positionAt(row), firstKey);
    Value oldMax = b.loadAt(b.getF32Type(), at(running, row, heads.maximumOffset()));
    Value max = larger(
        b.maxOfLanes(std::accumulate(exponents.begin() + 1, exponents.end(), exponents[0], larger)),
        oldMax);
    b.storeAt(max, at(running, row, heads.maximumOffset()));

    Value rescale = b.create<math::Exp2Op>(b.splat(b.sub(oldMax, max)));
    Value sum = b.mul(b.loadAt(floats, at(running, row, heads.sumsOffset())), rescale);
    for (Value &exponent : exponents) {
      exponent = b.create<math::Exp2Op>(b.sub(exponent, b.splat(max)));
      sum = b.add(sum, exponent);
    }
    b.storeAt(sum, at(running, row, heads.sumsOffset()));
    product.storeInput(exponents, at(weights, row));
    for (int64_t index = 0; index < heads.vectors; ++index) {
      Value address = at(running, row, index * vectorBytes);
      b.storeAt(b.mul(b.loadAt(floats, address), rescale), address);
    }
  }

  void storeHead(Value row) {
    SmallVector<Value> query = item.queryAt(row);
    Value sum = b.sumOfLanes(b.loadAt(floats, at(totals, row, heads.sumsOffset())));
    if (!op.getSink().empty()) {
      Value max = b.loadAt(b.getF32Type(), at(totals, row, heads.maximumOffset()));
      Value sums =
          b.inLanes({}, {}, [&](Value, ValueRange) { return addSink(b, op, query[1], max, sum); });
      sum = b.create<vector::ExtractOp>(sums, 0);
    }
    Value inverse = b.div(b.f32(1), sum);
    b.repeat(heads.vectors, [&](Value index) {
      Value first = b.mul(index, laneCount);
      Value output = b.loadAt(floats, b.offset(at(totals, row), index, vectorBytes));
      b.inLanes(b.lanesLeft(heads.size, first), output, [&](Value lane, ValueRange x) {
        storeElement(b, op, {query[0], query[1], b.add(first, lane)}, b.mul(x[0], inverse));
        return Value();
      });
    });
  }

  TaskBuilder &b;
  llm::AttentionOp op;
  const WorkItem &item;
  Heads heads;
  int64_t rows;
  bool isBoundByMemory;
  format::PanelLayout layout;
  PanelProduct product;
  Type floats;
  Rows queries;
  Rows scores;
  Rows weights;
  /// The partial results of the present range, and of all ranges before it.
  Rows running;
  Rows totals;
  Value lastKey;
};

} // namespace

void launchAttention(llm::AttentionOp op, plan::TasksAttr schedule, Buffers &buffers,
                     EntryWriter &entry) {
  Heads heads(op);
  TaskBuilder b(op, buffers, "attention_" + Twine(heads.size));
  int64_t rows = schedule.getRows();
  int64_t seen = visibleKeyCount(op, buffers.contextLength());
  WorkList list(b, op,
                {.tileQueries = rows,
                 .rangePages = rangePages,
                 .leastRanges = 1,
                 .mostSplits = divideCeilSigned(seen + rows, rangePages * format::pageSize) + 1,
                 .workers = schedule.getSpan(),
                 .foldsRanges = true});
  Value partials = buffers.scratch(list.partialRows(), heads.partialBytes(), b.getI8Type());
  // One token's queries would leave most of a prompt's register tile empty.
  int64_t tokenRows = divideCeilSigned(heads.group, divideCeilSigned(heads.group, rows));
  list.forEachItem([&](const WorkItem &item) {
    auto forOneToken = [&] {
      TileAttention(b, op, item, tokenRows, /*isBoundByMemory=*/true).emit(list, partials);
    };
    if (tokenCapacity(op) == 1)
      return forOneToken();
    // A tile of several tokens has a prompt's other tiles to share its pages with.
    Value isTall = b.greater(item[ItemField::TokenCount], 1);
    b.whenElse(
        b.either(b.greater(item.queryCount, tokenRows), isTall),
        [&] {
          TileAttention(b, op, item, rows, /*isBoundByMemory=*/buffers.entry().verifies())
              .emit(list, partials);
        },
        forOneToken);
  });
  entry.launch(b.finishTasks(schedule.getSpan()));
}

} // namespace diecast
