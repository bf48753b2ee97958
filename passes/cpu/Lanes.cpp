// Rewrites scalar code as vector code. What is the same in all lanes stays scalar, neighbouring
// accesses become one vector, and all others gather or scatter.

#include "passes/cpu/TaskBuilder.h"
#include "passes/kernel/Variation.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace diecast {
namespace {

class Vectorizer {
public:
  /// `block` takes the lane, then an element of each input.
  Vectorizer(TaskBuilder &b, Block &block, Value bound, ValueRange inputs)
      : b(b), block(block), analysis(block, variationsOf(inputs), laneCount) {
    scalars.map(block.getArgument(0), b.i32(0));
    vectors.map(block.getArguments().drop_front(), inputs);
    if (bound)
      inBounds = b.less(b.laneIndices(), b.splat(bound));
  }

  SmallVector<Value> run(ValueRange results) {
    SmallVector<Operation *> writes;
    for (Operation &op : block)
      if (isa<tile::StoreOp, tile::AtomicMaxOp>(op))
        writes.push_back(&op);
    for (Operation *write : writes)
      for (Value operand : write->getOperands())
        if (!isa<MemRefType>(operand.getType()))
          isArbitrary(operand) ? vector(operand) : first(operand);
    auto lanes = llvm::map_to_vector(
        results, [&](Value result) { return b.select(inBounds, vector(result), 0); });
    for (Operation *write : writes)
      llvm::TypeSwitch<Operation *>(write).Case<tile::StoreOp, tile::AtomicMaxOp>(
          [&](auto op) { emit(op); });
    return lanes;
  }

private:
  using InVector = Variation::InVector;

  static SmallVector<Variation> variationsOf(ValueRange inputs) {
    SmallVector<Variation> variations{{.inVector = InVector::Consecutive, .divisor = laneCount}};
    variations.append(inputs.size(), {.inVector = InVector::Arbitrary});
    return variations;
  }

  bool isSame(Value value) { return !value || analysis.of(value).inVector == InVector::Same; }
  bool isArbitrary(Value value) { return analysis.of(value).inVector == InVector::Arbitrary; }

  /// The value in lane 0, of one that is not arbitrary.
  Value first(Value value) {
    if (!value || value.getParentBlock() != &block)
      return value;
    if (!scalars.contains(value)) {
      if (auto load = value.getDefiningOp<tile::LoadOp>())
        scalars.map(value, loadWhole(load, b.heldAs(load.getType())));
      else
        copy(value.getDefiningOp(), scalars, [&](Value operand) { return first(operand); });
    }
    return scalars.lookup(value);
  }

  Value vector(Value value) {
    if (!value || vectors.contains(value))
      return value ? vectors.lookup(value) : value;
    auto choice = value.getDefiningOp<arith::SelectOp>();
    if (isSame(value))
      vectors.map(value, b.splat(first(value)));
    else if (!isArbitrary(value))
      vectors.map(value, b.add(b.splat(first(value)), b.laneIndices()));
    else if (auto load = value.getDefiningOp<tile::LoadOp>())
      vectors.map(value, loadLanes(load));
    else if (choice && isSame(choice.getCondition()))
      vectors.map(value, branch(choice));
    else
      copy(value.getDefiningOp(), vectors, [&](Value operand) { return vector(operand); });
    return vectors.lookup(value);
  }

  void copy(Operation *op, IRMapping &results, function_ref<Value(Value)> operandFor) {
    SmallVector<Value> operands = llvm::map_to_vector(op->getOperands(), operandFor);
    if (isa<arith::ExtFOp>(op))
      return results.map(op->getResult(0), b.widen(operands[0], op->getOperand(0).getType()));
    if (isa<arith::TruncFOp>(op))
      return results.map(op->getResult(0), b.narrow(operands[0], op->getResult(0).getType()));
    Operation *twin = b.clone(*op);
    twin->setOperands(operands);
    if (&results == &vectors)
      for (Value result : twin->getResults())
        result.setType(b.vectorOf(result.getType()));
    results.map(op->getResults(), twin->getResults());
  }

  /// All lanes choose alike, so only the chosen side is computed. Greedy sampling skips its noise.
  Value branch(arith::SelectOp choice) {
    auto side = [&](Value value) {
      return [this, value] {
        llvm::SaveAndRestore outerScalars(scalars, scalars);
        llvm::SaveAndRestore outerVectors(vectors, vectors);
        return vector(value);
      };
    };
    return b.branch(first(choice.getCondition()), b.vectorOf(b.heldAs(choice.getType())),
                    side(choice.getTrueValue()), side(choice.getFalseValue()));
  }

  template <typename Access>
  bool isVectorAccess(Access op) {
    return analysis.isVectorAccess(op.getBuffer(), op.getRow(), op.getColumn(), op.getCondition());
  }

  template <typename Access>
  Value firstAddress(Access op) {
    Value row = first(op.getRow());
    return b.address(op.getBuffer(), row, first(op.getColumn()));
  }

  template <typename Access>
  Value laneAddresses(Access op) {
    Value row = isSame(op.getRow()) ? first(op.getRow()) : vector(op.getRow());
    Value column = vector(op.getColumn());
    // A column of 0 would fold away, and leave one address for all lanes.
    if (isSame(op.getRow()) && matchPattern(column, m_Zero()))
      column = b.splat(b.opaque(0));
    return b.address(op.getBuffer(), row, column);
  }

  Value laneMask(Value condition) {
    Value mask = b.both(inBounds, vector(condition));
    return mask ? mask : b.splat(b.i1(true));
  }

  void whenAll(Value condition, function_ref<void()> body) {
    b.when(condition ? first(condition) : b.i1(true), body);
  }

  Value loadWhole(tile::LoadOp load, Type type) {
    Value address = firstAddress(load);
    auto read = [&] { return b.loadAt(type, address); };
    if (!load.getCondition())
      return read();
    return b.branch(first(load.getCondition()), type, read, [&] { return b.constant(type, 0); });
  }

  Value loadLanes(tile::LoadOp load) {
    Type type = b.vectorOf(b.heldAs(load.getType()));
    if (isVectorAccess(load))
      return loadWhole(load, type);
    Value addresses = laneAddresses(load);
    Value mask = laneMask(load.getCondition());
    return b.create<LLVM::masked_gather>(type, addresses, mask, b.constant(type, 0), 1);
  }

  void emit(tile::StoreOp store) {
    bool isScalar = llvm::all_of(store->getOperands(), [&](Value value) { return isSame(value); });
    Value value = isScalar ? first(store.getValue()) : vector(store.getValue());
    if (isScalar || isVectorAccess(store)) {
      Value address = firstAddress(store);
      return whenAll(store.getCondition(), [&] { b.storeAt(value, address); });
    }
    Value common = isSame(store.getCondition()) ? store.getCondition() : Value();
    Value mask = laneMask(common ? Value() : store.getCondition());
    // A scatter is slow even if no lane takes part.
    Value runs = isSame(store.getCondition())
                     ? first(common)
                     : b.create<vector::ReductionOp>(vector::CombiningKind::OR, mask);
    Value addresses = laneAddresses(store);
    b.when(runs ? runs : b.i1(true),
           [&] { b.create<LLVM::masked_scatter>(value, addresses, mask, 1); });
  }

  /// Few vectors beat the maximum so far, and the others need not own its cache line.
  void emit(tile::AtomicMaxOp op) {
    assert(isSame(op.getRow()) && isSame(op.getColumn()) && "lanes share one maximum");
    Value keys = vector(op.getValue());
    Value best = b.maxOfLanes(b.select(laneMask(op.getCondition()), keys, 0));
    Value address = firstAddress(op);
    auto current = b.create<LLVM::LoadOp>(best.getType(), address, /*alignment=*/8);
    current.setOrdering(LLVM::AtomicOrdering::monotonic);
    b.when(b.create<arith::CmpIOp>(arith::CmpIPredicate::ugt, best, current), [&] {
      b.create<LLVM::AtomicRMWOp>(LLVM::AtomicBinOp::umax, address, best,
                                  LLVM::AtomicOrdering::monotonic);
    });
  }

  TaskBuilder &b;
  Block &block;
  VariationAnalysis analysis;
  Value inBounds;
  IRMapping scalars;
  IRMapping vectors;
};

} // namespace

SmallVector<Value> TaskBuilder::allInLanes(Value bound, ValueRange inputs,
                                           function_ref<Values(Value, ValueRange)> body) {
  Region scalarCode;
  Values results;
  {
    InsertionGuard guard(*this);
    auto parameters = enter(scalarCode, 1, inputs.size());
    results = body(parameters.front(), parameters.drop_front());
  }
  return Vectorizer(*this, scalarCode.front(), bound, inputs).run(results);
}

Value TaskBuilder::inLanes(Value bound, ValueRange inputs, LaneBody body) {
  Values results = allInLanes(bound, inputs, [&](Value lane, ValueRange elements) {
    Value result = body(lane, elements);
    return result ? Values{result} : Values();
  });
  return results.empty() ? Value() : results.front();
}

} // namespace diecast
