// The kernel of a map, such as a gather or a norm.

#include "passes/h100/kernels/Kernels.h"
#include "passes/h100/kernels/RowProgram.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {

static int64_t rowTileCount(llm::MapOp op, tile::RowScheduleAttr schedule) {
  int64_t rows = tokenCapacity(op) * llm::featureCount(op) / op.getType().getShape().back();
  return llvm::divideCeilSigned(rows, schedule.getLayout().getRows());
}

static void computeRowTile(KernelBuilder &b, llm::MapOp op, tile::RowScheduleAttr schedule,
                           Value rowTile, Value columnTile) {
  ArrayRef<int64_t> shape = op.getType().getShape();
  int64_t width = shape.back();
  int64_t rowsPerToken = llm::featureCount(op) / width;
  tile::LayoutAttr layout = schedule.getLayout();
  Value firstRow = b.mul(rowTile, layout.getRows());
  KernelBuilder::Domain domain(b.tileType(layout.getRows(), schedule.getChunk(), layout),
                               b.sub(b.mul(tokenCount(b, op), rowsPerToken), firstRow));
  auto leadingIndices = [&](Value row) { return rowIndices(b, shape, b.add(firstRow, row)); };
  RowProgram program(b, op.getBody(), domain, leadingIndices);

  Value blockColumn = b.mul(columnTile, schedule.getColumns());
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
      b.store(at.inputs[0], b.buffers.of(side.getSums()), 0, b.add(firstRow, at.row));
    });
  }
}

KernelCall emitRows(llm::MapOp op, tile::RowScheduleAttr schedule, Buffers &buffers) {
  int64_t width = op.getType().getShape().back();
  KernelBuilder b(op, buffers, "rows_" + Twine(width), schedule.getLayout().getWarps());
  if (hasTokenPerSequence(op))
    b.prefetchVectors(op);
  awaitExchanges(b, op);
  Value rowTile = b.blockIndex(0);
  computeRowTile(b, op, schedule, rowTile, b.blockIndex(1));
  return b.finish(rowTileCount(op, schedule), llvm::divideCeilSigned(width, schedule.getColumns()));
}

void computeRowsAlone(KernelBuilder &b, llm::MapOp op, tile::RowScheduleAttr schedule) {
  b.repeat(rowTileCount(op, schedule),
           [&](Value rowTile) { computeRowTile(b, op, schedule, rowTile, b.i32(0)); });
}

} // namespace diecast
