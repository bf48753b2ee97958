// What the errors in each column of a matrix cost, as guessed from its weights or as measured on
// its inputs.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace diecast {

struct ColumnCosts {
  /// Of the squared error in each column. The depth is padded to whole groups of any size.
  std::vector<float> importance;
  /// If not 0, a column makes up for the errors of the earlier ones in its block of this many.
  int64_t blockDepth = 0;
  /// A row of `blockDepth` for each column: how much of the error in each column of its block it
  /// takes on. Only the places of earlier columns have a meaning.
  std::vector<float> feedback = {};

  bool isMeasured() const { return blockDepth != 0; }
};

/// Guesses from a matrix alone how much an error in each of its columns costs. Columns of unusually
/// small weights tend to meet the largest activations, and those of large weights matter anyway. So
/// does a column that is nearly the same in all rows, as in GPT-2's head, since it adds almost
/// nothing to the differences between the outputs unless its activation is huge.
class ColumnSurvey {
public:
  explicit ColumnSurvey(int64_t depth) : shares(depth), sums(depth), squares(depth) {}

  /// `depth` is a multiple of 32.
  void addRow(const float *row);
  std::vector<float> importance() const;

private:
  /// Of the squared length of each row, summed over the rows.
  std::vector<float> shares;
  /// Of each column's weights.
  std::vector<double> sums, squares;
  int64_t rowCount = 0;
};

/// The inputs of one matrix, a row for each token.
struct InputRows {
  const float *data;
  int64_t count;
  int64_t depth;
  int64_t stride;
};

/// The costs of each of `inputs`, which are left empty for one that has too few rows, or numbers
/// that are not finite. It needs AVX2.
std::vector<ColumnCosts> measureCosts(std::span<const InputRows> inputs);

} // namespace diecast
