// Builds one x86 kernel.

#include "passes/cpu/TaskBuilder.h"

#include "passes/kernel/Dequantize.h"
#include "passes/support/Tensors.h"
#include "runtime/format/DeviceState.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace diecast {
namespace {

/// `element` as a scalar or vector, as `value` is.
Type shapedLike(Value value, Type element) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.clone(element) : element;
}

/// Quantized weights are only ever panels. And a part that multiplies by all of `tensor` in its own
/// order has panels that can serve any read, even those of the model's head in a drafter.
bool isHeldInPanels(Value tensor) {
  auto weight = tensor.getDefiningOp<llm::WeightOp>();
  bool isSharedHead =
      weight && weight.getRole() == llm::WeightRole::Head && entryOf(weight).getProposes();
  return isSharedHead || isa_and_present<llm::QuantizedAttr>(llm::typeOf(tensor).getEncoding()) ||
         llvm::any_of(tensor.getUsers(), [](Operation *user) {
           auto part = dyn_cast<llm::PartOp>(user);
           return part && !part.hasPartners();
         });
}

bool holdsKeys(Value cache) {
  return llvm::any_of(cache.getUsers(), [&](Operation *user) {
    auto attention = dyn_cast<llm::AttentionOp>(user);
    return attention && attention.getKeys() == cache;
  });
}

} // namespace

TaskBuilder::TaskBuilder(Operation *source, Buffers &buffers, const Twine &name)
    : ProgramBuilder(source, buffers),
      features(cpuFeaturesOf(source->getParentOfType<ModuleOp>())) {
  auto function = create<func::FuncOp>(
      name.str(), getFunctionType({LLVM::LLVMPointerType::get(getContext()), getI32Type()}, {}));
  function.addEntryBlock();
  begin(function);
}

KernelCall TaskBuilder::finishTasks(int64_t tasks) {
  create<func::ReturnOp>();
  return finish(tasks);
}

Value TaskBuilder::emitLoad(Value planned, Value row, Value column, Value condition) {
  // The scalar code of `inLanes` is built apart from the kernel.
  if (!getInsertionBlock()->getParentOp())
    return ProgramBuilder::emitLoad(planned, row, column, condition);
  assert(!condition && "a load for all lanes takes no condition");
  return loadAt(getElementTypeOrSelf(planned), address(planned, row, column));
}

void TaskBuilder::writeCache(Value cache, const CacheSlot &slot, Value value) {
  format::WeightFormat format = llm::weightFormatOf(llm::typeOf(cache));
  int64_t slice = format::PanelLayout(format, 1).sliceDepth();
  bool isKey = holdsKeys(cache);
  int64_t depth = isKey ? PanelBuffers::paddedHeadSize(cache) : format::pageSize;
  Value row = isKey ? slot.offset : slot.index;
  Value k = isKey ? slot.index : slot.offset;
  Value panelSlice = linear(div(row, format::panelRows), depth / slice, div(k, slice));
  Value inSlice = rem(k, slice);
  Value column =
      linear(linear(panelSlice, format::panelRows, rem(row, format::panelRows)), slice, inSlice);
  Value page = linear(slot.page, llm::shapeOf(cache)[1], slot.head);
  store(value, buffers.of(cache), page, column);
  if (isKey || slice == 1)
    return;
  // Values are read two positions at a time, and a weight of 0 would not hide a NaN in the second.
  store(f32(0), buffers.of(cache), page, add(column, 1),
        both(endsItsSequence(slot.token), equal(inSlice, 0)));
}

Value TaskBuilder::read(Value tensor, Value row, Value column) {
  if (isHeldInPanels(skipReshapes(tensor)))
    return readPanels(skipReshapes(tensor), row, column);
  return ProgramBuilder::read(tensor, row, column);
}

/// The offsets of format::PanelLayout, computed at run time.
Value TaskBuilder::readPanels(Value weight, Value row, Value column) {
  format::PanelLayout layout(llm::weightFormatOf(llm::typeOf(weight)), llm::shapeOf(weight)[1]);
  Value panels = buffers.packed(weight, {});
  Value panel = div(row, format::panelRows);
  Value inPanel = rem(row, format::panelRows);
  Value inSlice = rem(column, layout.sliceDepth());
  if (!layout.isQuantized()) {
    Value slice = div(column, layout.sliceDepth());
    return load(panels, panel,
                linear(linear(slice, format::panelRows, inPanel), layout.sliceDepth(), inSlice));
  }

  auto byteAt = [&](Value index) -> Value {
    return create<arith::ExtUIOp>(getI32Type(), load(panels, panel, index));
  };
  Value block = div(column, layout.blockDepth());
  Value superblock = div(block, layout.blocksInSuperblock());
  Value start =
      linear(add(superblock, 1), layout.superblockHeaderBytes(), mul(block, layout.blockBytes()));
  Value k = rem(column, layout.blockDepth());
  int64_t highBits = layout.format.highBits();
  Value slice = div(rem(k, format::highBitsDepth), layout.sliceDepth());
  Value lane = layout.hasNibbles() ? rem(inPanel, format::panelHalf) : inPanel;
  Value inFirstSlice =
      linear(div(k, format::highBitsDepth), layout.sliceOffset(format::highBitsDepth),
             add(add(linear(lane, layout.sliceDepth(), inSlice), start), layout.headerBytes()));
  Value level = byteAt(linear(slice, layout.sliceBytes(), inFirstSlice));
  Value half = mul(div(inPanel, format::panelHalf), 4);
  if (layout.hasNibbles())
    level = keepBits(shiftRight(level, half), 0xF);
  if (highBits != 0) {
    int64_t sharers = layout.slicesSharingHighBits();
    Value high = byteAt(linear(div(slice, sharers), layout.sliceBytes(),
                               add(inFirstSlice, layout.highBitsOffset(0))));
    high = shiftRight(high, linear(rem(slice, sharers), highBits, half));
    level = linear(keepBits(high, (1 << highBits) - 1), 16, level);
  }

  Value header = layout.hasGroups() ? start : i32(0);
  auto halfWordAt = [&](Value halves) {
    Value index = linear(inPanel, 2, halves);
    Value low = byteAt(index);
    return linear(byteAt(add(index, 1)), 256, low);
  };
  auto field = [&](int64_t index) {
    Value own = add(header, index * layout.scaleBytes());
    if (!layout.format.hasSuperblocks)
      return widenF16Bits(*this, halfWordAt(own));
    Value factor = sub(flipBits(byteAt(add(own, inPanel)), 0x80), 0x80);
    Value shared = linear(superblock, layout.superblockBytes(), index * format::panelScaleBytes);
    return mul(widenF16Bits(*this, halfWordAt(shared)), toFloat(factor));
  };
  return dequantizeLevel(
      *this, layout.format, level,
      {.scale = field(0),
       .scaleBits = [&] { return halfWordAt(header); },
       .zeroPoint = [&] { return byteAt(add(add(header, inPanel), layout.scaleBytes())); },
       .minimum = [&] { return field(1); }});
}

Value TaskBuilder::lanesLeft(int64_t count, Value first) {
  return count % laneCount == 0 ? Value() : sub(i32(count), first);
}

VectorType TaskBuilder::vectorOf(Type element, int64_t lanes) {
  return VectorType::get(lanes, element);
}

Type TaskBuilder::heldAs(Type element) { return element.isBF16() ? getI16Type() : element; }

Value TaskBuilder::splat(Value scalar, int64_t lanes) {
  return createOrFold<vector::BroadcastOp>(vectorOf(scalar.getType(), lanes), scalar);
}

Value TaskBuilder::laneIndices() {
  return create<arith::ConstantOp>(
      getI32VectorAttr(llvm::to_vector(llvm::seq<int32_t>(laneCount))));
}

Value TaskBuilder::sumOfLanes(Value vector) {
  return create<vector::ReductionOp>(vector::CombiningKind::ADD, vector,
                                     arith::FastMathFlags::reassoc);
}

/// Unsigned for integers. For floats, a NaN lane may or may not win.
Value TaskBuilder::maxOfLanes(Value vector) {
  if (!getElementTypeOrSelf(vector).isF32())
    return create<vector::ReductionOp>(vector::CombiningKind::MAXUI, vector);
  for (int64_t half = laneCount / 2; half > 0; half /= 2) {
    auto partners =
        llvm::map_to_vector(llvm::seq(laneCount), [&](int64_t lane) { return lane ^ half; });
    Value other = create<vector::ShuffleOp>(vector, vector, partners);
    vector = select(greater(vector, other), vector, other);
  }
  return create<vector::ExtractOp>(vector, 0);
}

Value TaskBuilder::widen(Value held, Type element) {
  Type result = shapedLike(held, getF32Type());
  if (!element.isBF16())
    return element.isF32() ? held : create<arith::ExtFOp>(result, held);
  return bitcast(shiftLeft(create<arith::ExtUIOp>(shapedLike(held, getI32Type()), held), 16),
                 result);
}

Value TaskBuilder::narrow(Value value, Type element) {
  Type result = shapedLike(value, heldAs(element));
  if (element.isF32())
    return value;
  if (!element.isBF16() || (features.bf16 && isa<VectorType>(result)))
    return bitcast(create<arith::TruncFOp>(shapedLike(value, element), value), result);
  Value bits = bitcast(value, shapedLike(value, getI32Type()));
  Value toEven = add(keepBits(shiftRight(bits, 16), 1), 0x7FFF);
  Value rounded = shiftRight(create<arith::AddIOp>(bits, toEven), 16);
  constexpr int64_t quietNaN = 0x7FC0;
  return create<arith::TruncIOp>(result, select(equal(value, value), rounded, quietNaN));
}

Value TaskBuilder::address(Value planned, Operand row, Operand column) {
  if (arguments.insert(planned)) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(&body());
    Value table = body().getArgument(0);
    pointers[planned] =
        loadAt(table.getType(), offset(table, (arguments.size() - 1) * sizeof(void *)));
  }
  int64_t elementBytes = getElementTypeOrSelf(planned).getIntOrFloatBitWidth() / 8;
  Value start = offset(pointers[planned], constant(getI32Type(), row), plan::rowBytes(planned));
  return offset(start, constant(getI32Type(), column), elementBytes);
}

Value TaskBuilder::offset(Value pointer, Operand bytes) {
  Value distance = constant(getI64Type(), bytes);
  if (matchPattern(distance, m_Zero()))
    return pointer;
  Type result = isa<VectorType>(pointer.getType()) ? pointer.getType()
                                                   : shapedLike(distance, pointer.getType());
  return create<LLVM::GEPOp>(result, getI8Type(), pointer, ValueRange(distance));
}

Value TaskBuilder::offset(Value pointer, Value index, int64_t bytes) {
  return offset(pointer,
                mul(createOrFold<arith::ExtSIOp>(shapedLike(index, getI64Type()), index), bytes));
}

Value TaskBuilder::stackMemory(int64_t bytes) {
  InsertionGuard guard(*this);
  setInsertionPointToStart(&body());
  return create<LLVM::AllocaOp>(body().getArgument(0).getType(), getI8Type(), i32(bytes), 64);
}

Value TaskBuilder::loadAt(Type type, Value pointer) {
  return create<LLVM::LoadOp>(type, pointer, /*alignment=*/1);
}

Value TaskBuilder::reloadAt(Type type, Value pointer) {
  return create<LLVM::LoadOp>(type, pointer, /*alignment=*/1, /*isVolatile=*/true);
}

Value TaskBuilder::opaque(int64_t number) {
  auto copy =
      create<LLVM::InlineAsmOp>(getI32Type(), ValueRange(i32(number)), "", "=r,0",
                                /*has_side_effects=*/false, /*is_align_stack=*/false,
                                LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr());
  return copy.getResult(0);
}

void TaskBuilder::storeAt(Value value, Value pointer) {
  create<LLVM::StoreOp>(value, pointer, /*alignment=*/1);
}

void TaskBuilder::prefetch(Value pointer) {
  create<LLVM::Prefetch>(pointer, /*rw=*/0, /*hint=*/3, /*cache=*/1);
}

Value TaskBuilder::intrinsic(StringRef name, Type result, ValueRange operands) {
  return create<LLVM::CallIntrinsicOp>(result, getStringAttr(name), operands).getResult(0);
}

} // namespace diecast
