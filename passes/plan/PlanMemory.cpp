// Places an entry's temporaries in the arena.
//
// A buffer lives from the first launch that takes it to the last. That holds although kernels
// overlap, because none stores anything until all before it have finished. A transfer counts as
// a part of the launch that follows it.

#include "passes/Passes.h"
#include "runtime/format/Plan.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_PLANMEMORY
#include "passes/Passes.h.inc"

namespace {

SmallVector<plan::ScratchOp> temporariesOf(plan::LaunchOp launch) {
  SmallVector<plan::ScratchOp> temporaries;
  SmallVector<Value> arguments(launch.getArguments());
  for (Operation *op = launch->getPrevNode(); op && !isa<plan::LaunchOp>(op);
       op = op->getPrevNode())
    if (isa<plan::TransferOp>(op))
      llvm::append_range(arguments, op->getOperands());
  for (Value argument : arguments) {
    if (auto map = argument.getDefiningOp<plan::TensorMapOp>())
      argument = map.getBuffer();
    if (auto scratch = argument.getDefiningOp<plan::ScratchOp>())
      temporaries.push_back(scratch);
  }
  return temporaries;
}

class Arena {
public:
  /// Takes the lowest gap that is large enough.
  uint64_t allocate(uint64_t bytes) {
    uint64_t offset = 0;
    for (auto [begin, end] : live) {
      if (begin - offset >= bytes)
        break;
      offset = end;
    }
    live[offset] = llvm::alignTo(offset + bytes, format::bufferAlignment);
    return offset;
  }

  void release(uint64_t offset) { live.erase(offset); }

private:
  std::map<uint64_t, uint64_t> live;
};

struct PlanMemoryPass : impl::PlanMemoryBase<PlanMemoryPass> {
  void runOnOperation() override {
    auto launches = getOperation().getBody().getOps<plan::LaunchOp>();
    DenseMap<Operation *, Operation *> lastLaunch;
    for (plan::LaunchOp launch : launches)
      for (plan::ScratchOp scratch : temporariesOf(launch))
        lastLaunch[scratch] = launch;

    Arena arena;
    DenseSet<Operation *> placed;
    for (plan::LaunchOp launch : launches) {
      SmallVector<plan::ScratchOp> temporaries = temporariesOf(launch);
      for (plan::ScratchOp scratch : temporaries)
        if (placed.insert(scratch).second)
          scratch.setOffset(arena.allocate(scratch.getRows() * plan::rowBytes(scratch)));
      for (plan::ScratchOp scratch : temporaries)
        if (lastLaunch[scratch] == launch)
          arena.release(*scratch.getOffset());
    }
  }
};

} // namespace
} // namespace diecast
