// Guesses the costs of a matrix's columns with no data.
#include "compiler/weights/ColumnCosts.h"

#include "compiler/weights/Lanes.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace diecast {

void ColumnSurvey::addRow(const float *row) {
  Lanes partial = {};
  for (size_t start = 0; start < shares.size(); start += quantizerRows) {
    Lanes values;
    std::memcpy(&values, row + start, sizeof values);
    partial += values * values;
  }
  float total = 0;
  for (int lane = 0; lane < quantizerRows; ++lane)
    total += partial[lane];
  if (!std::isnormal(total))
    return;
  float inverse = 1 / total;
  for (size_t column = 0; column < shares.size(); ++column) {
    shares[column] += row[column] * row[column] * inverse;
    sums[column] += row[column];
    squares[column] += double{row[column]} * row[column];
  }
  ++rowCount;
}

std::vector<float> ColumnSurvey::importance() const {
  auto used = std::ranges::count_if(shares, [](float share) { return share > 0; });
  float mean = std::accumulate(shares.begin(), shares.end(), 0.0F) / static_cast<float>(used);
  std::vector<float> result;
  for (size_t column = 0; column < shares.size(); ++column) {
    float size = shares[column] > 0 ? std::clamp(shares[column] / mean, 0.125F, 8.0F) : 1;
    result.push_back(size + 1 / (size * size * size));
    if (squares[column] == 0)
      continue;
    // The share of the column's square sum that is left once its mean is taken out.
    double variation =
        1 - sums[column] * sums[column] / static_cast<double>(rowCount) / squares[column];
    if (variation < 0.125)
      result.back() /= static_cast<float>(std::max(variation, 0x1p-16));
  }
  return result;
}

} // namespace diecast
