// The ops that h100-fuse-tails has left to the last block of a matmul.
#include "passes/h100/KernelChoice.h"
#include "passes/h100/kernels/Kernels.h"

using namespace mlir;

namespace diecast {

KernelCall finishWithTails(KernelBuilder &b, llm::FusedMatmulOp op, int64_t x, int64_t y) {
  SmallVector<llm::KernelOpInterface> tails = tailsOf(op);
  if (tails.empty())
    return b.finish(x, y);
  Value arrivals = b.parameter(b.buffers.counters("tail_blocks", 1, 1, b.getI32Type()));
  b.when(b.create<tile::LastArrivalOp>(arrivals, b.i32(0), b.i32(x * y)), [&] {
    b.startAgain();
    for (llm::KernelOpInterface tail : tails) {
      if (tail != tails.front())
        b.create<tile::SyncOp>();
      if (auto route = dyn_cast<llm::RouteOp>(tail.getOperation()))
        computeRouteAlone(b, route);
      else
        computeRowsAlone(b, cast<llm::MapOp>(tail.getOperation()),
                         cast<tile::RowScheduleAttr>(tail.getSchedule()));
    }
  });
  return b.finish(x, y);
}

} // namespace diecast
