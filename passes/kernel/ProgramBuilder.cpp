// What building a kernel takes on any target.

#include "passes/kernel/ProgramBuilder.h"

#include "runtime/format/DeviceState.h"

using namespace mlir;

namespace diecast {
namespace {

constexpr bool isAt(StateField field, size_t offset) {
  return static_cast<size_t>(field) * sizeof(int32_t) == offset;
}

using State = format::SequenceState;
static_assert(isAt(StateField::Position, offsetof(State, position)) &&
              isAt(StateField::Count, offsetof(State, count)) &&
              isAt(StateField::Draws, offsetof(State, draws)) &&
              isAt(StateField::DrawLimit, offsetof(State, drawLimit)) &&
              isAt(StateField::StopAtEos, offsetof(State, stopAtEos)) &&
              isAt(StateField::Temperature, offsetof(State, temperature)) &&
              isAt(StateField::SeedLow, offsetof(State, seedLow)) &&
              isAt(StateField::SeedHigh, offsetof(State, seedHigh)));

} // namespace

KernelCall ProgramBuilder::finish(int64_t x, int64_t y, int64_t z) {
  return {std::move(kernel), {x, y, z}, SmallVector<Value>(arguments.getArrayRef())};
}

Value ProgramBuilder::load(Value planned, Operand row, Operand column, Value condition) {
  Value rowIndex = constant(getI32Type(), row);
  return create<tile::LoadOp>(getElementTypeOrSelf(planned), parameter(planned), rowIndex,
                              constant(getI32Type(), column), condition);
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
