// The buffers of an x86 entry point, whose matrices and caches are laid out in panels.

#include "passes/cpu/PanelBuffers.h"

#include "runtime/format/DeviceState.h"

using namespace mlir;

namespace diecast {

Value PanelBuffers::packed(ValueRange weights, IntegerAttr pair) {
  RankedTensorType matrix = llm::typeOf(weights.front());
  format::WeightFormat stored = llm::weightFormatOf(matrix);
  Builder b(matrix.getContext());
  Type element = stored.isQuantized() ? b.getI8Type() : matrix.getElementType();
  auto packing = [&](int64_t rows, int64_t depth) {
    return std::pair<int64_t, int64_t>(llvm::divideCeilSigned(rows, format::panelRows),
                                       format::PanelLayout(stored, depth).panelBytes() * 8 /
                                           element.getIntOrFloatBitWidth());
  };
  return weight(weights, pair, packing, element, plan::Layout::Panels);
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
