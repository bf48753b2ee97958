// Padding is the zero point in a row, and a scale of zero past the last row.
#include "compiler/weights/RecordWriter.h"

#include <cstring>

namespace diecast {

RecordWriter::RecordWriter(format::RecordLayout layout) : layout(layout) {
  for (int64_t k = 0; k < format::recordDepth; ++k)
    elementBits[k] = static_cast<int32_t>(layout.elementBit(0, k) - layout.elementBit(0, 0));
}

void RecordWriter::writeRow(const QuantizedRow &given, int64_t row, int64_t firstColumn,
                            uint8_t *record) const {
  int64_t firstBit = layout.elementBit(row, 0);
  for (int64_t group = 0; group < layout.groupCount(); ++group) {
    int64_t start = group * layout.groupDepth();
    size_t source = layout.format.groupSize ? (firstColumn + start) / layout.format.groupSize : 0;
    auto zero = static_cast<uint8_t>(layout.zeroPoint());
    uint8_t *header = record + format::RecordLayout::scaleOffset(row, group);
    if (source < given.scales.size())
      std::memcpy(header, &given.scales[source], sizeof(uint16_t));
    if (layout.format.hasZeroPoints) {
      zero = source < given.zeroPoints.size() ? given.zeroPoints[source] : zero;
      header[layout.groupCount() * format::recordLineBytes] = zero;
    }
    for (int64_t k = start; k < start + layout.groupDepth(); ++k) {
      int64_t bit = firstBit + elementBits[k];
      bool isPadding = firstColumn + k >= std::ssize(given.levels);
      record[bit / 8] |= (isPadding ? zero : given.levels[firstColumn + k]) << bit % 8;
    }
  }
}

void RecordWriter::write(std::span<const QuantizedRow> rows, char *panel) const {
  for (int64_t index = 0; index < layout.recordCount(); ++index)
    for (int64_t row = 0; row < format::recordRows; ++row)
      writeRow(rows[row], row, index * format::recordDepth,
               reinterpret_cast<uint8_t *>(panel) + index * layout.recordBytes());
}

} // namespace diecast
