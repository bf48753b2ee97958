// Rearranges 32 rows of a matrix into one panel of runtime/format/Panels.h.
#pragma once

#include "compiler/import/QuantizedRow.h"
#include "runtime/format/Panels.h"

namespace diecast {

class PanelWriter {
public:
  explicit PanelWriter(format::PanelLayout layout)
      : layout(layout), depth(layout.blockCount() * layout.blockDepth()) {}

  /// Of a row that is not quantized, with its padding.
  int64_t rowBytes() const {
    return depth * static_cast<int64_t>(format::byteWidth(layout.format.type));
  }

  // Each fills a zeroed panel.
  void write(const char *rows, char *panel) const;
  void write(std::span<const QuantizedRow> rows, char *panel);

private:
  void writeHeaders(const QuantizedRow &given, int64_t row, char *panel) const;
  void writeHighBits(char *panel);
  template <typename Slice>
  void interleave(const void *from, int64_t rowCount, char *panel) const;

  format::PanelLayout layout;
  /// With its padding.
  int64_t depth;
  std::vector<uint8_t> levels;
};

} // namespace diecast
