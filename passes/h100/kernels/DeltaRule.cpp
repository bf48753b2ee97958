// The gated delta rule on the tensor cores, in its chunked form. A chunk is a page, whose 64 tokens
// are the rows of one wgmma.
//
// A page keeps the state S as it was before its first token, and each token's key, value, decay and
// strength. With G for the sums of the decays, D_ij = exp(G_i - G_j), and B for the strengths,
//
//   A = B (K K' * D), below the diagonal
//   U = (I + A)^-1 B (V - exp(G) K S)              the tokens' corrections
//   results = exp(G) Q S + (Q K' * D) U            with the diagonal
//   next S = exp(G_63) S + (K * exp(G_63 - G))' U
//
// A step computes its pages from their first token on, whichever of the tokens are new. So decoding
// reads S and never writes it, a rejected draft leaves nothing to undo, and no cut changes a bit.
#include "passes/h100/kernels/Kernels.h"
#include "passes/h100/kernels/RowProgram.h"
#include "passes/kernel/Elements.h"
#include "passes/kernel/WorkItems.h"
#include "passes/support/Tensors.h"
#include "runtime/format/DeviceState.h"

using namespace mlir;

namespace diecast {
namespace {

/// In whole swizzle spans, of which the rest is zeros.
int64_t spanWidth(int64_t size) {
  return static_cast<int64_t>(llvm::alignTo(size, tile::swizzleColumns));
}

struct ChunkBuffers {
  ChunkBuffers(KernelBuilder &b, llm::DeltaRuleOp op, Type element, int64_t blocks) {
    int64_t heads = op.getHeadCount();
    int64_t keyWidth = spanWidth(op.getKeyWidth());
    int64_t valueWidth = spanWidth(op.getValueWidth());
    Buffers &all = b.buffers;
    states = all.recurrentCache(op, "state", heads * keyWidth, valueWidth, b.getF32Type());
    keys = all.recurrentCache(op, "keys", heads * format::pageSize, keyWidth, element);
    values = all.recurrentCache(op, "values", heads * format::pageSize, valueWidth, element);
    gates = all.recurrentCache(op, "gates", heads, 2 * format::pageSize, b.getF32Type());
    queries = all.scratch(blocks * format::pageSize, keyWidth, element);
    sums = all.scratch(blocks, format::pageSize, b.getF32Type());
  }

  Value states;
  Value keys;
  Value values;
  /// A row has the decays of a page, and then its strengths.
  Value gates;
  /// These two belong to a block, and are of the page that it is at. `sums` is G.
  Value queries;
  Value sums;
};

/// Builds the work on one head's part of one page.
class ChunkEmitter {
public:
  /// The step's tokens are those from `start` up to `stop`, and there may be none.
  ChunkEmitter(KernelBuilder &b, llm::DeltaRuleOp op, const ChunkBuffers &memory,
               const WorkItem &item, Value index, Value end)
      : b(b), op(op), memory(memory), item(item), index(index),
        element(getElementTypeOrSelf(memory.keys)), keyWidth(spanWidth(op.getKeyWidth())),
        valueWidth(spanWidth(op.getValueWidth())),
        layout(tile::LayoutAttr::getAccumulator(op.getContext(), chunk)),
        wide(tile::LayoutAttr::get(op.getContext(), 8, 4, 8, layout.getWarps(), 1)),
        part(partOf(index)), base(b.mul(index, chunk)), start(b.max(b.sub(item.position, base), 0)),
        stop(b.min(b.sub(end, base), chunk)), goesOn(b.greater(b.sub(end, base), chunk)) {}

  void emit() {
    b.create<tile::SyncOp>();
    appendTokens();
    b.create<tile::SyncOp>();
    sumDecays();
    Value keys = shareRows(chunk, keyWidth, stop, [&](Element at) {
      return b.load(memory.keys, rowOf(at.row), at.column);
    });
    Value state = shareRows(keyWidth, valueWidth, {}, [&](Element at) {
      return b.convert(stateAt(at.row, at.column), element);
    });
    Value corrections = correct(keys, state);
    b.when(b.less(start, stop), [&] { storeResults(keys, state, corrections); });
    b.when(goesOn, [&] { storeNextState(corrections); });
  }

private:
  using Element = KernelBuilder::Element;
  static constexpr int64_t chunk = format::pageSize;

  RankedTensorType tileOf(int64_t columns) { return b.tileType(chunk, columns, layout); }
  Value partOf(Value page) { return b.linear(item.page(op, page), op.getHeadCount(), item.kvHead); }
  Value rowOf(Value place) { return b.linear(part, chunk, place); }
  Value queryRowOf(Value place) { return b.linear(b.blockIndex(0), chunk, place); }
  Value tokenAt(Value place) {
    return b.add(item.firstToken, b.sub(b.add(base, place), item.position));
  }

  Value stateAt(Value row, Value column) {
    return b.load(memory.states, b.linear(part, keyWidth, row), column, b.greater(index, 0));
  }
  Value strengthAt(Value place) { return b.load(memory.gates, part, b.add(place, chunk)); }
  Value sumAt(Value place) { return b.load(memory.sums, b.blockIndex(0), place); }
  Value exp(Value x) { return b.create<math::ExpOp>(x); }
  /// The decay from the column's token to the row's.
  Value decayBetween(Element at) { return exp(b.sub(sumAt(at.row), sumAt(at.column))); }

  Value shareRows(int64_t rows, int64_t columns, Value live, function_ref<Value(Element)> body) {
    return b.share(b.map({b.tileType(rows, columns, wide), live}, {}, body));
  }

  Value narrow(Value tile, Type type) {
    return b.map(tile.getType(), tile, [&](Element at) { return b.convert(at.inputs[0], type); });
  }

  /// ptxas starts the loads of all of a thread's elements at once, and those of a long convolution
  /// would spill. A warp then takes one token at a time, and not four.
  tile::LayoutAttr appendLayout() {
    constexpr int64_t mostLoads = 10;
    int64_t loads = 0;
    op.getValue().walk([&](Operation *inner) {
      loads += llvm::any_of(inner->getOperandTypes(), llvm::IsaPred<TensorType>);
    });
    return loads <= mostLoads
               ? wide
               : tile::LayoutAttr::get(op.getContext(), 2, 1, tile::warpSize, layout.getWarps(), 1);
  }

  void appendTokens() {
    tile::LayoutAttr rowLayout = appendLayout();
    Value keyHead = keyHeadOf(b, op, item.kvHead);
    b.repeat(b.ceilDiv(b.max(b.sub(stop, start), 0), rowLayout.getRows()), [&](Value round) {
      Value first = b.linear(round, rowLayout.getRows(), start);
      Value live = b.sub(stop, first);
      auto append = [&](Region &region, Value head, int64_t size, Value buffer, Value firstRow) {
        RankedTensorType type = b.tileType(rowLayout.getRows(), spanWidth(size), rowLayout);
        KernelBuilder::Domain domain(type, live, b.i32(size));
        RowProgram rows(b, region, domain,
                        [&](Value row) { return SmallVector{tokenAt(b.add(first, row)), head}; });
        Value padded =
            b.map(domain, rows.inputs(), [&](Element at) { return rows.element(at, at.column); });
        b.forEach({type, live}, padded, [&](Element at) {
          b.store(at.inputs[0], buffer, b.add(firstRow, at.row), at.column);
        });
      };
      append(op.getQuery(), keyHead, op.getKeyWidth(), memory.queries, queryRowOf(first));
      append(op.getKey(), keyHead, op.getKeyWidth(), memory.keys, rowOf(first));
      append(op.getValue(), item.kvHead, op.getValueWidth(), memory.values, rowOf(first));
      b.forEach({b.tileType(rowLayout.getRows(), 1, rowLayout), live}, {}, [&](Element at) {
        Value place = b.add(first, at.row);
        b.store(b.read(op.getDecays(), tokenAt(place), item.kvHead), memory.gates, part, place);
        b.store(b.read(op.getStrengths(), tokenAt(place), item.kvHead), memory.gates, part,
                b.add(place, chunk));
      });
    });
  }

  /// The barrier of the next `tile.share` makes the sums visible.
  void sumDecays() {
    Value terms = b.map({tileOf(chunk), {}, stop}, {}, [&](Element at) {
      return b.select(b.greater(at.column, at.row), b.f32(0),
                      b.load(memory.gates, part, at.column));
    });
    b.forEach(tileOf(1), b.reduce(tile::ReduceKind::Sum, terms),
              [&](Element at) { b.store(at.inputs[0], memory.sums, b.blockIndex(0), at.row); });
  }

  /// The inverse of I + `lower`, block by block. If T inverts the diagonal blocks of one size, and
  /// C is what joins them in pairs, then T - T C T inverts those of twice the size. No term grows,
  /// as powers of `lower` would, and so f16 has the range for them.
  Value invert(Value lower) {
    Type half = b.getF16Type();
    auto joins = [&](Element at, Value level) {
      return b.equal(b.shiftRight(b.flipBits(at.row, at.column), level), 1);
    };
    Value inPairs = b.map(tileOf(chunk), lower, [&](Element at) {
      Value below = b.select(joins(at, b.i32(0)), b.create<arith::NegFOp>(at.inputs[0]), 0);
      return b.select(b.equal(at.row, at.column), b.f32(1), below);
    });
    auto doubleBlocks = [&](Value round, ValueRange inverse) -> KernelBuilder::Values {
      Value shared = b.share(narrow(inverse[0], half));
      Value joining = b.map(tileOf(chunk), lower, [&](Element at) {
        return b.convert(
            b.select(joins(at, b.add(round, 1)), b.create<arith::NegFOp>(at.inputs[0]), 0), half);
      });
      Value right = b.multiply(tileOf(chunk), joining, shared, {}, /*transposed=*/true);
      return {b.multiply(tileOf(chunk), shared, b.share(narrow(right, half)), inverse[0],
                         /*transposed=*/true)};
    };
    return b.loop(llvm::Log2_64(chunk) - 1, inPairs, doubleBlocks)[0];
  }

  /// U, in shared memory.
  Value correct(Value keys, Value state) {
    Value lower =
        b.map({tileOf(chunk), stop}, b.multiply(tileOf(chunk), keys, keys, {}), [&](Element at) {
          Value term = b.mul(b.mul(at.inputs[0], decayBetween(at)), strengthAt(at.row));
          return b.select(b.less(at.column, at.row), term, 0);
        });
    Value inverse = narrow(invert(lower), element);
    Value recalled = b.multiply(tileOf(valueWidth), keys, state, {}, /*transposed=*/true);
    Value errors = b.map({tileOf(valueWidth), stop}, recalled, [&](Element at) {
      Value value = b.convert(b.load(memory.values, rowOf(at.row), at.column), b.getF32Type());
      Value error = b.sub(value, b.mul(at.inputs[0], exp(sumAt(at.row))));
      return b.convert(b.mul(error, strengthAt(at.row)), element);
    });
    return b.share(
        narrow(b.multiply(tileOf(valueWidth), inverse, b.share(errors), {}, /*transposed=*/true),
               element));
  }

  void storeResults(Value keys, Value state, Value corrections) {
    auto isNew = [&](Element at) { return b.negate(b.less(at.row, start)); };
    Value queries = shareRows(chunk, keyWidth, stop, [&](Element at) {
      return b.load(memory.queries, queryRowOf(at.row), at.column, isNew(at));
    });
    Value weights =
        b.map(tileOf(chunk), b.multiply(tileOf(chunk), queries, keys, {}), [&](Element at) {
          Value weight = b.mul(at.inputs[0], decayBetween(at));
          return b.convert(b.select(b.greater(at.column, at.row), b.f32(0), weight), element);
        });
    Value recalled = b.multiply(tileOf(valueWidth), queries, state, {}, /*transposed=*/true);
    recalled = b.map(tileOf(valueWidth), recalled,
                     [&](Element at) { return b.mul(at.inputs[0], exp(sumAt(at.row))); });
    Value results =
        b.multiply(tileOf(valueWidth), weights, corrections, recalled, /*transposed=*/true);
    int64_t size = op.getValueWidth();
    b.forEach({tileOf(valueWidth), stop, b.i32(size)}, results, [&](Element at) {
      b.store(at.inputs[0], b.buffers.of(op), tokenAt(at.row),
              b.linear(item.kvHead, size, at.column), isNew(at));
    });
  }

  void storeNextState(Value corrections) {
    Value next = partOf(b.add(index, 1));
    Value total = sumAt(b.i32(chunk - 1));
    b.repeat(keyWidth / chunk, [&](Value round) {
      auto rowOfState = [&](Element at) { return b.linear(round, chunk, at.row); };
      Value weighted = b.map(tileOf(chunk), {}, [&](Element at) {
        Value key =
            b.convert(b.load(memory.keys, rowOf(at.column), rowOfState(at)), b.getF32Type());
        return b.convert(b.mul(key, exp(b.sub(total, sumAt(at.column)))), element);
      });
      Value kept = b.map(tileOf(valueWidth), {}, [&](Element at) {
        return b.mul(stateAt(rowOfState(at), at.column), exp(total));
      });
      Value state =
          b.multiply(tileOf(valueWidth), weighted, corrections, kept, /*transposed=*/true);
      b.forEach(tileOf(valueWidth), state, [&](Element at) {
        b.store(at.inputs[0], memory.states, b.linear(next, keyWidth, rowOfState(at)), at.column);
      });
    });
  }

  KernelBuilder &b;
  llm::DeltaRuleOp op;
  const ChunkBuffers &memory;
  const WorkItem &item;
  /// Of the page, in its sequence.
  Value index;
  Type element;
  int64_t keyWidth;
  int64_t valueWidth;
  tile::LayoutAttr layout;
  /// For loads of 16 bytes.
  tile::LayoutAttr wide;
  /// Counts the heads of all pages in the pool.
  Value part;
  Value base;
  Value start;
  Value stop;
  /// Whether the step has a token in the next page.
  Value goesOn;
};

} // namespace

KernelCall emitDeltaRule(llm::DeltaRuleOp op, int64_t smCount, Buffers &buffers) {
  KernelBuilder b(op, buffers, "delta_" + Twine(op.getKeyWidth()) + "x" + Twine(op.getValueWidth()),
                  tile::warpgroupWarps);
  b.markCrowded();
  // An SM has the shared memory for two blocks.
  int64_t blocks = std::min(2 * smCount, op.getHeadCount() * buffers.entry().getSequences());
  ChunkBuffers memory(b, op, cacheTypeOf(op->getParentOp()), blocks);
  b.prefetchVectors(op);
  WorkList(b, op, blocks).forEachSequence([&](const WorkItem &item) {
    Value end = b.add(item.position, item[ItemField::TokenCount]);
    // The first token of a page needs the state that the page before it leaves.
    Value first = b.div(b.max(b.sub(item.position, 1), 0), format::pageSize);
    b.repeat(b.sub(b.ceilDiv(end, format::pageSize), first), [&](Value round) {
      ChunkEmitter(b, op, memory, item, b.add(first, round), end).emit();
    });
  });
  return b.finish(blocks);
}

} // namespace diecast
