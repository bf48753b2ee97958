// The workers' loop for a body of two products, the second of which runs an iteration late. In
// attention the tensor cores then weigh the values of one iteration while the warps take the next
// iteration's softmax:
//
//   scores(0); softmax(0); rescale(0)
//   for each later i:  start scores(i), values(i-1);  softmax(i);  await values(i-1);  rescale(i)
//   values(last)
//
// Every value is computed from the same operands as before, so no bit changes.

#include "passes/h100/pipeline/Ring.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace diecast {
namespace {

SetVector<Value> inputsOf(Operation *op) {
  SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs;
}

class Stagger {
public:
  explicit Stagger(RingBuilder &b)
      : b(b), body(b.stream.getBody().front()), first(b.rings.front()), second(b.rings.back()) {}

  /// Sorts the body's ops by when they run.
  LogicalResult analyse() {
    auto *yielded = second.wait->hasOneUse() ? &*second.wait->use_begin() : nullptr;
    if (b.rings.size() != 2 || b.stages < 2 || first.isLoaded || second.isLoaded ||
        !first.wait->isBeforeInBlock(second.firstUser) || !yielded ||
        yielded->getOwner() != body.getTerminator() || !second.product.getSums() ||
        !tile::isRegisterTile(second.product.getA().getType()))
      return failure();
    sumsIndex = yielded->getOperandNumber();

    DenseSet<Value> needsSums{b.stream.getCarriedArguments()[sumsIndex]};
    for (Operation &op : body.without_terminator()) {
      SetVector<Value> inputs = inputsOf(&op);
      bool isLate = llvm::any_of(inputs, [&](Value input) { return needsSums.contains(input); });
      if (&op == second.product || &op == second.wait)
        continue;
      if (!first.wait->isBeforeInBlock(&op)) {
        if (isLate)
          return failure();
        if (&op != first.wait)
          early.push_back(&op);
      } else if (isLate || &op == second.product.getA().getDefiningOp() ||
                 !op.isBeforeInBlock(second.firstUser)) {
        // The operand's registers, too, are in use until the product has ended.
        needsSums.insert(op.result_begin(), op.result_end());
        late.push_back(&op);
      } else {
        overlapped.push_back(&op);
      }
    }
    return success();
  }

  SmallVector<Value> emit() {
    Value iterations = b.stream.getIterations();
    start = b.firstPosition();
    auto choice = b.create<scf::IfOp>(b.stream.getResultTypes(), b.greater(iterations, 0), true);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(choice.elseBlock());
    b.create<scf::YieldOp>(b.stream.getInitial());

    b.setInsertionPointToStart(choice.thenBlock());
    SmallVector<Value> state = takeIteration(b.i32(0), b.stream.getInitial(), /*isFirst=*/true);
    state = b.loop(1, iterations, state, [&](Value iteration, ValueRange carried) {
      return takeIteration(iteration, carried, false);
    });
    Value last = b.sub(iterations, 1);
    state[sumsIndex] = awaitSecond(last, startSecond(last, state));
    state.pop_back();
    b.create<scf::YieldOp>(state);
    return choice.getResults();
  }

private:
  void cloneAll(ArrayRef<Operation *> ops, IRMapping &mapping) {
    for (Operation *op : ops)
      b.clone(*op, mapping);
  }

  Value startSecond(Value iteration, ValueRange state) {
    IRMapping mapping;
    b.mapSlots(second, b.add(start, iteration), mapping);
    mapping.map(second.product.getSums(), state[sumsIndex]);
    mapping.map(second.product.getA(), state.back());
    return b.clone(*second.product, mapping)->getResult(0);
  }

  Value awaitSecond(Value iteration, Value pending) {
    Value sums = b.create<tile::MmaWaitOp>(second.wait.getType(), pending);
    b.release(second, b.add(start, iteration));
    return sums;
  }

  /// Between iterations, the state is the stream's carried tiles, with the second product's pending
  /// sums in place of its result, and then its pending first operand.
  SmallVector<Value> takeIteration(Value iteration, ValueRange state, bool isFirst) {
    IRMapping mapping;
    mapping.map(body.getArgument(0), iteration);
    mapping.map(b.stream.getCarriedArguments(), state);
    Value before = isFirst ? Value() : b.sub(iteration, 1);
    b.acquire(first, b.add(start, iteration), mapping);
    cloneAll(early, mapping);
    Value pending = isFirst ? Value() : startSecond(before, state);
    cast<tile::MmaWaitOp>(b.clone(*first.wait, mapping)).setLater(isFirst ? 0 : 1);
    b.release(first, b.add(start, iteration));
    cloneAll(overlapped, mapping);
    // ptxas lifts a wait for the tensor cores to the top of its basic block, where it would overlap
    // with nothing. The loop that waits for a stage starts a new block.
    b.acquire(second, b.add(start, iteration), mapping);
    if (!isFirst)
      mapping.map(b.stream.getCarriedArguments()[sumsIndex], awaitSecond(before, pending));
    cloneAll(late, mapping);

    auto mapped = [&](Value value) { return mapping.lookupOrDefault(value); };
    auto handOver = [&](Value tile) -> Value {
      auto type = tile::PendingType::get(b.getContext(), cast<RankedTensorType>(tile.getType()));
      return b.create<tile::MmaBeginOp>(type, mapped(tile));
    };
    SmallVector<Value> next = llvm::map_to_vector(b.stream.getYielded(), mapped);
    next[sumsIndex] = handOver(second.product.getSums());
    next.push_back(handOver(second.product.getA()));
    return next;
  }

  RingBuilder &b;
  Block &body;
  Ring &first;
  Ring &second;
  /// Which carried tile the second product adds to.
  size_t sumsIndex = 0;
  Value start;

  /// Up to the first product; beside the second; and after the second.
  SmallVector<Operation *> early, overlapped, late;
};

} // namespace

FailureOr<SmallVector<Value>> emitStaggeredWorkers(RingBuilder &b) {
  Stagger stagger(b);
  if (failed(stagger.analyse()))
    return b.stream.emitOpError("can be staggered only if it ends by adding a second product, of "
                                "registers, to a carried tile");
  return stagger.emit();
}

} // namespace diecast
