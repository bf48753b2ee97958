// Lowers the ops in which a block's threads work together on ordinary registers and memory.

#include "passes/h100/nvvm/Lowering.h"

using namespace mlir;

namespace diecast {
namespace {

/// Combines as a tree, which has a shorter critical path than a chain.
Value combine(ThreadBuilder &b, tile::ReduceKind kind, ArrayRef<Value> values) {
  if (values.size() == 1)
    return values.front();
  Value lhs = combine(b, kind, values.take_front(values.size() / 2));
  Value rhs = combine(b, kind, values.drop_front(values.size() / 2));
  return kind == tile::ReduceKind::Sum ? b.add(lhs, rhs) : b.max(lhs, rhs);
}

/// In a loop, a thread could otherwise overwrite what another has yet to read from the last turn.
void guardReuse(ThreadBuilder &b, Operation *op) {
  if (op->getParentOfType<LoopLikeOpInterface>())
    b.kernel.syncWorkers(b);
}

/// Each warp leaves its part of each row in shared memory, and the result's threads combine them.
ptx::Values combineWarps(ThreadBuilder &b, tile::ReduceOp op, const ThreadView &from,
                         ValueRange partials) {
  int64_t warps = from.layout.getWarpColumns();
  Value base = b.kernel.sharedAddress(b, op);
  auto slot = [&](Value row, Value warp) { return b.linear(b.linear(row, warps, warp), 4, base); };
  guardReuse(b, op);
  for (auto [r, partial] : llvm::enumerate(partials)) {
    Value row = b.add(from.firstRow, from.rowOffset(static_cast<int64_t>(r)));
    Value isWriter = b.equal(from.laneColumn, 0);
    ptx::storeShared(b, slot(row, from.warpColumn), partial,
                     b.both(isWriter, b.less(row, from.rows)));
  }
  b.kernel.syncWorkers(b);

  ThreadView to(b, op.getType());
  ptx::Values totals;
  for (int64_t r = 0; r < to.threadRows; ++r) {
    Value row = b.min(to.row(b, r), from.rows - 1);
    ptx::Values parts;
    for (int64_t warp = 0; warp < warps; ++warp)
      parts.push_back(ptx::loadShared(b, slot(row, b.i32(warp)), b.getF32Type()));
    totals.push_back(combine(b, op.getKind(), parts));
  }
  return totals;
}

ptx::Values lowerReduce(ThreadBuilder &b, tile::ReduceOp op,
                        Lowerings::Operands<tile::ReduceOp> operands) {
  ThreadView view(b, op.getInput().getType());
  ptx::Values registers(operands.getInput());
  ptx::Values partials;
  for (int64_t r = 0; r < view.threadRows; ++r)
    partials.push_back(combine(
        b, op.getKind(), ArrayRef(registers).slice(view.registerAt(r, 0), view.threadColumns)));
  for (int64_t mask = 1; mask < view.layout.getLaneColumns(); mask *= 2)
    for (Value &partial : partials)
      partial = combine(b, op.getKind(), {partial, ptx::shuffleXor(b, partial, mask)});
  return crossesWarps(op) ? combineWarps(b, op, view, partials) : partials;
}

ptx::Values lowerDot(ThreadBuilder &b, tile::DotOp op, Lowerings::Operands<tile::DotOp> operands) {
  tile::Geometry matrix(op.getMatrix().getType());
  ptx::Values sums(operands.getSums());
  for (int64_t c = 0; c < matrix.threadColumns; ++c)
    for (int64_t r = 0; r < matrix.threadRows; ++r) {
      Value weight = b.convert(operands.getMatrix()[matrix.registerAt(r, c)], b.getF32Type());
      sums[r] = b.create<math::FmaOp>(weight, operands.getRow()[c], sums[r]);
    }
  return sums;
}

SmallVector<ptx::Values> lowerDeinterleave(ThreadBuilder &, tile::DeinterleaveOp op,
                                           Lowerings::Operands<tile::DeinterleaveOp> operands) {
  tile::Geometry input(op.getInput().getType());
  bool byRows = op.getEven().getType().getDimSize(0) != input.rows;
  int64_t run = byRows ? input.threadColumns : input.layout.getVector();
  SmallVector<ptx::Values> halves(2);
  for (auto [index, value] : llvm::enumerate(operands.getInput()))
    halves[index / run % 2].push_back(value);
  return halves;
}

ptx::Values lowerSlice(ThreadBuilder &, tile::SliceOp op,
                       Lowerings::Operands<tile::SliceOp> operands) {
  tile::Geometry input(op.getInput().getType());
  int64_t first = op.getFirstAttr().getInt() / input.layout.getColumns() * input.layout.getVector();
  ptx::Values registers;
  for (int64_t r = 0; r < input.threadRows; ++r)
    llvm::append_range(registers,
                       operands.getInput().slice(input.registerAt(r, first),
                                                 tile::Geometry(op.getType()).threadColumns));
  return registers;
}

/// Runs `body` for the indices from `first` to `end`, dealt out to the workers.
void shareOut(ThreadBuilder &b, Value first, int64_t end, function_ref<void(Value)> body) {
  Value begin = b.add(first, ptx::threadIndex(b));
  Value limit = b.i32(end);
  auto loop = b.create<scf::ForOp>(begin, limit, b.i32(b.kernel.workerThreads()));
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(loop.getBody()->getTerminator());
  body(loop.getInductionVar());
}

int64_t slabBytes(tile::SharedType type) { return type.getRows() * rowChunks * chunkBytes; }

void zeroRows(ThreadBuilder &b, Value address, tile::SharedType type, Value firstRow) {
  shareOut(b, b.mul(firstRow, rowChunks), type.getRows() * rowChunks, [&](Value chunk) {
    ptx::Values zeros(4, b.i32(0));
    for (int64_t offset = 0; offset < type.getBytes(); offset += slabBytes(type))
      ptx::storeShared(b, b.add(b.linear(chunk, chunkBytes, address), offset), zeros);
  });
}

void publishToTensorCores(ThreadBuilder &b) {
  ptx::fenceAsyncProxy(b);
  b.kernel.syncWorkers(b);
}

Value lowerShare(ThreadBuilder &b, tile::ShareOp op, Lowerings::Operands<tile::ShareOp> operands) {
  ThreadView view(b, op.getInput().getType(), threadIndexInPlace(b, op));
  Value address = b.kernel.sharedAddress(b, op);
  guardReuse(b, op);
  for (int64_t r = 0; r < view.threadRows; ++r) {
    Value row = view.row(b, r);
    for (int64_t c = 0; c < view.threadColumns; c += view.layout.getVector()) {
      constexpr int64_t chunkColumns = chunkBytes / 2;
      Value chunk = b.div(view.column(b, c), chunkColumns);
      Value slab = b.linear(b.div(chunk, rowChunks), slabBytes(op.getType()), address);
      Value swizzled = b.rem(b.create<arith::XOrIOp>(chunk, row), rowChunks);
      Value place = b.linear(b.linear(row, rowChunks, swizzled), chunkBytes, slab);
      if (view.layout.getVector() < chunkColumns)
        place = b.linear(b.rem(view.column(b, c), chunkColumns), 2, place);
      ptx::storeShared(b, place,
                       operands.getInput().slice(view.registerAt(r, c), view.layout.getVector()));
    }
  }
  if (view.rows < op.getType().getRows())
    zeroRows(b, address, op.getType(), b.i32(view.rows));
  publishToTensorCores(b);
  return address;
}

/// The first barrier puts the block's stores before thread 0's release, and the second puts its
/// acquire before the block's loads.
Value lowerLastArrival(ThreadBuilder &b, tile::LastArrivalOp op,
                       Lowerings::Operands<tile::LastArrivalOp>) {
  Value slot = b.kernel.sharedAddress(b, op);
  Value last = b.sub(b.lowered(op.getExpected()), 1);
  b.kernel.syncWorkers(b);
  b.when(b.equal(ptx::threadIndex(b), 0), [&] {
    Value counter = globalAddress(b, op.getCounters(), b.lowered(op.getIndex()), b.i32(0));
    ptx::storeShared(b, slot, ptx::atomicIncrement(b, counter, last));
  });
  b.kernel.syncWorkers(b);
  return b.equal(ptx::loadShared(b, slot, b.getI32Type()), last);
}

void lowerPrefetch(ThreadBuilder &b, tile::PrefetchOp op, Lowerings::Operands<tile::PrefetchOp>) {
  constexpr int64_t lineBits = 1024;
  MemRefType type = op.getBuffer().getType();
  int64_t lineElements = lineBits / type.getElementTypeBitWidth();
  shareOut(b, b.i32(0), llvm::divideCeilSigned(type.getDimSize(1), lineElements), [&](Value line) {
    Value column = b.mul(line, lineElements);
    ptx::prefetch(b, globalAddress(b, op.getBuffer(), b.i32(0), column));
  });
}

} // namespace

bool crossesWarps(tile::ReduceOp op) {
  tile::Geometry input(op.getInput().getType());
  return input.layout.getWarpColumns() > 1 ||
         (input.rows > 1 && input.layout != tile::Geometry(op.getType()).layout);
}

void addCollectiveLowerings(Lowerings &lowerings) {
  lowerings.add<tile::ReduceOp>(lowerReduce);
  lowerings.add<tile::UniformOp>(
      [](auto &b, auto, auto operands) { return ptx::uniform(b, operands.getInput().front()); });
  lowerings.add<tile::DotOp>(lowerDot);
  lowerings.add<tile::DeinterleaveOp>(lowerDeinterleave);
  lowerings.add<tile::SliceOp>(lowerSlice);
  lowerings.add<tile::ShareOp>(lowerShare);
  lowerings.add<tile::LastArrivalOp>(lowerLastArrival);
  lowerings.add<tile::SyncOp>([](auto &b, auto, auto) { b.kernel.syncWorkers(b); });
  lowerings.add<tile::PrefetchOp>(lowerPrefetch);
  lowerings.add<tile::ClearRowsOp>([](auto &b, auto op, auto) {
    zeroRows(b, b.lowered(op.getTile()), op.getTile().getType(), b.lowered(op.getFirst()));
    publishToTensorCores(b);
  });
}

} // namespace diecast
