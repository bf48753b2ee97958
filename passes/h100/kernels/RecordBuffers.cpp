// The buffers of an H100 entry point, whose quantized matrices are laid out in records.

#include "passes/h100/kernels/RecordBuffers.h"

using namespace mlir;

namespace diecast {

tile::RecordAttr recordOf(RankedTensorType matrix) {
  auto quantized = dyn_cast_if_present<llm::QuantizedAttr>(matrix.getEncoding());
  if (!quantized)
    return {};
  return tile::RecordAttr::get(matrix.getContext(), quantized.getBits(), quantized.getGroup(),
                               quantized.getZeroPoints(), quantized.getE4m3());
}

Value RecordBuffers::packed(ValueRange weights, IntegerAttr pair) {
  RankedTensorType matrix = llm::typeOf(weights.front());
  tile::RecordAttr record = recordOf(matrix);
  if (!record)
    return Buffers::packed(weights, pair);
  int64_t rows = matrix.getDimSize(0) * std::ssize(weights);
  return weight(weights, pair, llvm::divideCeilSigned(rows, format::recordRows),
                record.getLayout(matrix.getDimSize(1)).panelBytes() / 2, matrix.getElementType(),
                record);
}

} // namespace diecast
