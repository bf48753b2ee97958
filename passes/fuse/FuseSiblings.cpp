// Joins matmuls that read one input, such as Q, K and V, into one kernel.

#include "passes/Passes.h"
#include "passes/fuse/Inlining.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_FUSESIBLINGS
#include "passes/Passes.h.inc"

namespace {

/// Each part adds its own epilogue to the kernel's code, and its buffers to the parameters.
constexpr unsigned partLimit = 8;

Refusal refuseJoining(llm::FusedMatmulOp first, llm::FusedMatmulOp later) {
  SetVector<Value> needed;
  getUsedValuesDefinedAbove(later.getParts(), needed);
  auto isReady = [&](Value value) {
    return !value.getDefiningOp() || value.getDefiningOp()->isBeforeInBlock(first);
  };
  if (first.getNumResults() + later.getNumResults() > partLimit)
    return "the kernel would have too many parts";
  if (first.getWeightFormat() != later.getWeightFormat())
    return "its weights have another format than those of the matmul before it";
  if (first.getGroups() != later.getGroups())
    return "its rows go to other experts than those of the matmul before it";
  if (!llvm::all_of(needed, isReady))
    return "its epilogue needs a tensor that is made after the matmul before it";
  return nullptr;
}

llm::FusedMatmulOp join(llm::FusedMatmulOp first, llm::FusedMatmulOp later) {
  SmallVector<Type> types(first.getResultTypes());
  llvm::append_range(types, later.getResultTypes());
  auto joined =
      OpBuilder(first).create<llm::FusedMatmulOp>(first.getLoc(), types, first.getGroups());
  joined.getInput().takeBody(first.getInput());
  joined.getParts().takeBody(first.getParts());
  auto &parts = joined.getParts().front().getOperations();
  parts.splice(parts.end(), later.getParts().front().getOperations());
  first.replaceAllUsesWith(joined.getResults().take_front(first.getNumResults()));
  later.replaceAllUsesWith(joined.getResults().take_back(later.getNumResults()));
  first.erase();
  later.erase();
  return joined;
}

struct FuseSiblingsPass : impl::FuseSiblingsBase<FuseSiblingsPass> {
  void runOnOperation() override {
    llvm::MapVector<Value, SmallVector<llm::FusedMatmulOp>> byInput;
    for (auto matmul : getOperation().getOps<llm::FusedMatmulOp>())
      if (Value input = plainRead(matmul.getInput()))
        byInput[input].push_back(matmul);
    for (auto &[input, siblings] : byInput) {
      llm::FusedMatmulOp open = siblings.front();
      for (llm::FusedMatmulOp next : llvm::drop_begin(siblings)) {
        Refusal reason = refuseJoining(open, next);
        if (reason)
          remarkOnRefusal(next, "siblings", reason);
        open = reason ? next : join(open, next);
      }
    }
  }
};

} // namespace
} // namespace diecast
