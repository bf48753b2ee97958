// What building a kernel takes on any target.

#include "passes/kernel/ProgramBuilder.h"

using namespace mlir;

namespace diecast {

void ProgramBuilder::begin(Operation *emptyKernel) {
  kernel = emptyKernel;
  setInsertionPointToEnd(&body());
  start = i32(0).getDefiningOp();
}

KernelCall ProgramBuilder::finish(int64_t x, int64_t y, int64_t z) {
  return {std::move(kernel), {x, y, z}, SmallVector<Value>(arguments.getArrayRef())};
}

Value ProgramBuilder::loadAtStart(Value planned, Operand row, int64_t column) {
  Value &word = loadedAtStart[{planned, column}];
  if (!word) {
    InsertionGuard guard(*this);
    setInsertionPoint(start);
    word = load(planned, row, column);
  }
  return word;
}

Value ProgramBuilder::slotOf(Value token) {
  if (buffers.isBatched())
    return load(buffers.roster(), 0, add(token, format::rosterSlotsWord));
  if (buffers.slotCount() == 1)
    return start->getResult(0);
  return loadAtStart(buffers.roster(), 0, format::rosterSlotsWord);
}

Value ProgramBuilder::state(StateField field, Value token) {
  Value slot = slotOf(token);
  if (buffers.isBatched())
    return load(buffers.sequences(), slot, static_cast<int>(field));
  return loadAtStart(buffers.sequences(), buffers.slotCount() == 1 ? Operand(0) : slot,
                     static_cast<int>(field));
}

Value ProgramBuilder::stepTokens() {
  if (buffers.isBatched())
    return loadAtStart(buffers.roster(), 0, format::rosterCountWord);
  return state(StateField::Count, {});
}

Value ProgramBuilder::load(Value planned, Operand row, Operand column, Value condition) {
  Value rowIndex = constant(getI32Type(), row);
  return emitLoad(planned, rowIndex, constant(getI32Type(), column), condition);
}

Value ProgramBuilder::emitLoad(Value planned, Value row, Value column, Value condition) {
  return create<tile::LoadOp>(getElementTypeOrSelf(planned), parameter(planned), row, column,
                              condition);
}

void ProgramBuilder::store(Value value, Value planned, Operand row, Operand column,
                           Value condition) {
  Value stored = convert(value, getElementTypeOrSelf(planned));
  Value rowIndex = constant(getI32Type(), row);
  create<tile::StoreOp>(stored, parameter(planned), rowIndex, constant(getI32Type(), column),
                        condition);
}

void ProgramBuilder::when(Value condition, function_ref<void()> body) {
  if (matchPattern(condition, m_One()))
    return body();
  auto op = create<scf::IfOp>(condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPoint(op.thenYield());
  body();
}

Value ProgramBuilder::branch(Value condition, Type type, function_ref<Value()> then,
                             function_ref<Value()> otherwise) {
  auto op = create<scf::IfOp>(type, condition, /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToEnd(op.thenBlock());
  create<scf::YieldOp>(then());
  setInsertionPointToEnd(op.elseBlock());
  create<scf::YieldOp>(otherwise());
  return op.getResult(0);
}

SmallVector<Value> ProgramBuilder::branch(Value condition, function_ref<Values()> then,
                                          function_ref<Values()> otherwise) {
  // The sides decide the result types, so they are built first.
  auto draft = create<scf::IfOp>(condition, /*withElseRegion=*/true);
  for (auto [block, side] : {std::pair(draft.thenBlock(), then), {draft.elseBlock(), otherwise}}) {
    Operation *yield = block->getTerminator();
    setInsertionPoint(yield);
    yield->setOperands(side());
  }
  setInsertionPointAfter(draft);
  auto op = create<scf::IfOp>(draft.thenYield().getOperandTypes(), condition,
                              /*addThenBlock=*/false, /*addElseBlock=*/false);
  op.getThenRegion().takeBody(draft.getThenRegion());
  op.getElseRegion().takeBody(draft.getElseRegion());
  draft.erase();
  return op.getResults();
}

SmallVector<Value> ProgramBuilder::loopWhile(ValueRange initial,
                                             function_ref<Value(ValueRange)> goesOn,
                                             function_ref<Values(ValueRange)> body) {
  auto op = create<scf::WhileOp>(initial.getTypes(), initial);
  InsertionGuard guard(*this);
  ValueRange carried = enter(op.getBefore(), initial.getTypes());
  create<scf::ConditionOp>(goesOn(carried), carried);
  create<scf::YieldOp>(body(enter(op.getAfter(), initial.getTypes())));
  return op.getResults();
}

SmallVector<Value> ProgramBuilder::loop(Operand steps, ValueRange initial, LoopBody body) {
  Value zero = i32(0);
  Value end = constant(getI32Type(), steps);
  if (matchPattern(end, m_One()))
    return body(zero, initial);
  auto op = create<scf::ForOp>(zero, end, i32(1), initial, [](auto &&...) {});
  InsertionGuard guard(*this);
  setInsertionPointToEnd(op.getBody());
  create<scf::YieldOp>(body(op.getInductionVar(), op.getRegionIterArgs()));
  return op.getResults();
}

void ProgramBuilder::repeat(Operand steps, function_ref<void(Value)> body) {
  loop(steps, {}, [&](Value step, ValueRange) {
    body(step);
    return Values();
  });
}

} // namespace diecast
