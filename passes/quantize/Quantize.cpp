// Marks the matrices of matmuls as quantized. The packer does the arithmetic, as it streams them.

#include "passes/Passes.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_QUANTIZE
#include "passes/Passes.h.inc"

namespace {

struct QuantizePass : impl::QuantizeBase<QuantizePass> {
  using QuantizeBase::QuantizeBase;

  void runOnOperation() override {
    if (bits == 0)
      return;
    if (!llvm::is_contained({4, 8}, bits) || !llvm::is_contained({0, 32, 64, 128}, group)) {
      getOperation().emitError("weights take 4 or 8 bits, in groups of 32, 64, 128 or 0 for a row");
      return signalPassFailure();
    }
    // The last matmul is the head. No later layer averages its errors out, so it is int8.
    llvm::StringMap<int64_t> bitsByName;
    StringRef head;
    for (auto matmul : getOperation().getOps<llm::MatmulOp>())
      if (auto weight = matmul.getRhs().getDefiningOp<llm::WeightOp>())
        bitsByName[head = weight.getName()] = bits;
    bitsByName[head] = 8;

    for (auto weight : getOperation().getOps<llm::WeightOp>())
      if (int64_t width = bitsByName.lookup(weight.getName()))
        weight.getResult().setType(weight.getType().cloneWithEncoding(llm::QuantizedAttr::get(
            &getContext(), width, group, /*zeroPoints=*/false, e4m3 && weight.getName() != head)));
  }
};

} // namespace
} // namespace diecast
