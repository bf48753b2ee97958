// Padding is the zero point in a row, and a scale of zero past the last row.
#include "compiler/weights/RecordWriter.h"

#include <cstring>

namespace diecast {

RecordWriter::RecordWriter(format::RecordLayout layout) : layout(layout) {
  for (int64_t k = 0; k < format::recordDepth; ++k) {
    elementBits[k] = static_cast<int32_t>(layout.elementBit(0, k) - layout.elementBit(0, 0));
    highBits[k] = static_cast<int32_t>(layout.highBit(0, k) - layout.highBit(0, 0));
  }
}

void RecordWriter::writeRow(const QuantizedRow &given, int64_t row, int64_t firstColumn,
                            uint8_t *record) const {
  int64_t firstBit = layout.elementBit(row, 0), firstHighBit = layout.highBit(row, 0);
  int64_t lowBits = layout.lowBits();
  auto put = [&](int64_t bit, int bits) { record[bit / 8] |= bits << bit % 8; };
  for (int64_t group = 0; group < layout.groupCount(); ++group) {
    int64_t start = group * layout.groupDepth();
    size_t source = layout.format.groupSize ? (firstColumn + start) / layout.format.groupSize : 0;
    auto zero = static_cast<uint8_t>(layout.zeroPoint());
    uint8_t *header = record + format::RecordLayout::scaleOffset(row, group);
    if (source < given.scales.size())
      std::memcpy(header, &given.scales[source], sizeof(uint16_t));
    uint8_t *offset = header + layout.groupCount() * format::recordLineBytes;
    if (source < given.minima.size())
      std::memcpy(offset, &given.minima[source], sizeof(uint16_t));
    if (layout.format.hasZeroPoints()) {
      zero = source < given.zeroPoints.size() ? given.zeroPoints[source] : zero;
      *offset = zero;
    }
    for (int64_t k = start; k < start + layout.groupDepth(); ++k) {
      int level = firstColumn + k < std::ssize(given.levels) ? given.levels[firstColumn + k] : zero;
      put(firstBit + elementBits[k], level & ((1 << lowBits) - 1));
      if (level >> lowBits != 0)
        put(firstHighBit + highBits[k], level >> lowBits);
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
