// The buffers of an H100 entry point, whose quantized matrices are laid out in records.

#include "passes/h100/kernels/RecordBuffers.h"

using namespace mlir;

namespace diecast {

Value RecordBuffers::packed(ValueRange weights, IntegerAttr pair) {
  RankedTensorType matrix = llm::typeOf(weights.front());
  auto [features, depth] = weightShape(weights.front());
  format::RecordLayout layout(llm::weightFormatOf(matrix), depth);
  if (!layout.format.isQuantized())
    return Buffers::packed(weights, pair);
  int64_t rows = features * std::ssize(weights);
  return weight(weights, pair, llvm::divideCeilSigned(rows, format::recordRows),
                layout.panelBytes() / 2, matrix.getElementType(), plan::Layout::Records);
}

} // namespace diecast
