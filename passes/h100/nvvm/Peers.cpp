// Lowers the handshake between GPUs, in which thread p serves the peer p.
//
// The stores of earlier kernels happen before the dependency wait, and so before the release of the
// flag. The peer's acquire then happens before the barrier, and so before the loads of its block.

#include "passes/h100/nvvm/Lowering.h"

using namespace mlir;

namespace diecast {
namespace {

// The columns of a row of flags. The peer writes the first, and this GPU the second.
constexpr int64_t hasArrived = 0;
constexpr int64_t wasSignalled = 1;

void awaitFlag(ThreadBuilder &b, Value flag, Value epoch, int64_t seconds) {
  Value deadline = b.add(ptx::nanoseconds(b), seconds * 1'000'000'000);
  b.create<scf::WhileOp>(
      TypeRange(), ValueRange(),
      [&](OpBuilder &at, Location loc, ValueRange) {
        ScalarBuilder inner(loc, at);
        Value isDue = inner.negate(inner.equal(ptx::loadAcquire(inner, flag), epoch));
        inner.create<scf::ConditionOp>(isDue, ValueRange());
      },
      [&](OpBuilder &at, Location loc, ValueRange) {
        ScalarBuilder inner(loc, at);
        ptx::trap(inner, inner.less(deadline, ptx::nanoseconds(inner)));
        inner.create<scf::YieldOp>();
      });
}

void lowerMeetPeers(ThreadBuilder &b, tile::MeetPeersOp op,
                    Lowerings::Operands<tile::MeetPeersOp>) {
  Value peer = ptx::threadIndex(b);
  Value epoch = b.lowered(op.getEpoch());
  b.when(b.less(peer, op.getPeers().size()), [&] {
    Value theirs = b.lowered(op.getPeers().front());
    for (auto [index, slot] : llvm::drop_begin(llvm::enumerate(op.getPeers())))
      theirs = b.select(b.equal(peer, index), b.lowered(slot), theirs);
    // A release of the system's scope is slow, and the blocks of later waves can do without.
    Value signalled = globalAddress(b, op.getFlags(), peer, b.i32(wasSignalled));
    b.when(b.negate(b.equal(ptx::loadRelaxed(b, signalled), epoch)), [&] {
      ptx::storeRelease(b, theirs, epoch);
      ptx::storeRelaxed(b, signalled, epoch);
    });
    awaitFlag(b, globalAddress(b, op.getFlags(), peer, b.i32(hasArrived)), epoch,
              op.getSecondsAttr().getInt());
  });
  b.kernel.syncWorkers(b);
}

} // namespace

void addPeerLowerings(Lowerings &lowerings) { lowerings.add<tile::MeetPeersOp>(lowerMeetPeers); }

} // namespace diecast
