// Marks the matrices of matmuls as quantized. The packer does the arithmetic, as it streams them.

#include "passes/Passes.h"
#include "passes/quantize/Allocation.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_QUANTIZE
#include "passes/Passes.h.inc"

namespace {

bool isHeadWeight(llm::WeightOp weight) { return weight.getRole() == llm::WeightRole::Head; }

bool isLookedUpById(llm::WeightOp weight) {
  return weight.getRole() == llm::WeightRole::Embedding &&
         llvm::any_of(weight->getUsers(), [](Operation *user) {
           auto gather = dyn_cast<llm::GatherOp>(user);
           return gather && isa<BlockArgument>(gather.getIds());
         });
}

struct QuantizePass : impl::QuantizeBase<QuantizePass> {
  using QuantizeBase::QuantizeBase;

  void runOnOperation() override {
    std::optional<format::QuantType> type = format::quantTypeNamed(quant);
    if (!type || !infoOf(*type).isOption || !llvm::is_contained({0, 32, 64, 128}, group)) {
      getOperation().emitError("weights take int4, int8 or fp8, in groups of 32, 64, 128 or 0 for "
                               "a row");
      return signalPassFailure();
    }
    if (type == format::QuantType::None)
      return;
    if (mixed && (type != format::QuantType::Int4 || group != 32)) {
      getOperation().emitError("mixed formats start from int4 in groups of 32");
      return signalPassFailure();
    }
    auto formatOf = [&](format::QuantType elements) {
      return format::WeightFormat{.quantType = elements,
                                  .groupSize = group,
                                  .offsets =
                                      mixed ? format::Offsets::InScales : format::Offsets::None};
    };
    SmallVector<SiblingMatrices> layers = findSiblingMatrices(getOperation());
    for (SiblingMatrices &siblings : layers)
      llvm::erase_if(siblings.weights, isHeadWeight);
    llvm::erase_if(layers,
                   [](const SiblingMatrices &siblings) { return siblings.weights.empty(); });
    if (mixed)
      allocateBits(layers);
    llvm::StringMap<format::WeightFormat> byName;
    for (const SiblingMatrices &siblings : layers)
      for (llm::WeightOp weight : siblings.weights)
        byName[weight.getName()] = formatOf(mixed ? format::integerType(siblings.bits) : *type);
    // No later layer averages out the errors of the head, so it keeps more bits.
    for (auto weight : getOperation().getOps<llm::WeightOp>())
      if (isHeadWeight(weight) || (mixed && isLookedUpById(weight)))
        byName[weight.getName()] =
            formatOf(mixed ? format::QuantType::Int6 : format::QuantType::Int8);

    // A drafter may come quantized already.
    for (auto weight : getOperation().getOps<llm::WeightOp>())
      if (auto found = byName.find(weight.getName());
          found != byName.end() && !llm::quantizationOf(weight.getType()))
        llm::setFormat(weight, found->second);
  }
};

} // namespace
} // namespace diecast
