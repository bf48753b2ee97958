// The instruction set that a module is compiled for, and the panels of a weight.

#include "passes/cpu/Target.h"

#include "passes/kernel/Parts.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {

void setCpuFeatures(ModuleOp module, format::CpuFeatures features) {
  std::string names = "+avx2,+fma,+f16c";
  if (features.avx512)
    names += ",+avx512f,+avx512bw,+avx512dq,+avx512vl,+evex512";
  if (features.vnni)
    names += features.avx512 ? ",+avx512vnni" : ",+avxvnni";
  if (features.avx512 && features.bf16)
    names += ",+avx512bf16";
  module->setAttr(plan::cpuFeaturesKey, StringAttr::get(module.getContext(), names));
}

format::CpuFeatures cpuFeaturesOf(ModuleOp module) {
  auto attribute = module->getAttrOfType<StringAttr>(plan::cpuFeaturesKey);
  StringRef names = attribute ? attribute.getValue() : "";
  return {names.contains("avx512f"), names.contains("vnni"), names.contains("bf16")};
}

format::PanelLayout panelLayoutOf(llm::PartOp part) {
  return {llm::weightFormatOf(part.getWeightType()), part.getDepth()};
}

int64_t panelCount(llm::PartOp part) {
  return llvm::divideCeilSigned(part.getFeatureCount() * std::ssize(part.getWeights()),
                                format::panelRows);
}

std::string tuningKey(llm::FusedMatmulOp op) {
  Value result = op.getResult(0);
  if (op.getGroups())
    return kernelName("grouped" + std::to_string(groupRowCapacity(op)), op);
  if (isSingleToken(result))
    return kernelName("gemv", op);
  if (hasTokenPerSequence(result))
    return kernelName("batch" + std::to_string(tokenCapacity(result)), op);
  return kernelName("gemm", op);
}

} // namespace diecast
