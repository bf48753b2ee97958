// What building a kernel takes on any target.

#include "passes/kernel/ProgramBuilder.h"

using namespace mlir;

namespace diecast {

void ProgramBuilder::begin(Operation *emptyKernel) {
  kernel = emptyKernel;
  setInsertionPointToEnd(&body());
  startAgain();
}

void ProgramBuilder::startAgain() {
  start = i32(0).getDefiningOp();
  loadedAtStart.clear();
}

KernelCall ProgramBuilder::finish(int64_t x, int64_t y, int64_t z) {
  return {std::move(kernel), {x, y, z}, SmallVector<Value>(arguments.getArrayRef())};
}

Value ProgramBuilder::loadAtStart(Value planned, int64_t word, function_ref<Value()> build) {
  if (!loadedAtStart.contains({planned, word})) {
    InsertionGuard guard(*this);
    setInsertionPoint(start);
    Value loaded = build();
    loadedAtStart[{planned, word}] = loaded;
  }
  return loadedAtStart.at({planned, word});
}

Value ProgramBuilder::record(Value table, size_t offset, Value index) {
  auto column = static_cast<int64_t>(offset / sizeof(int32_t));
  if (index)
    return load(table, add(index, 1), column);
  int64_t word = cast<MemRefType>(table.getType()).getDimSize(1) + column;
  return loadAtStart(table, word, [&] { return load(table, 1, column); });
}

Value ProgramBuilder::stepTokens() {
  return loadAtStart(buffers.tokens(), 0, [&] { return load(buffers.tokens(), 0, 0); });
}

Value ProgramBuilder::slotOf(Value token) {
  if (token && token == knownToken.index && knownToken.slot)
    return knownToken.slot;
  if (buffers.slotCount() == 1)
    return zero();
  return record(buffers.tokens(), offsetof(format::StepToken, slot),
                hasOneSequence() ? Value() : token);
}

Value ProgramBuilder::positionOf(Value token) {
  if (token == knownToken.index && knownToken.position)
    return knownToken.position;
  Value base = state(StateField::Position, slotOf(token));
  if (buffers.entry().getProposes()) {
    Value id = record(buffers.tokens(), offsetof(format::StepToken, id),
                      hasOneSequence() ? Value() : token);
    base = select(equal(id, format::heldId), base, 0);
  }
  return add(base, offsetOf(token));
}

Value ProgramBuilder::offsetOf(Value token) {
  if (token == knownToken.index && knownToken.offset)
    return knownToken.offset;
  constexpr size_t offset = offsetof(format::StepToken, offset);
  if (hasOneSequence())
    return add(record(buffers.tokens(), offset), token);
  return record(buffers.tokens(), offset, token);
}

Value ProgramBuilder::pageOf(Value cache, Value token) {
  Value table = buffers.pageTables(cache);
  if (token == knownToken.index && knownToken.pages.contains(table))
    return knownToken.pages.at(table);
  Value slot = slotOf(token);
  return load(table, slot, div(positionOf(token), format::pageSize));
}

Value ProgramBuilder::idOf(Value token) {
  Value id = record(buffers.tokens(), offsetof(format::StepToken, id),
                    buffers.entry().getTokens() == 1 ? Value() : token);
  Value slot = slotOf(token);
  Value held = state(StateField::Token, slot);
  if (buffers.entry().getDrafts() > 0) {
    Value position = add(positionOf(token), buffers.entry().getLag());
    held =
        select(equal(position, state(StateField::Position, slot)), held, draftAt(slot, position));
  }
  return select(less(id, 0), held, id);
}

Value ProgramBuilder::endsItsSequence(Value token) {
  if (buffers.entry().getTokens() == 1)
    return i1(true);
  return greater(record(buffers.tokens(), offsetof(format::StepToken, isLast), token), 0);
}

Value ProgramBuilder::stepOutputs() {
  return loadAtStart(buffers.outputs(), 0, [&] { return load(buffers.outputs(), 0, 0); });
}

Value ProgramBuilder::outputField(size_t offset, Value output) {
  return record(buffers.outputs(), offset, buffers.entry().getOutputs() == 1 ? Value() : output);
}

Value ProgramBuilder::outputToken(Value output) {
  llm::EntryAttr entry = buffers.entry();
  if (entry.getTokens() == 1)
    return zero();
  Value last = outputField(offsetof(format::StepOutput, token), output);
  if (!entry.getProposes())
    return last;
  // The host did not know how many drafts the last step would accept, and allowed for all.
  Value wanted = add(state(StateField::Position, outputSlot(output)), outputDepth(output));
  Value excess = sub(add(positionOf(last), entry.getLag()), wanted);
  return sub(last, min(max(excess, 0), last));
}

Value ProgramBuilder::outputSlot(Value output) {
  if (output == knownToken.index && knownToken.slot)
    return knownToken.slot;
  if (hasOneSequence())
    return slotOf({});
  return record(buffers.outputs(), offsetof(format::StepOutput, slot), output);
}

Value ProgramBuilder::outputDepth(Value output) {
  if (buffers.entry().getDrafts() == 0)
    return zero();
  return outputField(offsetof(format::StepOutput, depth), output);
}

Value ProgramBuilder::outputsFollowing(Value output) {
  return outputField(offsetof(format::StepOutput, following), output);
}

Value ProgramBuilder::idOfLogit(Value column) {
  Value ids = buffers.tokenIds();
  if (!ids)
    return column;
  // A lane that has no candidate may hold any number.
  Value exists =
      both(negate(less(column, 0)), less(column, cast<MemRefType>(ids.getType()).getDimSize(1)));
  return toInteger(load(ids, 0, column, exists));
}

Value ProgramBuilder::draftAt(Value slot, Value position, Value condition) {
  return load(buffers.draftRings(), slot, rem(position, format::draftRingSize), condition);
}

Value ProgramBuilder::state(StateField field, Value slot) {
  auto word = static_cast<int>(field);
  if (slot == knownToken.slot && knownToken.state.contains(word))
    return knownToken.state.at(word);
  if (!hasOneSequence())
    return load(buffers.sequences(), slot, word);
  return loadAtStart(buffers.sequences(), word, [&] {
    return load(buffers.sequences(), buffers.slotCount() == 1 ? Operand(0) : slotOf({}), word);
  });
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

void ProgramBuilder::whenElse(Value condition, function_ref<void()> then,
                              function_ref<void()> otherwise) {
  auto op = create<scf::IfOp>(condition, /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPoint(op.thenYield());
  then();
  setInsertionPoint(op.elseYield());
  otherwise();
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

SmallVector<Value> ProgramBuilder::loop(Operand iterations, ValueRange initial, LoopBody body) {
  Value zero = i32(0);
  Value end = constant(getI32Type(), iterations);
  if (matchPattern(end, m_One()))
    return body(zero, initial);
  auto op = create<scf::ForOp>(zero, end, i32(1), initial, [](auto &&...) {});
  InsertionGuard guard(*this);
  setInsertionPointToEnd(op.getBody());
  create<scf::YieldOp>(body(op.getInductionVar(), op.getRegionIterArgs()));
  return op.getResults();
}

void ProgramBuilder::repeat(Operand iterations, function_ref<void(Value)> body) {
  loop(iterations, {}, [&](Value iteration, ValueRange) {
    body(iteration);
    return Values();
  });
}

} // namespace diecast
