// Evaluates a region with folds over the rows of a tile.

#include "passes/h100/kernels/RowProgram.h"

using namespace mlir;

namespace diecast {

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

Value RowProgram::ofRow(KernelBuilder::Element at, Value value) {
  IRMapping mapping = bindRow(at);
  return translate(b, value, mapping);
}

Value RowProgram::emitFold(llm::FoldOp fold, KernelBuilder::Domain domain) {
  bool isSum = fold.getKind() == llm::ReduceKind::Sum;
  double neutral = isSum ? -0.0 : -std::numeric_limits<double>::infinity();
  int64_t width = domain.type.getDimSize(1);
  int64_t extent = fold.getExtentAttr().getInt();

  auto addChunk = [&](Value iteration, ValueRange partial) -> SmallVector<Value> {
    Value first = b.mul(iteration, width);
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
