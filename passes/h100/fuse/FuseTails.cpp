// An op that needs whole rows of a matmul, such as a route, a norm or a sum over experts, cannot be
// its epilogue. With one token it is so small that a launch takes longer than its work, so the last
// block of the matmul to finish does that work. This pays for a fence and an atomic in each block.

#include "passes/Passes.h"
#include "passes/fuse/Inlining.h"
#include "passes/h100/KernelChoice.h"
#include "passes/h100/schedule/Card.h"
#include "passes/h100/schedule/Traffic.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_FUSETAILS
#include "passes/Passes.h.inc"

namespace {

/// Whether one block is done with the op before a kernel of its own would have started.
bool isSmallEnoughForOneBlock(Operation *op) {
  double spare = card::launchSeconds - card::fenceSeconds - card::roundTripSeconds;
  return static_cast<double>(bytesReadAndWritten(op)) <= spare * card::Fitted().cacheBytesPerSecond;
}

struct FuseTailsPass : impl::FuseTailsBase<FuseTailsPass> {
  void runOnOperation() override {
    auto entry = getOperation()->getAttrOfType<llm::EntryAttr>(llm::EntryAttr::key);
    if (!entry || entry.getTokens() != 1)
      return;
    bool followsMatmul = false;
    for (auto op : getOperation().getOps<llm::KernelOpInterface>()) {
      // The head may be launched apart from the layers, and starts where the masks are read.
      bool qualifies = followsMatmul && isa<llm::MapOp, llm::RouteOp>(op.getOperation()) &&
                       !isa_and_present<llm::DrawAttr>(op.getDestinationOf(0)) &&
                       exchangesReadBy(op).empty();
      if (qualifies && isSmallEnoughForOneBlock(op))
        op->setAttr(tailKey, UnitAttr::get(&getContext()));
      else if (qualifies)
        remarkOnRefusal(op, "tails", "one block would take longer over it than a launch does");
      followsMatmul = isTail(op) || isa<llm::FusedMatmulOp>(op.getOperation());
    }
  }
};

} // namespace
} // namespace diecast
