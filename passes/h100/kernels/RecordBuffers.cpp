// The buffers of an H100 entry point, whose quantized matrices are laid out in records.

#include "passes/h100/kernels/RecordBuffers.h"

using namespace mlir;

namespace diecast {

Value RecordBuffers::packed(ValueRange weights, IntegerAttr pair) {
  RankedTensorType matrix = llm::typeOf(weights.front());
  format::WeightFormat stored = llm::weightFormatOf(matrix);
  if (!stored.isQuantized())
    return Buffers::packed(weights, pair);
  auto packing = [&](int64_t rows, int64_t depth) {
    return std::pair(llvm::divideCeilSigned(rows, format::recordRows),
                     format::RecordLayout(stored, depth).panelBytes() / 2);
  };
  return weight(weights, pair, packing, matrix.getElementType(), plan::Layout::Records);
}

} // namespace diecast
