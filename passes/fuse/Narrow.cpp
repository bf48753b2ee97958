// Chooses which tensors are stored in 16 bits. All others, the residual stream among them, stay
// f32.

#include "passes/Passes.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_NARROW
#include "passes/Passes.h.inc"

namespace {

Type weightElementType(llm::FusedMatmulOp matmul) {
  return matmul.getPartOps().front().getWeightType().getElementType();
}

void retype(Value tensor, Type element) {
  tensor.setType(llm::typeOf(tensor).clone(element));
  for (Operation *user : tensor.getUsers())
    if (auto reshape = dyn_cast<llm::ReshapeOp>(user))
      retype(reshape, element);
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

struct NarrowPass : impl::NarrowBase<NarrowPass> {
  using NarrowBase::NarrowBase;

  void runOnOperation() override {
    auto matmuls = getOperation().getOps<llm::FusedMatmulOp>();
    Type element =
        matmuls.empty() ? BFloat16Type::get(&getContext()) : weightElementType(*matmuls.begin());
    for (Operation &op : getOperation().front()) {
      if (!isa<llm::MapOp, llm::FusedMatmulOp, llm::AttentionOp>(op))
        continue;
      for (Value result : op.getResults())
        if (isa_and_present<llm::CacheAttr>(llm::destinationOf(result)) ||
            (!cachesOnly && llvm::all_of(readersOf(result), [&](Operation *reader) {
              return feedsProduct(reader, element);
            })))
          retype(result, element);
    }
    if (!cachesOnly)
      for (llm::FusedMatmulOp matmul : matmuls)
        ensureNarrowInput(matmul);
  }
};

} // namespace
} // namespace diecast
