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
    std::optional<format::QuantType> type = format::quantTypeNamed(quant);
    if (!type || !infoOf(*type).hasQuantizer || !llvm::is_contained({0, 32, 64, 128}, group)) {
      getOperation().emitError("weights take int4, int8 or fp8, in groups of 32, 64, 128 or 0 for "
                               "a row");
      return signalPassFailure();
    }
    if (type == format::QuantType::None)
      return;
    llvm::StringMap<format::QuantType> typeByName;
    // A router is small, and an error in it sends a token to another expert.
    for (auto weight : getOperation().getOps<llm::WeightOp>())
      if (weight.getRole() != llm::WeightRole::Router &&
          llvm::any_of(weight->getUses(), [](OpOperand &use) {
            return isa<llm::MatmulOp, llm::GroupedMatmulOp>(use.getOwner()) &&
                   use.getOperandNumber() == 1;
          }))
        typeByName[weight.getName()] = *type;
    // No later layer averages out the errors of the head, so it is int8.
    for (auto weight : getOperation().getOps<llm::WeightOp>())
      if (weight.getRole() == llm::WeightRole::Head)
        typeByName[weight.getName()] = format::QuantType::Int8;

    // A drafter may come quantized already.
    for (auto weight : getOperation().getOps<llm::WeightOp>())
      if (auto found = typeByName.find(weight.getName());
          found != typeByName.end() && !llm::quantizationOf(weight.getType()))
        weight.getResult().setType(weight.getType().cloneWithEncoding(
            llm::QuantizedAttr::get(&getContext(), found->second, group, /*zeroPoints=*/false)));
  }
};

} // namespace
} // namespace diecast
