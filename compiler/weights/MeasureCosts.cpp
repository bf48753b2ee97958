// The second-order costs of GPTQ (arXiv 2210.17323), in the form of LDLQ (arXiv 2307.13304).
//
// Errors e in a row of weights change its output by e H e', where H is the Gram matrix of the
// inputs. With H = R R' for an upper triangular R, that is the sum over the columns j of
//
//   R[j][j]^2 (e[j] + the sum over i < j of e[i] R[i][j] / R[j][j])^2
//
// So column j has the importance R[j][j]^2, and can cancel the errors before it. Only blocks on the
// diagonal of H are kept, which makes time and memory linear in the depth.
#include "compiler/weights/ColumnCosts.h"

#include "compiler/support/Parallel.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace diecast {
namespace {

using Octet = float __attribute__((vector_size(32)));
constexpr int64_t octetWidth = 8;

constexpr int64_t leastRows = 32;
/// The least is the largest group.
constexpr int64_t leastBlockDepth = 128, mostBlockDepth = 1024;

/// A square block of a matrix, in the place of its feedback. Its columns end at `size`.
struct GramBlock {
  float *data;
  int64_t size;
  int64_t stride;

  float *operator[](int64_t row) const { return data + row * stride; }
};

constexpr int64_t tileRows = 4, tileOctets = 2;

[[gnu::target("avx2,fma")]] void addTile(const float *rows, int64_t count, int64_t stride,
                                         int64_t i, int64_t j, GramBlock gram) {
#pragma clang fp contract(fast)
  Octet sums[tileRows][tileOctets] = {};
  for (const float *row = rows; row < rows + count * stride; row += stride)
    for (int64_t across = 0; across < tileOctets; ++across) {
      Octet values;
      std::memcpy(&values, row + j + across * octetWidth, sizeof values);
#pragma unroll
      for (int64_t down = 0; down < tileRows; ++down)
        sums[down][across] += row[i + down] * values;
    }
#pragma unroll
  for (int64_t down = 0; down < tileRows; ++down)
#pragma unroll
    for (int64_t across = 0; across < tileOctets; ++across) {
      Octet total;
      std::memcpy(&total, gram[i + down] + j + across * octetWidth, sizeof total);
      total += sums[down][across];
      std::memcpy(gram[i + down] + j + across * octetWidth, &total, sizeof total);
    }
}

/// Fills the upper triangle with the products of the inputs' columns from `first` on.
void fillGram(const InputRows &inputs, int64_t first, GramBlock gram) {
  constexpr int64_t tileWidth = tileOctets * octetWidth, rowsAtOnce = 96;
  // The copy stays in the cache, where rows a power of two apart would evict each other.
  int64_t stride = gram.size + tileWidth;
  std::vector<float> copy(rowsAtOnce * stride);
  for (int64_t start = 0; start < inputs.count; start += rowsAtOnce) {
    int64_t count = std::min(rowsAtOnce, inputs.count - start);
    for (int64_t row = 0; row < count; ++row)
      std::copy_n(inputs.data + (start + row) * inputs.stride + first,
                  std::min(gram.size, inputs.depth - first), &copy[row * stride]);
    for (int64_t i = 0; i < gram.size; i += tileRows)
      for (int64_t j = i / tileWidth * tileWidth; j < gram.size; j += tileWidth)
        addTile(copy.data(), count, stride, i, j, gram);
  }
}

/// Other texts have other correlations, so those of a few rows are trusted less.
void damp(GramBlock gram, int64_t rowCount) {
  std::vector<float> diagonal(gram.size);
  for (int64_t column = 0; column < gram.size; ++column)
    diagonal[column] = gram[column][column] > 0 ? gram[column][column] : 0;
  std::erase(diagonal, 0.0F);
  std::ranges::sort(diagonal);
  // A few activations are thousands of times the others, and would decide a mean.
  float floor = diagonal.empty() ? 1 : 0.01F * diagonal[diagonal.size() / 2];
  float share = 0.05F + 0.3F * static_cast<float>(gram.size) / static_cast<float>(rowCount);
  for (int64_t column = 0; column < gram.size; ++column)
    gram[column][column] += share * gram[column][column] + floor;
}

[[gnu::target("avx2,fma")]] float dotProduct(const float *x, const float *y, int64_t count) {
#pragma clang fp contract(fast) reassociate(on)
  float sum = 0;
  for (int64_t index = 0; index < count; ++index)
    sum += x[index] * y[index];
  return sum;
}

/// Cholesky's method from the last column back. R takes the place of the upper triangle, and the
/// feedback goes into the lower.
void factor(GramBlock gram, float *importance) {
  for (int64_t j = gram.size - 1; j >= 0; --j) {
    auto rest = [&](int64_t i) {
      return gram[i][j] - dotProduct(gram[i] + j + 1, gram[j] + j + 1, gram.size - j - 1);
    };
    importance[j] = rest(j);
    float inverse = 1 / std::sqrt(importance[j]);
    for (int64_t i = 0; i < j; ++i) {
      gram[i][j] = rest(i) * inverse;
      gram[j][i] = gram[i][j] * inverse;
    }
  }
}

/// The importance gets a mean of 1, so that no sum of the search overflows.
void normalizeOrDrop(ColumnCosts &costs) {
  double total = 0;
  for (float importance : costs.importance)
    total += importance > 0 ? importance : NAN;
  if (!std::isfinite(total))
    costs = {};
  for (float &importance : costs.importance)
    importance = static_cast<float>(importance / total * std::ssize(costs.importance));
}

} // namespace

std::vector<ColumnCosts> measureCosts(std::span<const InputRows> inputs) {
  std::vector<ColumnCosts> all(inputs.size());
  // An input, and the first column of a block.
  std::vector<std::pair<size_t, int64_t>> blocks;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index].count < leastRows)
      continue;
    ColumnCosts &costs = all[index];
    int64_t depth = (inputs[index].depth + leastBlockDepth - 1) / leastBlockDepth * leastBlockDepth;
    costs.blockDepth = std::clamp<int64_t>(std::bit_floor<uint64_t>(inputs[index].count / 2),
                                           leastBlockDepth, mostBlockDepth);
    costs.importance.resize(depth);
    costs.feedback.resize(depth * costs.blockDepth);
    for (int64_t first = 0; first < depth; first += costs.blockDepth)
      blocks.emplace_back(index, first);
  }
  llvm::cantFail(forEachInParallel(blocks.size(), [&](size_t block, int) {
    auto [index, first] = blocks[block];
    ColumnCosts &costs = all[index];
    GramBlock gram{&costs.feedback[first * costs.blockDepth],
                   std::min(costs.blockDepth, std::ssize(costs.importance) - first),
                   costs.blockDepth};
    fillGram(inputs[index], first, gram);
    damp(gram, inputs[index].count);
    factor(gram, &costs.importance[first]);
    return llvm::Error::success();
  }));
  std::ranges::for_each(all, normalizeOrDrop);
  return all;
}

} // namespace diecast
