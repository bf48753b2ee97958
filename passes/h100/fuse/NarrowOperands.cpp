// Stores the tensors that only feed the tensor cores in 16 bits. All others, the residual stream
// among them, stay f32.

#include "passes/Passes.h"
#include "passes/h100/KernelChoice.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_NARROWOPERANDS
#include "passes/Passes.h.inc"

namespace {

Type weightElementType(llm::FusedMatmulOp matmul) {
  return matmul.getPartOps().front().getWeightType().getElementType();
}

/// Whether `reader` hands its element straight to a product with operands of type `element`.
bool feedsProduct(Operation *reader, Type element) {
  Region *region = reader->getParentRegion();
  if (auto matmul = dyn_cast<llm::FusedMatmulOp>(region->getParentOp()))
    return region == &matmul.getInput() && plainRead(*region) &&
           weightElementType(matmul) == element;
  auto attention = dyn_cast<llm::AttentionOp>(region->getParentOp());
  return attention && region == &attention.getQuery() && plainRead(*region);
}

/// The tensor cores read a GEMM's input from memory, so one that others need in f32 gets a copy.
void ensureNarrowInput(llm::FusedMatmulOp matmul) {
  Value input = plainRead(matmul.getInput());
  Type element = weightElementType(matmul);
  if (!input || runsAsGemv(matmul) || roundsItsInput(matmul) ||
      getElementTypeOrSelf(input) == element)
    return;
  ScalarBuilder b(matmul.getLoc(), matmul);
  Value copy = buildCopy(b, llm::typeOf(input).clone(element), input);
  input.replaceUsesWithIf(copy, [&](OpOperand &use) {
    return use.getOwner()->getParentRegion() == &matmul.getInput();
  });
}

struct NarrowOperandsPass : impl::NarrowOperandsBase<NarrowOperandsPass> {
  void runOnOperation() override {
    Type element = cacheTypeOf(getOperation());
    if (!element)
      return signalPassFailure();
    auto isOperand = [&](Operation *reader) { return feedsProduct(reader, element); };
    for (auto kernel : getOperation().getOps<llm::KernelOpInterface>())
      for (Value result : kernel->getResults())
        if (!result.use_empty() && llvm::all_of(readersOf(result), isOperand))
          retype(result, element);
    for (auto matmul : getOperation().getOps<llm::FusedMatmulOp>())
      ensureNarrowInput(matmul);
  }
};

} // namespace
} // namespace diecast
