// The buffers of an x86 entry point, whose matrices and caches are laid out in panels.

#include "passes/cpu/PanelBuffers.h"

#include "runtime/format/DeviceState.h"

using namespace mlir;

namespace diecast {

Value PanelBuffers::packed(ValueRange weights, IntegerAttr pair) {
  RankedTensorType matrix = llm::typeOf(weights.front());
  auto [features, depth] = weightShape(weights.front());
  format::PanelLayout layout(llm::weightFormatOf(matrix), depth);
  Builder b(matrix.getContext());
  Type element = layout.isQuantized() ? b.getI8Type() : matrix.getElementType();
  int64_t rows = features * std::ssize(weights);
  return weight(weights, pair, llvm::divideCeilSigned(rows, format::panelRows),
                layout.panelBytes() * 8 / element.getIntOrFloatBitWidth(), element,
                plan::Layout::Panels);
}

int64_t PanelBuffers::paddedHeadSize(Value cache) {
  return llvm::divideCeilSigned(llm::shapeOf(cache)[2], format::panelRows) * format::panelRows;
}

Value PanelBuffers::cache(Value tensor, StringRef name) {
  return state(plan::Role::Cache, name, llm::shapeOf(tensor)[1],
               MemRefType::get({ShapedType::kDynamic, format::pageSize * paddedHeadSize(tensor)},
                               getElementTypeOrSelf(tensor)),
               windowOf(tensor));
}

} // namespace diecast
