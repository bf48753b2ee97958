// Builds one tile.kernel.

#include "passes/h100/kernels/KernelBuilder.h"

#include "passes/h100/KernelChoice.h"
#include "passes/kernel/Dequantize.h"
#include "passes/support/Tensors.h"
#include "runtime/format/DeviceState.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace diecast {

KernelBuilder::KernelBuilder(Operation *source, Buffers &buffers, const Twine &name, int64_t warps,
                             int64_t cluster, int64_t splits)
    : ProgramBuilder(source, buffers) {
  auto op = create<tile::KernelOp>(name.str(), warps, /*producer_warps=*/0, cluster, splits);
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
  auto collect = [&](llm::ElementOp read) {
    RankedTensorType type = llm::typeOf(read.getTensor());
    if (type.getRank() == 1 && type.hasStaticShape())
      vectors.insert(parameter(buffers.of(read.getTensor())));
  };
  SmallVector<Operation *> ops{source};
  if (isa<llm::FusedMatmulOp>(source))
    llvm::append_range(ops, tailsOf(source));
  for (Operation *op : ops) {
    op->walk(collect);
    for (Value result : op->getResults())
      if (auto side = llm::SideOutputsOp::of(result))
        side.walk(collect);
  }
  if (!vectors.empty())
    when(equal(blockIndex(0), 0), [&] {
      for (Value vector : vectors)
        create<tile::PrefetchOp>(vector);
    });
}

void KernelBuilder::withAndWithoutNoise(Value tensor, function_ref<Value()> isNoisy,
                                        function_ref<void()> body) {
  if (!isa_and_present<llm::DrawAttr>(llm::destinationOf(tensor)))
    return body();
  whenElse(isNoisy(), body, [&] {
    llvm::SaveAndRestore noiseless(drawsWithoutNoise, true);
    body();
  });
}

void KernelBuilder::writeCache(Value cache, const CacheSlot &slot, Value value) {
  Value row = add(cacheRow(cache, slot.page, slot.head), slot.offset);
  store(value, buffers.of(cache), row, slot.index);
}

/// For a quantized table, the offsets of format::RecordLayout, computed at run time.
Value KernelBuilder::read(Value tensor, Value row, Value column) {
  Value weight = skipReshapes(tensor);
  format::RecordLayout layout(llm::weightFormatOf(llm::typeOf(weight)), format::recordDepth);
  if (!layout.format.isQuantized())
    return ProgramBuilder::read(tensor, row, column);
  Value panels = buffers.packed(weight, {});
  auto halfWordAt = [&](Value index) -> Value {
    Value inPanel = linear(div(column, format::recordDepth), layout.recordBytes() / 2, index);
    Value half = bitcast(load(panels, div(row, format::recordRows), inPanel), getI16Type());
    return create<arith::ExtUIOp>(getI32Type(), half);
  };

  constexpr int64_t lineHalves = format::recordLineBytes / 2;
  Value k = rem(column, format::recordDepth);
  Value rowPair = linear(rem(div(row, 16), 4), 8, rem(row, 8));
  Value side = rem(div(row, 8), 2);
  Value thread = linear(rowPair, 4, div(rem(k, 8), 2));
  Value word = linear(side, layout.rowWords(), div(k, 8 * layout.wordPairs()));
  Value piece = linear(div(word, 4), format::recordThreads, thread);
  Value half = linear(linear(piece, 4, rem(word, 4)), 2, rem(k, 2));
  Value stored = halfWordAt(add(half, layout.headerLines() * lineHalves));
  Value shift = mul(rem(div(k, 8), layout.wordPairs()), layout.lowBits());
  Value level = keepBits(shiftRight(stored, shift), (1 << layout.lowBits()) - 1);
  if (int64_t highBits = layout.format.highBits()) {
    Value bit = mul(div(k, 8), highBits);
    Value highWord = linear(linear(thread, 2, side), highBits, div(bit, 16));
    Value high =
        halfWordAt(add(linear(highWord, 2, rem(k, 2)), layout.firstHighLine() * lineHalves));
    level = linear(keepBits(shiftRight(high, rem(bit, 16)), (1 << highBits) - 1), 16, level);
  }

  Value scaleAt = linear(div(k, layout.groupDepth()), lineHalves, linear(rowPair, 2, side));
  Value scaleBits = halfWordAt(scaleAt);
  Value scale = widenF16Bits(*this, scaleBits);
  if (layout.format.isFp8()) {
    // As an f16, an e4m3 is smaller by just what its scale is larger.
    Value bits = linear(keepBits(level, 0x80), 256, shiftLeft(keepBits(level, 0x7F), 7));
    return mul(widenF16Bits(*this, bits), scale);
  }
  auto offset = [&] { return halfWordAt(add(scaleAt, layout.groupCount() * lineHalves)); };
  return dequantizeLevel(*this, layout.format, level,
                         {.scale = scale,
                          .scaleBits = [&] { return scaleBits; },
                          .zeroPoint = offset,
                          .minimum = [&] { return widenF16Bits(*this, offset()); }});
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

Value KernelBuilder::multiply(TileType result, Value a, Value b, Value sums, bool transposed,
                              bool e4m3) {
  Value pending = create<tile::MmaOp>(tile::PendingType::get(getContext(), result), a, b, sums,
                                      transposed, e4m3);
  return create<tile::MmaWaitOp>(result, pending);
}

Value KernelBuilder::share(Value tile) {
  tile::Geometry shape(tile.getType());
  return create<tile::ShareOp>(
      tile::SharedType::get(getContext(), shape.rows, shape.columns, getElementTypeOrSelf(tile)),
      tile);
}

SmallVector<Value> KernelBuilder::stream(Value iterations, int64_t stages, ValueRange initial,
                                         function_ref<Values(Value)> fetch, StreamBody body,
                                         bool staggered, bool late) {
  auto op =
      create<tile::StreamOp>(initial.getTypes(), iterations, stages, initial, staggered, late);
  InsertionGuard guard(*this);
  create<tile::YieldOp>(fetch(enter(op.getFetch(), 1)[0]));
  SmallVector<Type> types{getI32Type()};
  llvm::append_range(types, op.getFetched().getTypes());
  llvm::append_range(types, initial.getTypes());
  Value iteration = enter(op.getBody(), types)[0];
  create<tile::YieldOp>(body(iteration, op.getOperandArguments(), op.getCarriedArguments()));
  return op.getResults();
}

Value KernelBuilder::fetch(Value tensorMap, ValueRange rows, Value column, int64_t columns,
                           Fetching how) {
  auto box = cast<tile::TensorMapType>(tensorMap.getType());
  auto type = tile::SharedType::get(getContext(), tile::boxStride(box.getRows()) * std::ssize(rows),
                                    columns, box.getElementType());
  return create<tile::FetchOp>(type, tensorMap, rows, column, how.settled, how.evictFirst,
                               how.multicast);
}

} // namespace diecast
