// Rounds rows of a matrix to e4m3 with f16 scales.
#pragma once

#include "compiler/import/QuantizedRow.h"

namespace diecast {

/// `values` are finite, and `groupSize` is 0 for the whole row. Each group's largest magnitude
/// lands at or just below 448, the largest e4m3. Returns false if it is too large for any scale.
[[nodiscard]] bool roundToE4M3(std::span<const float> values, int64_t groupSize, QuantizedRow &row);

} // namespace diecast
