// What may move into a kernel's input on the H100.

#include "passes/Passes.h"
#include "passes/fuse/Prologues.h"
#include "passes/h100/KernelChoice.h"
#include "passes/h100/schedule/Shapes.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_FUSEPROLOGUEH100
#include "passes/Passes.h.inc"

namespace {

Refusal refusePrologue(llm::KernelOpInterface kernel, llm::MapOp producer) {
  if (!exchangesReadBy(producer).empty())
    return "it waits for the other GPUs";
  if (auto attention = dyn_cast<llm::AttentionOp>(kernel.getOperation());
      attention && attention.getType().getDimSize(2) > AttentionShape::sliceLimit &&
      !isView(producer))
    return "attention over so wide a head has no registers to spare";
  auto matmul = dyn_cast<llm::FusedMatmulOp>(kernel.getOperation());
  if (!matmul)
    return nullptr;
  // A norm before a GEMM is for h100-fold-norms.
  if (!runsAsGemv(matmul) && !roundsItsInput(matmul))
    return hasFold(producer.getBody())
               ? leftToOthers
               : "the tensor cores take a GEMM's input straight from memory";
  if (!isView(producer) && !hasFold(producer.getBody()))
    return "every block of the matmul would repeat it, which pays only for a norm";
  return nullptr;
}

struct FusePrologueH100Pass : impl::FusePrologueH100Base<FusePrologueH100Pass> {
  void runOnOperation() override { fusePrologues(getOperation(), refusePrologue); }
};

} // namespace
} // namespace diecast
