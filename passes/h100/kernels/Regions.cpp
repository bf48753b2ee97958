// Brings the scalar regions of llm ops into a kernel, and stores what they yield.

#include "passes/h100/kernels/Regions.h"

#include "passes/h100/kernels/Kernels.h"
#include "passes/support/Tensors.h"
#include "runtime/format/DeviceState.h"

using namespace mlir;

namespace diecast {
namespace {

/// The row and column of an element in its tensor's buffer.
SmallVector<Value> place(KernelBuilder &b, Value tensor, ValueRange indices) {
  ArrayRef<int64_t> shape = llm::shapeOf(tensor);
  if (shape.size() >= 2)
    return reshapeIndices(b, indices, shape, {shape[0], llm::featureCount(tensor)});
  Value zero = b.i32(0);
  if (shape.empty())
    return {zero, zero};
  return ShapedType::isDynamic(shape[0]) ? SmallVector{indices[0], zero}
                                         : SmallVector{zero, indices[0]};
}

/// Emits what `value` needs of its region, and no more.
Value translate(KernelBuilder &b, Value value, IRMapping &mapping) {
  if (Value known = mapping.lookupOrNull(value))
    return known;
  Operation *op = value.getDefiningOp();
  SmallVector<Value> operands;
  for (Value operand : op->getOperands())
    if (!isa<ShapedType>(operand.getType()))
      operands.push_back(translate(b, operand, mapping));

  if (auto read = dyn_cast<llm::ElementOp>(op)) {
    SmallVector<Value> at = place(b, read.getTensor(), operands);
    Value stored = b.load(b.buffers.of(read.getTensor()), at[0], at[1]);
    mapping.map(value, b.convert(stored, value.getType()));
  } else if (isa<llm::PositionOp>(op)) {
    mapping.map(value, b.add(b.state(StateField::Position), operands[0]));
  } else if (isa<llm::LastIndexOp>(op)) {
    mapping.map(value, b.max(b.sub(b.state(StateField::Count), 1), 0));
  } else if (auto pair = dyn_cast<llm::PairOp>(op)) {
    Value low = b.rem(operands[0], pair.getDistance());
    mapping.map(pair.getResults(), SmallVector{low, b.add(low, pair.getDistance()),
                                               b.negate(b.less(operands[0], pair.getDistance()))});
  } else {
    b.clone(*op, mapping);
  }
  return mapping.lookup(value);
}

void appendToCache(KernelBuilder &b, Value cache, ValueRange indices, Value value) {
  // A step that was queued after the sequence's end has no tokens, and perhaps no page.
  Value token = indices[0];
  Value isLive = b.less(token, b.state(StateField::Count));
  Value position = b.add(b.state(StateField::Position), token);
  Value page = b.load(b.buffers.pageTable(), b.div(position, format::pageSize), 0, isLive);
  Value offset = b.rem(position, format::pageSize);
  Value row = b.add(cacheRow(b, cache, page, indices[1]), offset);
  b.store(value, b.buffers.of(cache), row, indices[2], isLive);
}

} // namespace

SmallVector<Value> evaluate(KernelBuilder &b, Region &region, ValueRange arguments) {
  IRMapping mapping;
  mapping.map(region.getArguments(), arguments);
  return llvm::map_to_vector(region.front().back().getOperands(),
                             [&](Value value) { return translate(b, value, mapping); });
}

void storeElement(KernelBuilder &b, Value tensor, ValueRange indices, Value value) {
  Attribute destination = llm::destinationOf(tensor);
  if (isa_and_present<llm::CacheAttr>(destination))
    return appendToCache(b, tensor, indices, value);
  SmallVector<Value> at = place(b, tensor, indices);
  b.store(value, b.buffers.of(tensor), at[0], at[1]);
  if (auto draw = dyn_cast_if_present<llm::DrawAttr>(destination))
    enterDraw(b, draw, at[1], value);
}

Value cacheRow(KernelBuilder &b, Value cache, Value page, Value head) {
  return b.mul(b.linear(page, llm::shapeOf(cache)[1], head), format::pageSize);
}

Value tokenCount(KernelBuilder &b, Value tensor) {
  if (llm::typeOf(tensor).isDynamicDim(0) && !isSingleToken(tensor))
    return b.state(StateField::Count);
  return b.i32(tokenCapacity(tensor));
}

RowProgram::RowProgram(KernelBuilder &b, Region &region, KernelBuilder::Domain domain,
                       LeadingIndices leadingIndices)
    : b(b), region(region), leadingIndices(std::move(leadingIndices)) {
  for (auto fold : region.getOps<llm::FoldOp>())
    foldTiles.push_back(emitFold(fold, domain));
}

IRMapping RowProgram::bindRow(KernelBuilder::Element at) {
  IRMapping mapping;
  mapping.map(region.getArguments().drop_back(), leadingIndices(at.row));
  for (auto [fold, result] : llvm::zip(region.getOps<llm::FoldOp>(), at.inputs))
    mapping.map(fold.getResult(), result);
  return mapping;
}

Value RowProgram::element(KernelBuilder::Element at, Value lastIndex) {
  IRMapping mapping = bindRow(at);
  mapping.map(region.getArguments().back(), lastIndex);
  return translate(b, region.front().back().getOperand(0), mapping);
}

Value RowProgram::emitFold(llm::FoldOp fold, KernelBuilder::Domain domain) {
  bool isSum = fold.getKind() == llm::ReduceKind::Sum;
  double neutral = isSum ? -0.0 : -std::numeric_limits<double>::infinity();
  int64_t width = domain.type.getDimSize(1);
  int64_t extent = fold.getExtentAttr().getInt();

  auto addChunk = [&](Value step, ValueRange partial) -> SmallVector<Value> {
    Value first = b.mul(step, width);
    Value left = b.sub(b.i32(extent), first);
    Value terms =
        b.map({domain.type, domain.rows, left}, foldTiles, [&](KernelBuilder::Element at) {
          IRMapping mapping = bindRow(at);
          mapping.map(fold.getBody().getArgument(0), b.add(first, at.column));
          return translate(b, fold.getBody().front().back().getOperand(0), mapping);
        });
    return {b.map(domain.type, {partial[0], terms}, [&](KernelBuilder::Element at) {
      if (isSum)
        return b.add(at.inputs[0], at.inputs[1]);
      return b.max(at.inputs[0], b.select(b.less(at.column, left), at.inputs[1], neutral));
    })};
  };
  Value partial =
      b.loop(llvm::divideCeilSigned(extent, width), b.fill(domain.type, neutral), addChunk)[0];
  return b.reduce(isSum ? tile::ReduceKind::Sum : tile::ReduceKind::Max, partial);
}

} // namespace diecast
