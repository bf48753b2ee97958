// Unrolls a tile.map over the elements that one thread holds. Each value is computed once for the
// elements it is the same for, and neighbouring accesses become vectors.

#include "passes/h100/nvvm/Lowering.h"
#include "passes/kernel/Variation.h"

using namespace mlir;

namespace diecast {
namespace {

using InVector = Variation::InVector;

ptx::Caching cachingOf(tile::LoadOp load) {
  if (!tile::isConstant(load.getBuffer()))
    return ptx::Caching::Coherent;
  if (load.getEvictFirst())
    return ptx::Caching::ReadOnceEvictFirst;
  return load.getOnce() ? ptx::Caching::ReadOnce : ptx::Caching::ReadOnly;
}

SmallVector<Variation> variationsOfArguments(tile::MapOp map, int64_t vector) {
  SmallVector<Variation> variations{
      {.byRow = true}, {.byColumn = true, .inVector = InVector::Consecutive, .divisor = vector}};
  for (Type type : map.getInputs().getTypes()) {
    tile::Geometry input(type);
    variations.push_back({.byRow = input.rows > 1,
                          .byColumn = input.columns > 1,
                          .inVector = input.columns > 1 ? InVector::Arbitrary : InVector::Same});
  }
  return variations;
}

ThreadView viewFor(ThreadBuilder &b, tile::MapOp map) {
  auto isUnused = [](BlockArgument index) { return index.use_empty(); };
  if (llvm::all_of(map.getBody().getArguments().take_front(2), isUnused))
    return {b, map.getDomain()};
  return {b, map.getDomain(), threadIndexInPlace(b, map)};
}

class MapUnroller {
public:
  MapUnroller(ThreadBuilder &b, tile::MapOp map, ArrayRef<ValueRange> inputs)
      : b(b), map(map), inputs(inputs), view(viewFor(b, map)),
        vector(view.columns == 1 ? 1 : view.layout.getVector()),
        analysis(map.getBody().front(), variationsOfArguments(map, vector), vector) {
    for (Operation &op : map.getBody().front())
      if (isa<tile::StoreOp, tile::AtomicMaxOp>(op))
        writes.push_back(&op);
  }

  SmallVector<ptx::Values> run() {
    SmallVector<ptx::Values> results(map.getNumResults(), ptx::Values(view.registerCount()));
    if (!writes.empty() && view.rows == 1)
      isOwner = b.equal(view.firstRow, 0);
    if (!writes.empty() && view.columns == 1)
      isOwner = b.both(isOwner, b.equal(view.firstColumn, 0));
    // Lanes that pool their atomics must all take part.
    if (!results.empty() || llvm::any_of(map.getBody().getOps<tile::AtomicMaxOp>(),
                                         [&](tile::AtomicMaxOp op) { return isPooled(op); })) {
      unroll(results);
      return results;
    }
    // A thread with nothing to store skips the map.
    Value hasWork = b.both(std::exchange(isOwner, {}), rowInBounds(0));
    b.when(hasWork, [&] { unroll(results); });
    return results;
  }

private:
  /// The thread's row and column.
  struct Place {
    int64_t r;
    int64_t c;
  };

  /// Stores come after a batch of elements, so that the batch's loads are in flight together while
  /// few enough of its values are live.
  void unroll(SmallVector<ptx::Values> &results) {
    auto loads = llvm::count_if(map.getBody().getOps<tile::LoadOp>(),
                                [&](tile::LoadOp load) { return analysis.of(load).byColumn; });
    int64_t batchElements = !writes.empty() && loads > 2 ? 16 : 32;
    int64_t batch = std::max<int64_t>(batchElements / view.threadRows / vector, 1) * vector;
    // Where each column has addresses of its own, those take more registers than the values.
    if (llvm::any_of(map.getBody().getOps<tile::StoreOp>(),
                     [&](tile::StoreOp store) { return analysis.of(store.getRow()).byColumn; }))
      batch = std::min(batch, 2 * vector);
    auto yielded = map.getBody().front().back().getOperands();
    for (int64_t first = 0; first < view.threadColumns; first += batch) {
      SmallVector<Place> places;
      for (int64_t r = 0; r < view.threadRows; ++r)
        for (int64_t c = first; c < std::min(first + batch, view.threadColumns); ++c)
          places.push_back({r, c});
      for (Place at : places) {
        for (auto [result, value] : llvm::zip(results, yielded))
          result[view.registerAt(at.r, at.c)] = maskedValue(value, at);
        for (Operation *write : writes)
          valueAt(write->getOperand(0), at);
      }
      for (Operation *write : writes)
        for (Place at : places)
          llvm::TypeSwitch<Operation *>(write).Case<tile::StoreOp, tile::AtomicMaxOp>(
              [&](auto op) { emit(op, at); });
    }
  }

  /// Null if the coordinate, which is at most `last`, is known to be within the size and bound.
  Value below(function_ref<Value()> coordinate, int64_t last, int64_t size, Value bound) {
    std::optional<int64_t> limit = bound ? getConstantIntValue(bound) : size;
    Value condition = last < size ? Value() : b.less(coordinate(), size);
    if (!bound || (limit && last < *limit))
      return condition;
    return b.both(condition, b.less(coordinate(), b.lowered(bound)));
  }

  Value rowInBounds(int64_t r) {
    auto [entry, isNew] = rowConditions.try_emplace(r);
    if (isNew)
      entry->second =
          below([&] { return view.row(b, r); }, view.lastRow(r), view.rows, map.getRows());
    return entry->second;
  }

  Value columnInBounds(int64_t c) {
    auto [entry, isNew] = columnConditions.try_emplace(c);
    if (isNew)
      entry->second = below([&] { return view.column(b, c); }, view.lastColumn(c), view.columns,
                            map.getColumns());
    return entry->second;
  }

  /// Whether each vector is wholly within bounds or wholly outside.
  bool hasWholeVectors() {
    return view.columns % vector == 0 &&
           (!map.getColumns() || analysis.of(map.getColumns()).divisor >= vector);
  }

  Place vectorStart(Place at) const { return {at.r, at.c - at.c % vector}; }

  Value inBounds(Place at) {
    Value row = rowInBounds(at.r);
    return b.both(row, columnInBounds(hasWholeVectors() ? vectorStart(at).c : at.c));
  }

  Value maskedValue(Value value, Place at) {
    Value element = valueAt(value, at);
    Variation variation = analysis.of(value);
    bool isZeroAlready = value.getDefiningOp<tile::LoadOp>() && variation.byRow &&
                         variation.byColumn && hasWholeVectors();
    return isZeroAlready ? element : b.select(inBounds(at), element, 0);
  }

  Value valueAt(Value value, Place at) {
    if (!value || value.getParentRegion() != &map.getBody())
      return b.lowered(value);
    Variation variation = analysis.of(value);
    if (variation.inVector == InVector::Same)
      at = vectorStart(at);
    at = {variation.byRow ? at.r : 0, variation.byColumn ? at.c : 0};
    if (!computed.contains({value, at.r, at.c}))
      compute(value, at);
    return computed.at({value, at.r, at.c});
  }

  void compute(Value value, Place at) {
    auto record = [&](Value original, Value copy, int64_t offset = 0) {
      computed[{original, at.r, at.c + offset}] = copy;
    };
    if (auto argument = dyn_cast<BlockArgument>(value))
      return record(value, argumentAt(argument.getArgNumber(), at));
    if (auto load = value.getDefiningOp<tile::LoadOp>()) {
      bool isVector = isVectorAccess(load);
      if (isVector)
        at = vectorStart(at);
      for (auto [offset, element] : llvm::enumerate(emit(load, at, isVector ? vector : 1)))
        record(value, element, static_cast<int64_t>(offset));
      return;
    }
    Operation *op = value.getDefiningOp();
    IRMapping operands;
    for (Value operand : op->getOperands())
      operands.map(operand, valueAt(operand, at));
    for (auto [original, copy] : llvm::zip(op->getResults(), b.clone(*op, operands)->getResults()))
      record(original, copy);
  }

  Value argumentAt(unsigned number, Place at) {
    if (number < 2)
      return number == 0 ? view.row(b, at.r) : view.column(b, at.c);
    tile::Geometry input(map.getInputs()[number - 2].getType());
    return inputs[number - 2][input.registerAt(at.r, at.c)];
  }

  template <typename Access>
  bool isVectorAccess(Access op) {
    return analysis.isVectorAccess(op.getBuffer(), op.getRow(), op.getColumn(), op.getCondition());
  }

  template <typename Access>
  Value addressAt(Access op, Place at) {
    Value row = valueAt(op.getRow(), at);
    return globalAddress(b, op.getBuffer(), row, valueAt(op.getColumn(), at));
  }

  ptx::Values emit(tile::LoadOp load, Place at, int64_t count) {
    Variation variation = analysis.of(load);
    Value condition = valueAt(load.getCondition(), at);
    if (variation.byRow)
      condition = b.both(condition, rowInBounds(at.r));
    if (variation.byColumn)
      condition = b.both(condition, columnInBounds(at.c));
    return ptx::loadGlobal(b, addressAt(load, at), load.getType(), count, condition,
                           cachingOf(load));
  }

  template <typename Write>
  Value writeCondition(Write op, Place at) {
    Value inside = b.both(isOwner, inBounds(at));
    return b.both(inside, valueAt(op.getCondition(), at));
  }

  void emit(tile::StoreOp store, Place at) {
    int64_t count = isVectorAccess(store) ? vector : 1;
    if (at.c % count != 0)
      return;
    ptx::Values elements;
    for (int64_t offset = 0; offset < count; ++offset)
      elements.push_back(valueAt(store.getValue(), {at.r, at.c + offset}));
    Value condition = writeCondition(store, at);
    ptx::storeGlobal(b, addressAt(store, at), elements, condition);
  }

  /// Whether all rows of the tile enter the same maximum, so that a warp needs only one atomic.
  bool isPooled(tile::AtomicMaxOp atomic) {
    return view.rows > 1 && view.columns > 1 && !analysis.of(atomic.getRow()).byRow &&
           !analysis.of(atomic.getColumn()).byRow;
  }

  void emit(tile::AtomicMaxOp atomic, Place at) {
    if (!isPooled(atomic)) {
      Value condition = writeCondition(atomic, at);
      return ptx::atomicMax(b, addressAt(atomic, at), valueAt(atomic.getValue(), at), condition);
    }
    if (at.r != 0)
      return;
    // No maximum changes by a 0.
    Value most = b.constant(b.getI64Type(), 0);
    for (int64_t r = 0; r < view.threadRows; ++r) {
      Value value = valueAt(atomic.getValue(), {r, at.c});
      most = b.create<arith::MaxUIOp>(most, b.select(writeCondition(atomic, {r, at.c}), value, 0));
    }
    for (int64_t mask = view.layout.getLaneColumns(); mask < tile::warpSize; mask *= 2)
      most = b.create<arith::MaxUIOp>(most, ptx::shuffleXor(b, most, mask));
    Value leads = b.equal(b.rem(view.firstRow, view.layout.getLaneRows()), 0);
    ptx::atomicMax(b, addressAt(atomic, at), most, b.both(leads, b.negate(b.equal(most, 0))));
  }

  ThreadBuilder &b;
  tile::MapOp map;
  ArrayRef<ValueRange> inputs;
  ThreadView view;
  int64_t vector;
  VariationAnalysis analysis;
  SmallVector<Operation *> writes;
  Value isOwner;
  DenseMap<int64_t, Value> rowConditions;
  DenseMap<int64_t, Value> columnConditions;
  DenseMap<std::tuple<Value, int64_t, int64_t>, Value> computed;
};

} // namespace

Value globalAddress(ThreadBuilder &b, Value buffer, Value row, Value column) {
  auto type = cast<MemRefType>(buffer.getType());
  Value wideRow = b.createOrFold<arith::ExtSIOp>(b.getI64Type(), row);
  Value start = ptx::elementAddress(b, b.lowered(buffer), type.getElementType(),
                                    b.mul(wideRow, type.getDimSize(1)));
  return ptx::elementAddress(b, start, type.getElementType(), column);
}

void addMapLowerings(Lowerings &lowerings) {
  lowerings.add<tile::MapOp>([](auto &b, auto op, auto operands) {
    return MapUnroller(b, op, operands.getInputs()).run();
  });
  lowerings.add<tile::LoadOp>([](auto &b, auto op, auto) {
    Value address =
        globalAddress(b, op.getBuffer(), b.lowered(op.getRow()), b.lowered(op.getColumn()));
    return ptx::loadGlobal(b, address, op.getType(), 1, b.lowered(op.getCondition()),
                           cachingOf(op));
  });
}

} // namespace diecast
