// Goes along 16 rows at once, a group at a time: finds the grids, rounds to them, and with measured
// costs hands each error on to the columns that can make up for it.
#include "compiler/weights/Quantizer.h"

#include "compiler/weights/GridSearch.h"

#include <cstring>

namespace diecast {
namespace {

class RowQuantizer {
public:
  RowQuantizer(const ColumnCosts &costs, format::WeightFormat format, int64_t depth)
      : costs(costs), format(format), depth(depth),
        group(format.groupSize ? format.groupSize : depth),
        symmetric(format.bits(), std::ssize(group)), asymmetric(format), columns(depth) {}

  [[gnu::always_inline]] bool run(const float *values, std::span<QuantizedRow> rows) {
    load(values);
    for (QuantizedRow &row : rows)
      row.clear();
    for (int64_t start = 0; start < depth; start += std::ssize(group)) {
      aim(start);
      GroupRange range(group);
      Lanes extreme = magnitudeOf(range.extreme());
      for (int row = 0; row < quantizerRows; ++row)
        if (extreme[row] > middle() * largestScale)
          return false;
      weigh(start, extreme);
      Grid grid = isSymmetric() ? symmetric.find(group, range) : asymmetric.find(group, range);
      round(start, grid);
      LaneBits bits = toHalfBits(magnitudeOf(grid.scale)) | ((grid.scale < 0) & 0x8000);
      for (int row = 0; row < quantizerRows; ++row)
        rows[row].scales.push_back(extreme[row] == 0 ? 0 : bits[row]);
    }
    store(rows);
    return true;
  }

private:
  struct alignas(sizeof(Lanes)) Column {
    /// The weight, until it is rounded, and then its level.
    Lanes value;
    /// What it takes on from the errors of earlier groups.
    Lanes carried;
  };
  struct alignas(sizeof(Lanes)) Miss {
    Lanes value;
  };

  bool isSymmetric() const { return format.offsets == format::Offsets::None; }
  float middle() const { return static_cast<float>(1 << (format.bits() - 1)); }

  [[gnu::always_inline]] void load(const float *values) {
    // Rows and columns are swapped in tiles this wide, which stay in the cache.
    constexpr int64_t tile = 32;
    for (int64_t start = 0; start < depth; start += tile) {
      float swapped[tile][quantizerRows];
      for (int64_t row = 0; row < quantizerRows; ++row)
        for (int64_t index = 0; index < tile; ++index)
          swapped[index][row] = values[row * depth + start + index];
      for (int64_t index = 0; index < tile; ++index)
        std::memcpy(&columns[start + index].value, swapped[index], sizeof(Lanes));
    }
  }

  [[gnu::always_inline]] void store(std::span<QuantizedRow> rows) const {
    for (QuantizedRow &row : rows)
      row.levels.resize(depth);
    for (int64_t start = 0; start < depth; start += 4) {
      LaneBits words = {};
      for (int index = 3; index >= 0; --index)
        words = words << 8 | __builtin_convertvector(columns[start + index].value, LaneBits);
      for (size_t row = 0; row < quantizerRows; ++row) {
        int32_t word = words[row];
        std::memcpy(&rows[row].levels[start], &word, sizeof word);
      }
    }
  }

  /// Sums the errors of the block's earlier groups for each column of the group at `start`.
  [[gnu::always_inline]] void carryInto(int64_t start) {
    constexpr int64_t together = 4;
    for (int64_t column = start; column < start + std::ssize(group); column += together) {
      Lanes sums[together] = {};
      const float *shares = &costs.feedback[column * costs.blockDepth];
      for (int64_t earlier = 0; earlier < start % costs.blockDepth; ++earlier)
        for (int64_t index = 0; index < together; ++index)
          sums[index] += errors[earlier].value * shares[index * costs.blockDepth + earlier];
      for (int64_t index = 0; index < together; ++index)
        columns[column + index].carried = sums[index];
    }
  }

  /// The value that would cancel the errors before a column of the group at `start`.
  [[gnu::always_inline]] Lanes targetOf(int64_t column, int64_t start) const {
    Lanes sum = columns[column].carried;
    for (int64_t earlier = start % costs.blockDepth; earlier < column % costs.blockDepth; ++earlier)
      sum += errors[earlier].value * costs.feedback[column * costs.blockDepth + earlier];
    return columns[column].value + sum;
  }

  /// Fills the group with the values that would be best if they needed no rounding.
  [[gnu::always_inline]] void aim(int64_t start) {
    bool carries = costs.isMeasured() && start % costs.blockDepth != 0;
    if (costs.isMeasured())
      carryInto(start);
    for (int64_t column = start; GroupColumn &own : group) {
      own.value = carries ? targetOf(column, start) : columns[column].value;
      if (carries)
        errors[column % costs.blockDepth].value = columns[column].value - own.value;
      ++column;
    }
  }

  /// With no data and no zero points, perplexity is lower when the errors of a group's larger
  /// weights count for more.
  [[gnu::always_inline]] void weigh(int64_t start, Lanes extreme) {
    bool favoursLarge = isSymmetric() && !costs.isMeasured();
    Lanes inverse = 1 / clampLanes(extreme, 0x1p-24F, middle() * largestScale);
    for (const float *importance = &costs.importance[start]; GroupColumn &column : group)
      column.importance =
          (favoursLarge ? magnitudeOf(column.value) * inverse + 0.125F : splat(1)) * *importance++;
  }

  [[gnu::always_inline]] void round(int64_t start, const Grid &grid) {
    Lanes inverse = 1 / grid.scale;
    for (int64_t column = start; column < start + std::ssize(group); ++column) {
      Lanes exact =
          (costs.isMeasured() ? targetOf(column, start) : columns[column].value) * inverse;
      // Adding a whole zero point before rounding would drop bits of the fraction.
      Lanes level = isSymmetric() ? nearestWhole(exact, -middle(), middle() - 1) + middle()
                                  : nearestWhole(exact + grid.zeroPoint, 0, 2 * middle() - 1);
      if (costs.isMeasured())
        errors[column % costs.blockDepth].value =
            columns[column].value - (level - grid.zeroPoint) * grid.scale;
      columns[column].value = level;
    }
  }

  const ColumnCosts &costs;
  format::WeightFormat format;
  int64_t depth;
  std::vector<GroupColumn> group;
  SymmetricSearch symmetric;
  AsymmetricSearch asymmetric;
  std::vector<Column> columns;
  /// Of the columns of the present block: each weight less what it has become.
  std::vector<Miss> errors = std::vector<Miss>(costs.blockDepth);
};

[[gnu::target("avx512f,avx512dq")]] bool runWithAVX512(RowQuantizer &quantizer, const float *values,
                                                       std::span<QuantizedRow> rows) {
  return quantizer.run(values, rows);
}

[[gnu::target("avx2")]] bool runWithAVX2(RowQuantizer &quantizer, const float *values,
                                         std::span<QuantizedRow> rows) {
  return quantizer.run(values, rows);
}

bool runWithSSE2(RowQuantizer &quantizer, const float *values, std::span<QuantizedRow> rows) {
  return quantizer.run(values, rows);
}

} // namespace

bool quantizeRows(std::span<const float> values, const ColumnCosts &costs,
                  format::WeightFormat format, std::span<QuantizedRow> rows) {
  size_t depth = values.size() / rows.size();
  RowQuantizer quantizer(costs, format, static_cast<int64_t>(depth));
  auto run = __builtin_cpu_supports("avx512dq") ? runWithAVX512
             : __builtin_cpu_supports("avx2")   ? runWithAVX2
                                                : runWithSSE2;
  for (size_t first = 0; first < rows.size(); first += quantizerRows)
    if (!run(quantizer, &values[first * depth], rows.subspan(first, quantizerRows)))
      return false;
  return true;
}

} // namespace diecast
