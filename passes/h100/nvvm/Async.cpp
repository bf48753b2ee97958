// Lowers the ops of Hopper's asynchronous units: mbarriers, TMA and the tensor cores.

#include "passes/h100/nvvm/Lowering.h"

using namespace mlir;

namespace diecast {
namespace {

constexpr int64_t slabRowBytes = 128;
/// The depth of one wgmma.
constexpr int64_t wgmmaDepth = 16;

/// The matrix descriptors of a shared tile, one for each wgmma along the depth.
class Descriptors {
public:
  /// If `depthIsRows`, the tile is [K, N], which the ISA calls MN-major.
  Descriptors(ThreadBuilder &b, Value address, tile::SharedType type, bool depthIsRows)
      : b(b), slabBytes(type.getRows() * slabRowBytes), depthIsRows(depthIsRows) {
    // Offsets are in units of 16 bytes. The stride offset leads to the next eight rows; the leading
    // offset to the next slab, and goes unused if the depth runs along the rows' 128 bytes.
    constexpr int64_t swizzle128 = int64_t{1} << 62;
    int64_t stride = 8 * slabRowBytes / 16;
    int64_t leading = depthIsRows ? slabBytes / 16 : 1;
    // ptxas would keep every descriptor of a fixed address in registers, all through the loops.
    if (b.kernel.isCrowded())
      address = ptx::uniform(b, address);
    Value start = b.create<arith::ExtUIOp>(b.getI64Type(), b.div(b.rem(address, 1 << 18), 16));
    first = b.add(start, swizzle128 | stride << 32 | leading << 16);
  }

  Value at(int64_t k) const {
    int64_t bytes = depthIsRows
                        ? k * slabRowBytes
                        : k / tile::swizzleColumns * slabBytes + k % tile::swizzleColumns * 2;
    return b.add(first, bytes / 16);
  }

private:
  ThreadBuilder &b;
  int64_t slabBytes;
  bool depthIsRows;
  Value first;
};

/// wgmma numbers a thread's registers in pairs of columns, first both rows and then the next pair.
/// That holds for accumulators and for A.
SmallVector<int64_t> fragmentOrder(const tile::Geometry &tile) {
  SmallVector<int64_t> order;
  for (int64_t c = 0; c < tile.threadColumns; c += 2)
    for (int64_t r : {0, 1})
      order.append({tile.registerAt(r, c), tile.registerAt(r, c + 1)});
  return order;
}

ptx::Values toFragments(Type type, ValueRange registers) {
  return llvm::map_to_vector(fragmentOrder(tile::Geometry(type)),
                             [&](int64_t index) { return registers[index]; });
}

ptx::Values fromFragments(Type type, ValueRange fragments) {
  ptx::Values registers(fragments.size());
  for (auto [index, fragment] : llvm::zip(fragmentOrder(tile::Geometry(type)), fragments))
    registers[index] = fragment;
  return registers;
}

/// A pending tile is in fragment order, with 16-bit elements in pairs.
ptx::Values toWords(ThreadBuilder &b, Type type, ValueRange registers) {
  if (!tile::isRegisterTile(type))
    return registers;
  return ptx::packWords(b, toFragments(type, registers));
}

/// Whatever wgmma reads from registers is pinned before the fence, or LLVM would compute some of it
/// after.
ptx::Values toPending(ThreadBuilder &b, Type type, ValueRange registers) {
  ptx::Values words = toWords(b, type, registers);
  return tile::isRegisterTile(type) ? ptx::pin(b, words) : words;
}

ptx::Values lowerMma(ThreadBuilder &b, tile::MmaOp op, Lowerings::Operands<tile::MmaOp> operands) {
  ptx::Values sums;
  if (op.getSums())
    sums = toPending(b, op.getSums().getType(), operands.getSums());

  tile::SharedType bType = op.getB().getType();
  Descriptors bDescriptors(b, b.lowered(op.getB()), bType, op.getTransposed());
  std::optional<Descriptors> aDescriptors;
  ptx::Values aWords;
  if (auto shared = dyn_cast<tile::SharedType>(op.getA().getType())) {
    Value address = b.lowered(op.getA());
    if (shared.getRows() > tile::warpgroupRows) {
      Value warpgroup = b.div(ptx::uniformWarpIndex(b), tile::warpgroupWarps);
      address = b.linear(warpgroup, tile::warpgroupRows * slabRowBytes, address);
    }
    // LLVM would keep all descriptors of deep e4m3 queries in registers throughout the loop.
    if (op.getDepth() > tile::swizzleColumns)
      address = ptx::pin(b, address).front();
    aDescriptors.emplace(b, address, shared, /*depthIsRows=*/false);
  } else {
    aWords = toWords(b, op.getA().getType(), operands.getA());
  }

  // Weights go to the tensor cores in batches, so that each is unpacked while the last is
  // multiplied.
  int64_t depth = op.getTransposed() ? bType.getRows() : bType.getColumns();
  if (op.getDepth() != 0)
    depth = op.getDepthAttr().getInt();
  int64_t batchDepth = op.getA().getDefiningOp<tile::DequantizeOp>() ? 2 * wgmmaDepth : depth;
  for (int64_t k = 0; k < depth; k += wgmmaDepth) {
    if (k % batchDepth == 0) {
      if (tile::isRegisterTile(op.getA().getType())) {
        auto batch = MutableArrayRef(aWords).slice(k / wgmmaDepth * 4, batchDepth / wgmmaDepth * 4);
        llvm::copy(ptx::pin(b, ArrayRef<Value>(batch)), batch.begin());
      }
      ptx::wgmmaFence(b);
    }
    ptx::Values a = aDescriptors ? ptx::Values{aDescriptors->at(k)}
                                 : ptx::Values(ArrayRef(aWords).slice(k / wgmmaDepth * 4, 4));
    sums = ptx::wgmma(b,
                      {bType.getElementType(), op.getType().getTile().getDimSize(1), a,
                       bDescriptors.at(k), op.getTransposed(), op.getE4m3()},
                      sums);
  }
  ptx::wgmmaCommit(b);
  return sums;
}

template <typename Op>
Value barrierAddress(ThreadBuilder &b, Op op) {
  return b.linear(b.lowered(op.getIndex()), sizeof(uint64_t), b.lowered(op.getBarriers()));
}

Value lowerBarriers(ThreadBuilder &b, tile::BarriersOp op, Lowerings::Operands<tile::BarriersOp>) {
  Value address = b.kernel.sharedAddress(b, op);
  Value isFirst = b.equal(ptx::threadIndex(b), 0);
  for (uint64_t index = 0; index < op.getCount(); ++index)
    ptx::mbarrierInit(b, b.add(address, index * sizeof(uint64_t)), op.getArrivalsAttr().getInt(),
                      isFirst);
  return address;
}

void lowerCopy(ThreadBuilder &b, tile::CopyOp op, Lowerings::Operands<tile::CopyOp>) {
  // Boxes follow each other down a swizzle span, and spans follow each other.
  int64_t boxBytes = tile::boxStride(op.getMap().getType().getRows()) * slabRowBytes;
  Value barrier = barrierAddress(b, op);
  int64_t boxes = std::ssize(op.getRows());
  Value destination = b.lowered(op.getTile());
  auto rows = llvm::map_to_vector(op.getRows(), [&](Value row) { return b.lowered(row); });
  Value receivers;
  if (auto stride = static_cast<int64_t>(op.getMulticast())) {
    Value rank = ptx::clusterRank(b);
    Value own = b.rem(b.div(rank, stride), boxes);
    destination = b.linear(own, boxBytes, destination);
    int64_t sharers = 1;
    for (int64_t box = 1; box < boxes; ++box) {
      rows[0] = b.select(b.equal(own, box), rows[box], rows[0]);
      sharers |= int64_t{1} << (box * stride);
    }
    rows.truncate(1);
    receivers = boxes == b.kernel.clusterBlocks()
                    ? b.i32(sharers)
                    : b.shiftLeft(b.i32(sharers), b.sub(rank, b.mul(own, stride)));
  }
  for (int64_t slab = 0; slab < op.getTile().getType().getColumns() / tile::swizzleColumns;
       ++slab) {
    Value column = b.add(b.lowered(op.getColumn()), slab * tile::swizzleColumns);
    for (int64_t box = 0; box < std::ssize(rows); ++box)
      ptx::copyTensor(b,
                      {b.add(destination, (slab * boxes + box) * boxBytes), b.lowered(op.getMap()),
                       column, rows[box], barrier, op.getEvictFirst(), receivers});
  }
}

void lowerArrive(ThreadBuilder &b, tile::BarrierArriveOp op,
                 Lowerings::Operands<tile::BarrierArriveOp>) {
  Value address = barrierAddress(b, op);
  if (b.kernel.clusterBlocks() == 1)
    return ptx::mbarrierArrive(b, address, ptx::elect(b));
  Value lane = b.rem(ptx::threadIndex(b), tile::warpSize);
  Value sends = b.less(lane, b.kernel.clusterBlocks());
  // The diagonal block of 2 x 2 does not wait for this one, which could so arrive a phase ahead.
  if (b.kernel.clusterBlocks() == 4)
    sends = b.both(sends, b.negate(b.equal(lane, b.flipBits(ptx::clusterRank(b), 3))));
  ptx::mbarrierArriveIn(b, lane, address, sends);
}

void addTensorCoreLowerings(Lowerings &lowerings) {
  lowerings.add<tile::MmaOp>(lowerMma);
  lowerings.add<tile::MmaBeginOp>([](auto &b, auto op, auto operands) {
    return toPending(b, op.getTile().getType(), operands.getTile());
  });
  lowerings.add<tile::MmaThrottleOp>([](auto &b, auto, auto operands) {
    ptx::wgmmaWait(b, 1, {});
    return ptx::Values(operands.getPending());
  });
  lowerings.add<tile::MmaWaitOp>([](auto &b, auto op, auto operands) {
    return fromFragments(op.getType(), ptx::wgmmaWait(b, static_cast<int64_t>(op.getLater()),
                                                      operands.getPending()));
  });
}

void addRingLowerings(Lowerings &lowerings) {
  lowerings.add<tile::SlotsOp>(
      [](auto &b, auto op, auto) { return b.kernel.sharedAddress(b, op); });
  lowerings.add<tile::SlotOp>([](auto &b, auto op, auto) {
    return b.linear(b.lowered(op.getIndex()), op.getType().getBytes(), b.lowered(op.getSlots()));
  });
  lowerings.add<tile::BarriersOp>(lowerBarriers);
  lowerings.add<tile::PublishBarriersOp>([](auto &b, auto, auto) {
    ptx::fenceMbarrierInit(b);
    ptx::fenceAsyncProxy(b);
    if (b.kernel.clusterBlocks() * b.kernel.splitCount() > 1)
      ptx::clusterBarrier(b);
    else
      ptx::barrier(b, 0, b.kernel.allThreads());
  });
  lowerings.add<tile::BarrierWaitOp>([](auto &b, auto op, auto) {
    ptx::mbarrierWait(b, barrierAddress(b, op), b.lowered(op.getParity()));
  });
  lowerings.add<tile::BarrierExpectOp>([](auto &b, auto op, auto) {
    ptx::mbarrierExpect(b, barrierAddress(b, op), b.i32(op.getBytesAttr().getInt()));
  });
  lowerings.add<tile::BarrierArriveOp>(lowerArrive);
  lowerings.add<tile::CopyOp>(lowerCopy);
  lowerings.add<tile::ProxyFenceOp>([](auto &b, auto, auto) { ptx::fenceAsyncProxy(b); });
  lowerings.add<tile::PrefetchMapOp>(
      [](auto &b, auto op, auto) { ptx::prefetchTensorMap(b, b.lowered(op.getMap())); });
}

} // namespace

void addAsyncLowerings(Lowerings &lowerings) {
  addTensorCoreLowerings(lowerings);
  addRingLowerings(lowerings);
  lowerings.add<tile::BlockIndexOp>(
      [](auto &b, auto op, auto) { return ptx::blockIndex(b, op.getAxisAttr().getInt()); });
  lowerings.add<tile::WarpIndexOp>([](auto &b, auto, auto) { return ptx::uniformWarpIndex(b); });
  lowerings.add<tile::ElectOp>([](auto &b, auto, auto) { return ptx::elect(b); });
  lowerings.add<tile::SetRegistersOp>([](auto &b, auto op, auto) {
    ptx::setRegisters(b, op.getCountAttr().getInt(), op.getGrow());
  });
  lowerings.add<tile::ReleaseDependentsOp>([](auto &b, auto, auto) { ptx::launchDependents(b); });
  lowerings.add<tile::AwaitInputsOp>([](auto &b, auto, auto) { ptx::waitForPrerequisites(b); });
}

} // namespace diecast
