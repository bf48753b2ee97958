// Builds one tile.kernel.

#include "passes/h100/kernels/KernelBuilder.h"

#include "runtime/format/DeviceState.h"

using namespace mlir;

namespace diecast {

KernelBuilder::KernelBuilder(Operation *source, Buffers &buffers, const Twine &name, int64_t warps)
    : ProgramBuilder(source, buffers) {
  auto op = create<tile::KernelOp>(name.str(), warps);
  op.getBody().emplaceBlock();
  begin(op);
}

Value KernelBuilder::parameter(Value planned) {
  if (arguments.insert(planned))
    return body().addArgument(planned.getType(), getLoc());
  return body().getArgument(llvm::find(arguments, planned) - arguments.begin());
}

Value KernelBuilder::cacheRow(Value cache, Value page, Value head) {
  return mul(linear(page, llm::shapeOf(cache)[1], head), format::pageSize);
}

void KernelBuilder::prefetchVectors(Operation *source) {
  SetVector<Value> vectors;
  source->walk([&](llm::ElementOp read) {
    RankedTensorType type = llm::typeOf(read.getTensor());
    if (type.getRank() == 1 && type.hasStaticShape())
      vectors.insert(parameter(buffers.of(read.getTensor())));
  });
  if (!vectors.empty())
    when(equal(blockIndex(0), 0), [&] {
      for (Value vector : vectors)
        create<tile::PrefetchOp>(vector);
    });
}

void KernelBuilder::writeCache(Value cache, const CacheSlot &slot, Value value) {
  Value row = add(cacheRow(cache, slot.page, slot.head), slot.offset);
  store(value, buffers.of(cache), row, slot.index, slot.isLive);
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
