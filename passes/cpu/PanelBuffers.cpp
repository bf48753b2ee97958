// The buffers of an x86 entry point, whose matrices and caches are laid out in panels.

#include "passes/cpu/PanelBuffers.h"

#include "runtime/format/DeviceState.h"

using namespace mlir;

namespace diecast {

Value PanelBuffers::packed(llm::PartOp part) {
  format::PanelLayout layout = panelLayoutOf(part);
  Builder b(part);
  Type element = layout.isQuantized() ? b.getI8Type() : part.getWeightType().getElementType();
  return weight(part.getWeights(), part.getPairAttr(), panelCount(part),
                layout.panelBytes() * 8 / element.getIntOrFloatBitWidth(), element,
                b.getDenseI64ArrayAttr({layout.format.bits, layout.format.groupSize}));
}

int64_t PanelBuffers::paddedHeadSize(Value cache) {
  return llvm::divideCeilSigned(llm::shapeOf(cache)[2], format::panelRows) * format::panelRows;
}

Value PanelBuffers::cache(Value tensor, StringRef name) {
  return state(plan::Role::Cache, name, llm::shapeOf(tensor)[1],
               MemRefType::get({ShapedType::kDynamic, format::pageSize * paddedHeadSize(tensor)},
                               getElementTypeOrSelf(tensor)));
}

} // namespace diecast
