// A quantized row of a matrix, between the layout that it is read from and the one it is written
// to.
#pragma once

#include "runtime/format/WeightFormat.h"

#include <vector>

namespace diecast {

/// Whatever is left out at the end is padding.
struct QuantizedRow {
  /// Unsigned integers, indices into a codebook, or the bits of e4m3.
  std::vector<uint8_t> levels;
  /// The bits of an f16 for each group or, if the format has superblocks, for each of those.
  std::vector<uint16_t> scales;
  std::vector<uint16_t> minima;
  std::vector<uint8_t> zeroPoints;
  /// For each group of a superblock, what the superblock's scale and minimum are multiplied by.
  std::vector<int8_t> scaleFactors;
  std::vector<int8_t> minimumFactors;

  /// Keeps the memory.
  void clear();
  /// `to` is `from` with or without its superblocks and its codebook. Returns false if a group's
  /// scale is too large for an f16.
  [[nodiscard]] bool convert(format::WeightFormat from, format::WeightFormat to);
  /// Whether no scale or minimum is an infinity or a NaN.
  bool isFinite() const;
  /// The numbers that it stands for, in a format that has no zero points.
  std::vector<float> dequantize(format::WeightFormat format) const;
};

} // namespace diecast
