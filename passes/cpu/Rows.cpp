// Evaluates regions row by row, which is all that the kernel of a map does.

#include "passes/cpu/Kernels.h"
#include "passes/kernel/Elements.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {

RegionRow::RegionRow(TaskBuilder &b, Region &region, ValueRange leadingIndices, IRMapping known)
    : b(b), region(region), row(std::move(known)) {
  row.map(region.getArguments().drop_back(), leadingIndices);
  for (auto fold : region.getOps<llm::FoldOp>())
    row.map(fold.getResult(), emitFold(fold));
}

Value RegionRow::element(Value lastIndex) {
  IRMapping mapping = row;
  mapping.map(region.getArguments().back(), lastIndex);
  return translate(b, region.front().back().getOperand(0), mapping);
}

Value RegionRow::vector(Value index, int64_t width, bool mayBePastEnd) {
  Value first = b.mul(index, laneCount);
  Value bound = b.lanesLeft(width, first);
  if (mayBePastEnd) {
    bound = b.sub(b.i32(width), first);
    first = b.mul(b.min(index, (width - 1) / laneCount), laneCount);
  }
  return b.inLanes(bound, {}, [&](Value lane, ValueRange) { return element(b.add(first, lane)); });
}

Value RegionRow::emitFold(llm::FoldOp fold) {
  bool isSum = fold.getKind() == llm::ReduceKind::Sum;
  int64_t extent = fold.getExtentAttr().getInt();
  double neutral = isSum ? 0 : -std::numeric_limits<double>::infinity();
  auto addVector = [&](Value index, ValueRange partial) -> SmallVector<Value> {
    Value first = b.mul(index, laneCount);
    Value bound = b.lanesLeft(extent, first);
    Value terms = b.inLanes(bound, {}, [&](Value lane, ValueRange) {
      IRMapping mapping = row;
      mapping.map(fold.getBody().getArgument(0), b.add(first, lane));
      return translate(b, fold.getBody().front().back().getOperand(0), mapping);
    });
    if (isSum)
      return {b.add(partial[0], terms)};
    Value inBounds = bound ? b.less(b.laneIndices(), b.splat(bound)) : Value();
    return {b.max(partial[0], b.select(inBounds, terms, neutral))};
  };
  Value partial = b.loop(llvm::divideCeilSigned(extent, laneCount),
                         b.constant(b.vectorOf(b.getF32Type()), neutral), addVector)[0];
  return isSum ? b.sumOfLanes(partial) : b.maxOfLanes(partial);
}

void launchRows(llm::MapOp op, Buffers &buffers, EntryWriter &entry) {
  ArrayRef<int64_t> shape = op.getType().getShape();
  int64_t width = shape.back();
  int64_t rowsPerToken = llm::featureCount(op) / width;
  TaskBuilder b(op, buffers, "rows_" + Twine(width));
  Value token = b.workIndex();
  b.when(b.less(token, tokenCount(b, op)), [&] {
    b.repeat(rowsPerToken, [&](Value inToken) {
      SmallVector<Value> leading = rowIndices(b, shape, b.linear(token, rowsPerToken, inToken));
      RegionRow row(b, op.getBody(), leading);
      b.repeat(llvm::divideCeilSigned(width, laneCount), [&](Value index) {
        Value first = b.mul(index, laneCount);
        b.inLanes(b.lanesLeft(width, first), {}, [&](Value lane, ValueRange) {
          SmallVector<Value> indices = leading;
          indices.push_back(b.add(first, lane));
          storeElement(b, op, indices, row.element(indices.back()));
          return Value();
        });
      });
    });
  });
  entry.launch(b.finishTasks(tokenCapacity(op)));
}

} // namespace diecast
