// On any target, a map that computes something is inlined only into its one reader.

#include "passes/fuse/Prologues.h"

using namespace mlir;

namespace diecast {

void fusePrologues(func::FuncOp function, ProloguePolicy policy) {
  visitBackwards(function.front(), [&](Operation *op) {
    auto kernel = dyn_cast<llm::KernelOpInterface>(op);
    // What one map reads of another is the matter of the elementwise fusion.
    if (!kernel || isa<llm::MapOp>(op))
      return;
    for (Region &input : kernel.getInputRegions()) {
      auto refuse = [&](llm::MapOp producer) -> Refusal {
        if (Refusal reason = policy(kernel, producer))
          return reason;
        return isView(producer) || isReadOnlyBy(producer, input) ? nullptr
                                                                 : "several kernels read it";
      };
      inlineProducers(input, refuse, "prologue");
    }
  });
}

} // namespace diecast
