// Builds one tile.kernel, and collects the buffers that it takes.

#include "passes/h100/kernels/KernelBuilder.h"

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

KernelBuilder::KernelBuilder(Operation *source, Buffers &buffers, const Twine &name, int64_t warps)
    : ScalarBuilder(source->getLoc(), source->getContext()), buffers(buffers),
      kernel(create<tile::KernelOp>(name.str(), warps)) {
  createBlock(&kernel->getBody());
}

KernelCall KernelBuilder::finish(int64_t x, int64_t y, int64_t z) {
  return {std::move(kernel), {x, y, z}, SmallVector<Value>(arguments.getArrayRef())};
}

Value KernelBuilder::parameter(Value planned) {
  Region &body = kernel->getBody();
  if (arguments.insert(planned))
    return body.addArgument(planned.getType(), getLoc());
  return body.getArgument(llvm::find(arguments, planned) - arguments.begin());
}

Value KernelBuilder::state(StateField field) {
  int word = static_cast<int>(field);
  if (!stateWords.contains(word)) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(&kernel->getBody().front());
    stateWords[word] = load(buffers.sequence(), 0, word);
  }
  return stateWords[word];
}

Value KernelBuilder::load(Value planned, Operand row, Operand column, Value condition) {
  Value rowIndex = constant(getI32Type(), row);
  return create<tile::LoadOp>(getElementTypeOrSelf(planned), parameter(planned), rowIndex,
                              constant(getI32Type(), column), condition);
}

void KernelBuilder::store(Value value, Value planned, Operand row, Operand column,
                          Value condition) {
  Value stored = convert(value, getElementTypeOrSelf(planned));
  Value rowIndex = constant(getI32Type(), row);
  create<tile::StoreOp>(stored, parameter(planned), rowIndex, constant(getI32Type(), column),
                        condition);
}

RankedTensorType KernelBuilder::tileType(int64_t rows, int64_t columns, tile::LayoutAttr layout) {
  return RankedTensorType::get({rows, columns}, getF32Type(), layout);
}

SmallVector<Value> KernelBuilder::mapToAll(Domain domain, ValueRange inputs,
                                           function_ref<Values(Element)> body) {
  // The body decides the result types, so it is built first, in an op that has none.
  auto draft = create<tile::MapOp>(TypeRange(), domain.type, domain.rows, domain.columns, inputs);
  SmallVector<Type> types(2, getI32Type());
  for (Value input : inputs)
    types.push_back(getElementTypeOrSelf(input));
  auto parameters = enter(draft.getBody(), types);
  Values elements = body({parameters[0], parameters[1], parameters.drop_front(2)});
  create<tile::YieldOp>(elements);

  setInsertionPointAfter(draft);
  auto tiles = llvm::map_to_vector(
      elements, [&](Value element) -> Type { return domain.type.clone(element.getType()); });
  auto op = create<tile::MapOp>(tiles, domain.type, domain.rows, domain.columns, inputs);
  op.getBody().takeBody(draft.getBody());
  draft.erase();
  return op.getResults();
}

Value KernelBuilder::map(Domain domain, ValueRange inputs, function_ref<Value(Element)> body) {
  return mapToAll(domain, inputs, [&](Element element) { return Values{body(element)}; }).front();
}

void KernelBuilder::forEach(Domain domain, ValueRange inputs, function_ref<void(Element)> body) {
  mapToAll(domain, inputs, [&](Element element) {
    body(element);
    return Values();
  });
}

Value KernelBuilder::fill(TileType type, double number) {
  return map(type, {}, [&](Element) { return f32(number); });
}

Value KernelBuilder::reduce(tile::ReduceKind kind, Value input, tile::LayoutAttr layout) {
  tile::Geometry tile(input.getType());
  return create<tile::ReduceOp>(tileType(tile.rows, 1, layout ? layout : tile.layout), kind, input);
}

Value KernelBuilder::multiply(TileType result, Value a, Value b, Value sums, bool transposed) {
  Value pending =
      create<tile::MmaOp>(tile::PendingType::get(getContext(), result), a, b, sums, transposed);
  return create<tile::MmaWaitOp>(result, pending);
}

void KernelBuilder::when(Value condition, function_ref<void()> body) {
  if (matchPattern(condition, m_One()))
    return body();
  auto branch = create<scf::IfOp>(condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPoint(branch.thenYield());
  body();
}

Value KernelBuilder::changeIf(Value condition, Value tile, function_ref<Value()> change) {
  auto branch = create<scf::IfOp>(tile.getType(), condition, /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToEnd(branch.thenBlock());
  create<scf::YieldOp>(change());
  setInsertionPointToEnd(branch.elseBlock());
  create<scf::YieldOp>(tile);
  return branch.getResult(0);
}

SmallVector<Value> KernelBuilder::loop(int64_t steps, ValueRange initial, LoopBody body) {
  Value zero = i32(0);
  if (steps == 1)
    return body(zero, initial);
  Value end = i32(steps);
  auto op = create<scf::ForOp>(zero, end, i32(1), initial, [](auto &&...) {});
  InsertionGuard guard(*this);
  setInsertionPointToEnd(op.getBody());
  create<scf::YieldOp>(body(op.getInductionVar(), op.getRegionIterArgs()));
  return op.getResults();
}

SmallVector<Value> KernelBuilder::stream(Value steps, int64_t stages, ValueRange initial,
                                         function_ref<Values(Value)> fetch, StreamBody body) {
  auto op = create<tile::StreamOp>(initial.getTypes(), steps, stages, initial);
  InsertionGuard guard(*this);
  create<tile::YieldOp>(fetch(enter(op.getFetch(), 1)[0]));
  SmallVector<Type> types{getI32Type()};
  llvm::append_range(types, op.getFetched().getTypes());
  llvm::append_range(types, initial.getTypes());
  Value step = enter(op.getBody(), types)[0];
  create<tile::YieldOp>(body(step, op.getOperandArguments(), op.getCarriedArguments()));
  return op.getResults();
}

Value KernelBuilder::fetch(Value tensorMap, ValueRange rows, Value column, int64_t columns,
                           Value settled) {
  auto box = cast<tile::TensorMapType>(tensorMap.getType());
  auto type = tile::SharedType::get(getContext(), box.getRows() * std::ssize(rows), columns,
                                    box.getElementType());
  return create<tile::FetchOp>(type, tensorMap, rows, column, settled);
}

} // namespace diecast
