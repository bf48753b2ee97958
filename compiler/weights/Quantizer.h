// Turns rows of a matrix into small integers and f16 scales. It knows no target's layout.
#pragma once

#include <cstdint>
#include <span>

namespace diecast {

/// Rows are quantized this many at a time, one in each lane of a vector.
constexpr int64_t quantizerRows = 16;

/// `values` is `quantizerRows` rows of finite numbers. Each row is whole groups, and `groupSize` is
/// a multiple of 32. An element then stands for `(level - 2^(bits - 1)) * scale`, where `levels` is
/// laid out like `values`, and `scales` holds f16 bits by group and then by row.
///
/// The result is the same on any machine. Returns false if a number is too large for any scale.
[[nodiscard]] bool quantizeRows(std::span<const float> values, int64_t bits, int64_t groupSize,
                                std::span<uint8_t> levels, std::span<uint16_t> scales);

} // namespace diecast
