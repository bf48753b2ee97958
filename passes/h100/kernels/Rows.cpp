// The kernel of a map, such as a gather or a norm.

#include "passes/h100/kernels/Kernels.h"
#include "passes/h100/kernels/RowProgram.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {

KernelCall emitRows(llm::MapOp op, tile::RowScheduleAttr schedule, Buffers &buffers) {
  ArrayRef<int64_t> shape = op.getType().getShape();
  int64_t width = shape.back();
  int64_t rowsPerToken = llm::featureCount(op) / width;
  tile::LayoutAttr layout = schedule.getLayout();
  KernelBuilder b(op, buffers, "rows_" + Twine(width), layout.getWarps());
  if (hasTokenPerSequence(op))
    b.prefetchVectors(op);

  Value firstRow = b.mul(b.blockIndex(0), layout.getRows());
  KernelBuilder::Domain domain(b.tileType(layout.getRows(), schedule.getChunk(), layout),
                               b.sub(b.mul(tokenCount(b, op), rowsPerToken), firstRow));
  auto leadingIndices = [&](Value row) { return rowIndices(b, shape, b.add(firstRow, row)); };
  RowProgram program(b, op.getBody(), domain, leadingIndices);

  Value blockColumn = b.mul(b.blockIndex(1), schedule.getColumns());
  auto side = llm::SideOutputsOp::of(op);
  auto storeChunk = [&](Value iteration, ValueRange sums) -> KernelBuilder::Values {
    Value first = b.linear(iteration, schedule.getChunk(), blockColumn);
    if (width % schedule.getColumns() != 0)
      domain.columns = b.sub(b.i32(width), first);
    auto terms = b.mapToAll(domain, program.inputs(), [&](KernelBuilder::Element at) {
      SmallVector<Value> indices = leadingIndices(at.row);
      indices.push_back(b.add(first, at.column));
      Value element = program.element(at, indices.back());
      storeElement(b, op, indices, element);
      return side
                 ? KernelBuilder::Values{storeSideElement(b, side, indices[0], indices[1], element)}
                 : KernelBuilder::Values();
    });
    if (!side)
      return {};
    return {b.map(domain.type, {sums[0], terms[0]},
                  [&](KernelBuilder::Element at) { return b.add(at.inputs[0], at.inputs[1]); })};
  };
  KernelBuilder::Values sums;
  if (side)
    sums.push_back(b.fill(domain.type, 0));
  sums = b.loop(schedule.getColumns() / schedule.getChunk(), sums, storeChunk);
  if (side) {
    Value total = b.reduce(tile::ReduceKind::Sum, sums[0]);
    b.forEach({total.getType(), domain.rows}, total, [&](KernelBuilder::Element at) {
      b.store(at.inputs[0], buffers.of(side.getSums()), 0, b.add(firstRow, at.row));
    });
  }
  return b.finish(llvm::divideCeilSigned(tokenCapacity(op) * rowsPerToken, layout.getRows()),
                  llvm::divideCeilSigned(width, schedule.getColumns()));
}

} // namespace diecast
