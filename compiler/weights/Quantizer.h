// Turns rows of a matrix into small integers and f16 scales. It knows no target's layout.
#pragma once

#include "compiler/import/QuantizedRow.h"
#include "compiler/weights/ColumnCosts.h"

namespace diecast {

/// `values` has finite numbers for each of `rows`, which are a multiple of 16. Each row is whole
/// groups, or a multiple of 32 if it is one group. The format is of integers, with no offsets or
/// with zero points in its scales.
///
/// The result is the same on any machine. Returns false if a number is too large for any scale.
[[nodiscard]] bool quantizeRows(std::span<const float> values, const ColumnCosts &costs,
                                format::WeightFormat format, std::span<QuantizedRow> rows);

} // namespace diecast
