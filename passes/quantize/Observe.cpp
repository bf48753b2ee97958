// Puts an llm.observe before the first matmul of each input.

#include "passes/Passes.h"
#include "passes/quantize/Allocation.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_OBSERVE
#include "passes/Passes.h.inc"

namespace {

struct ObservePass : impl::ObserveBase<ObservePass> {
  void runOnOperation() override {
    for (SiblingMatrices &siblings : findSiblingMatrices(getOperation())) {
      OpBuilder b(siblings.matmuls.front());
      auto names = llvm::map_to_vector(siblings.weights,
                                       [](llm::WeightOp weight) { return weight.getName(); });
      b.create<llm::ObserveOp>(siblings.matmuls.front()->getLoc(), siblings.input, siblings.groups,
                               b.getStrArrayAttr(names));
    }
  }
};

} // namespace
} // namespace diecast
