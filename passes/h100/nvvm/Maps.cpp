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
        analysis(map.getBody().front(), variationsOfArguments(map, vector), vector),
        lanePairs(map.getBody().front(), variationsOfArguments(map, 2 * vector), 2 * vector) {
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
    if (!results.empty()) {
      unroll(results);
      return results;
    }
    // A thread with nothing to store skips the map. Lanes that wait for each other skip it
    // together.
    auto shuffles = [&](Operation *write) { return usesShuffles(write); };
    Value hasWork = llvm::any_of(writes, shuffles)
                        ? warpInBounds()
                        : b.both(std::exchange(isOwner, {}), rowInBounds(0));
    b.when(hasWork, [&] { unroll(results); });
    return results;
  }

private:
  /// The thread's row and column.
  struct Place {
    int64_t r;
    int64_t c;
  };

  /// The columns that a store may need together.
  int64_t runColumns() const { return std::max<int64_t>(vector, 4); }

  /// A batch's loads are in flight together. No load passes a store, so each batch is a round trip
  /// to L2, and a map with few loads takes at most three.
  int64_t batchColumns() {
    // A vector that only varies by column, such as a bias, serves all rows.
    auto loads = llvm::count_if(map.getBody().getOps<tile::LoadOp>(), [&](tile::LoadOp load) {
      return analysis.of(load).byColumn && analysis.of(load).byRow;
    });
    int64_t elements = !writes.empty() && loads > 2 ? 16 : loads > 1 ? 32 : loads > 0 ? 48 : 64;
    return std::max<int64_t>(elements / view.threadRows / runColumns(), 1) * runColumns();
  }

  SmallVector<Place> placesIn(int64_t first, int64_t columns) const {
    SmallVector<Place> places;
    for (int64_t r = 0; r < view.threadRows; ++r)
      for (int64_t c = first; c < std::min(first + columns, view.threadColumns); ++c)
        places.push_back({r, c});
    return places;
  }

  void unroll(SmallVector<ptx::Values> &results) {
    int64_t batch = batchColumns();
    auto yielded = map.getBody().front().back().getOperands();
    for (int64_t first = 0; first < view.threadColumns; first += runColumns()) {
      if (first % batch == 0) {
        for (auto load : map.getBody().getOps<tile::LoadOp>())
          for (Place at : placesIn(first, batch))
            if (isWidened(load))
              widenedWords(load, pairStart(at));
            else
              valueAt(load, at);
      }
      SmallVector<Place> run = placesIn(first, runColumns());
      for (Place at : run)
        for (auto [result, value] : llvm::zip(results, yielded))
          result[view.registerAt(at.r, at.c)] = maskedValue(value, at);
      for (Operation *write : writes)
        for (Place at : run)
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

  /// ptxas must know this to be the same in all lanes, or it prepares for shuffles that diverge.
  Value warpInBounds() {
    Value warpRow = b.div(ptx::uniformWarpIndex(b), view.layout.getWarpColumns());
    Value first = b.mul(warpRow, view.threadRows * view.layout.getLaneRows());
    return view.rows == 1 ? Value()
                          : below([&] { return first; }, view.lastRow(0), view.rows, map.getRows());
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
      if (isWidened(load)) {
        at = pairStart(at);
        for (auto [offset, element] : llvm::enumerate(tradeWidened(widenedWords(load, at))))
          record(value, element, static_cast<int64_t>(offset));
        return;
      }
      bool isVector = isVectorAccess(load);
      if (isVector)
        at = vectorStart(at);
      for (auto [offset, element] : llvm::enumerate(emit(load, at, isVector ? vector : 1)))
        record(value, element, static_cast<int64_t>(offset));
      return;
    }
    if (auto increment = value.getDefiningOp<tile::IncrementOp>()) {
      Value index = valueAt(increment.getIndex(), at);
      Value address = globalAddress(b, increment.getCounters(), index, b.i32(0));
      return record(value, ptx::atomicCount(b, address, writeCondition(increment, at)));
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

  /// Whether `index` is the map's column plus something that is the same along the row.
  bool followsColumn(Value index) {
    auto sum = index.getDefiningOp<arith::AddIOp>();
    if (!sum)
      return index == map.getBody().getArgument(1);
    return analysis.of(sum.getLhs()).byColumn
               ? !analysis.of(sum.getRhs()).byColumn && followsColumn(sum.getLhs())
               : followsColumn(sum.getRhs());
  }

  template <typename Access>
  bool isAlongRow(Access op) {
    return !analysis.of(op.getRow()).byColumn && followsColumn(op.getColumn());
  }

  /// Accesses along a row share one address register. LLVM does not find that by itself.
  template <typename Access>
  Value addressAt(Access op, Place at, Value shift = {}) {
    Place base{at.r, isAlongRow(op) ? 0 : at.c};
    Value row = valueAt(op.getRow(), base);
    Value column = valueAt(op.getColumn(), base);
    Value address = globalAddress(b, op.getBuffer(), row, shift ? b.add(column, shift) : column);
    if (base.c == at.c)
      return address;
    return ptx::elementAddress(b, address, getElementTypeOrSelf(op.getBuffer()),
                               b.i32(view.columnOffset(at.c)));
  }

  ptx::Values emit(tile::LoadOp load, Place at, int64_t count) {
    Variation variation = analysis.of(load);
    Value condition = valueAt(load.getCondition(), at);
    if (variation.byRow)
      condition = b.both(condition, rowInBounds(at.r));
    if (variation.byColumn)
      condition = b.both(condition, columnInBounds(at.c));
    bool isInEpilogue = b.kernel.allThreads() > b.kernel.workerThreads();
    // The heads of a tile look up the same RoPE frequencies, and then share their angles too.
    if (isInEpilogue && writes.empty() && !condition && tile::isConstant(load.getBuffer()) &&
        !variation.byRow && variation.byColumn && !isAlongRow(load))
      return ptx::loadInvariant(b, addressAt(load, at), load.getType(), count);
    // ptxas would move a read-only load out of its batch to where it is used.
    bool isInBatch = isInEpilogue && !writes.empty();
    return ptx::loadGlobal(b, addressAt(load, at), load.getType(), count, condition,
                           isInBatch ? ptx::Caching::Coherent : cachingOf(load));
  }

  /// In an accumulator's layout a lane has only two neighbouring columns, so neighbouring lanes
  /// trade words to make their accesses twice as wide.
  template <typename Access>
  bool pairsLanes(Access op) {
    return vector == 2 && view.layout.getColumns() == 8 && view.columns % 16 == 0 &&
           (!map.getColumns() || lanePairs.of(map.getColumns()).divisor >= 4) &&
           lanePairs.isVectorAccess(op.getBuffer(), op.getRow(), op.getColumn(), op.getCondition());
  }

  Value isOddLane() { return b.equal(b.rem(view.laneColumn, 2), 1); }

  /// Of two repeats of the layout, in a vector that serves all rows.
  Place pairStart(Place at) const { return {0, at.c - at.c % (2 * vector)}; }

  /// The gain of a folded norm. All lanes run a map that has results, and so can trade.
  bool isWidened(tile::LoadOp load) {
    return !writes.empty() && map.getNumResults() > 0 && load.getType().isF32() &&
           !load.getCondition() && !analysis.of(load).byRow && isAlongRow(load) && pairsLanes(load);
  }

  /// The even lane loads both lanes' elements of the first repeat, and the odd one of the second.
  ptx::Values widenedWords(tile::LoadOp load, Place first) {
    auto [entry, isNew] = widened.try_emplace({load, first.c});
    if (!isNew)
      return entry->second;
    Value isOdd = isOddLane();
    Value shift = b.select(isOdd, b.i32(view.columnOffset(vector) - vector), b.i32(0));
    auto orTrue = [&](Value condition) { return condition ? condition : b.i1(true); };
    Value ofOdd = columnInBounds(first.c + vector);
    Value condition = ofOdd ? b.select(isOdd, ofOdd, orTrue(columnInBounds(first.c))) : Value();
    return entry->second = ptx::loadGlobal(b, addressAt(load, first, shift), load.getType(),
                                           2 * vector, condition, ptx::Caching::Coherent);
  }

  /// The lane's own elements of both repeats.
  ptx::Values tradeWidened(ptx::Values words) {
    Value isOdd = isOddLane();
    for (int64_t low = 0, high = vector; low < vector; ++low, ++high) {
      Value traded = ptx::shuffleXor(b, b.select(isOdd, words[low], words[high]), 1);
      words[low] = b.select(isOdd, traded, words[low]);
      words[high] = b.select(isOdd, words[high], traded);
    }
    return words;
  }

  template <typename Write>
  Value writeCondition(Write op, Place at) {
    Value inside = b.both(isOwner, inBounds(at));
    return b.both(inside, valueAt(op.getCondition(), at));
  }

  bool usesShuffles(Operation *write) {
    auto store = dyn_cast<tile::StoreOp>(write);
    return store ? isWidened(store) : isPooled(cast<tile::AtomicMaxOp>(write));
  }

  /// A row's four lanes hold only half a sector of 16-bit elements, and two repeats fill one.
  bool isWidened(tile::StoreOp store) {
    return store.getValue().getType().getIntOrFloatBitWidth() == 16 && pairsLanes(store);
  }

  /// The even lane stores both lanes' elements of the first repeat, and the odd one of the second.
  void emitWidened(tile::StoreOp store, Place first) {
    Place second{first.r, first.c + vector};
    auto wordAt = [&](Place at) {
      return ptx::packWords(
          b, {valueAt(store.getValue(), at), valueAt(store.getValue(), {at.r, at.c + 1})})[0];
    };
    Value isOdd = isOddLane();
    auto pick = [&](Value odd, Value even) { return b.select(isOdd, odd, even); };
    Value firstWord = wordAt(first);
    Value secondWord = wordAt(second);
    Value traded = ptx::shuffleXor(b, pick(firstWord, secondWord), 1);
    auto conditionAt = [&](Place at) {
      Value condition = writeCondition(store, at);
      return condition ? condition : b.i1(true);
    };
    Value condition = pick(conditionAt(second), conditionAt(first));
    Value address;
    if (isAlongRow(store)) {
      address = addressAt(store, first, pick(b.i32(view.columnOffset(vector) - vector), b.i32(0)));
    } else {
      Value ofOdd = addressAt(store, second, b.i32(-vector));
      address = pick(ofOdd, addressAt(store, first));
    }
    ptx::storeGlobal(b, address, {pick(traded, firstWord), pick(secondWord, traded)}, condition);
  }

  void emit(tile::StoreOp store, Place at) {
    if (isWidened(store)) {
      if (at.c % (2 * vector) == 0)
        emitWidened(store, at);
      return;
    }
    int64_t count = isVectorAccess(store) ? vector : 1;
    if (at.c % count != 0)
      return;
    ptx::Values elements;
    for (int64_t offset = 0; offset < count; ++offset)
      elements.push_back(valueAt(store.getValue(), {at.r, at.c + offset}));
    Value condition = writeCondition(store, at);
    ptx::storeGlobal(b, addressAt(store, at), elements, condition);
  }

  /// Whether all columns of a row enter the same maximum, so that its lanes need only one atomic.
  bool isPooled(tile::AtomicMaxOp atomic) {
    return view.columns > 1 && !analysis.of(atomic.getRow()).byColumn &&
           !analysis.of(atomic.getColumn()).byColumn;
  }

  void emit(tile::AtomicMaxOp atomic, Place at) {
    Value condition = writeCondition(atomic, at);
    Value value = valueAt(atomic.getValue(), at);
    if (!isPooled(atomic))
      return ptx::atomicMax(b, addressAt(atomic, at), value, condition);
    // No maximum changes by a 0.
    value = b.select(condition, value, 0);
    Value &most = pooled[{atomic, at.r}];
    most = most ? b.create<arith::MaxUIOp>(most, value) : value;
    if (at.c + 1 < view.threadColumns)
      return;
    for (int64_t mask = 1; mask < view.layout.getLaneColumns(); mask *= 2)
      most = b.create<arith::MaxUIOp>(most, ptx::shuffleXor(b, most, mask));
    Value leads = b.equal(view.laneColumn, 0);
    ptx::atomicMax(b, addressAt(atomic, at), most, b.both(leads, b.negate(b.equal(most, 0))));
  }

  ThreadBuilder &b;
  tile::MapOp map;
  ArrayRef<ValueRange> inputs;
  ThreadView view;
  int64_t vector;
  VariationAnalysis analysis;
  /// As if the vectors of two neighbouring lanes were one.
  VariationAnalysis lanePairs;
  SmallVector<Operation *> writes;
  Value isOwner;
  DenseMap<int64_t, Value> rowConditions;
  DenseMap<int64_t, Value> columnConditions;
  /// The maximum so far, for each pooled atomic and row.
  DenseMap<std::pair<Operation *, int64_t>, Value> pooled;
  /// What a lane has loaded for itself and its neighbour, by load and first column.
  DenseMap<std::pair<Operation *, int64_t>, ptx::Values> widened;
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
