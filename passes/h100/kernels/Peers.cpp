// The handshakes between GPUs. The kernel before has stored its results in the peers' inboxes, so a
// handshake only has to say that it has ended. Each has flags of its own, which take the number of
// the step, so no flag is ever cleared.

#include "passes/h100/kernels/Kernels.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {

static void meetPeers(KernelBuilder &b, Value epoch, int64_t gpus) {
  Value flags = b.buffers.newFlags(gpus);
  Value own = b.parameter(flags);
  auto peers = llvm::map_to_vector(b.buffers.peerSlots(flags, gpus, /*rows=*/1, /*standIn=*/0),
                                   [&](Value slot) { return b.parameter(slot); });
  b.create<tile::MeetPeersOp>(epoch, own, peers, format::handshakeLimitSeconds);
}

void awaitExchanges(KernelBuilder &b, llm::MapOp op) {
  int64_t gpus = 0;
  for (llm::ExchangeOp exchange : exchangesAwaitedBy(op)) {
    b.buffers.transfer(exchange);
    if (exchange.isPushed())
      gpus = exchange.getGpuCount();
  }
  if (gpus != 0)
    meetPeers(b, b.load(b.buffers.epoch(), 0, 0), gpus);
}

KernelCall emitBarrier(llm::BarrierOp op, Buffers &buffers) {
  auto layout = tile::LayoutAttr::get(op.getContext(), 1, 1, tile::warpSize, 1, 1);
  KernelBuilder b(op, buffers, "barrier", layout.getWarps());
  // The count may wrap around.
  Value epoch = b.create<arith::AddIOp>(b.load(buffers.epoch(), 0, 0), b.i32(1));
  meetPeers(b, epoch, op.getGpusAttr().getInt());
  b.forEach(b.tileType(1, 1, layout), {},
            [&](KernelBuilder::Element) { b.store(epoch, buffers.epoch(), 0, 0); });
  return b.finish(1);
}

} // namespace diecast
