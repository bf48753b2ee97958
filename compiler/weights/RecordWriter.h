// Puts 64 quantized rows into one panel of runtime/format/Records.h.
#pragma once

#include "compiler/import/QuantizedRow.h"
#include "runtime/format/Records.h"

namespace diecast {

class RecordWriter {
public:
  explicit RecordWriter(format::RecordLayout layout);

  /// Fills a zeroed panel.
  void write(std::span<const QuantizedRow> rows, char *panel) const;

private:
  void writeRow(const QuantizedRow &given, int64_t row, int64_t firstColumn, uint8_t *record) const;

  format::RecordLayout layout;
  /// How far each element of a row lies from its first, in bits.
  std::array<int32_t, format::recordDepth> elementBits{};
  /// The same for their high bits.
  std::array<int32_t, format::recordDepth> highBits{};
};

} // namespace diecast
