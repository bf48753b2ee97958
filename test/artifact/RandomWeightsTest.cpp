// Random weights have the stated scale, and depend on seed and name alone.
#include "runtime/weights/WeightSource.h"

#include <algorithm>
#include <bit>
#include <gtest/gtest.h>

namespace diecast::test {

using format::ElementType;

template <typename T>
static std::vector<T> drawWeight(uint64_t seed, const char *name, ElementType type, uint64_t rows) {
  format::Buffer weight{format::BufferKind::Weight, name, 0, type, rows, 4096, {}};
  std::vector<T> values(rows * weight.columns);
  EXPECT_TRUE(runtime::makeRandomWeights(seed)->read(
      weight, 0, {reinterpret_cast<uint8_t *>(values.data()), runtime::tensorBytes(weight)}));
  return values;
}

static void expectSmallAndCentred(const auto &elements, auto toFloat) {
  double sum = 0;
  double squares = 0;
  for (auto element : elements) {
    double value = toFloat(element);
    sum += value;
    squares += value * value;
  }
  EXPECT_NEAR(sum / elements.size(), 0, 2e-4);
  EXPECT_NEAR(squares / elements.size(), 0.024 * 0.024, 2e-5);
}

TEST(RandomWeightsTest, MatricesAreSmallInEachType) {
  expectSmallAndCentred(drawWeight<uint16_t>(1, "a", ElementType::BF16, 200),
                        [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
  expectSmallAndCentred(drawWeight<_Float16>(1, "a", ElementType::F16, 200), std::identity());
  expectSmallAndCentred(drawWeight<float>(1, "a", ElementType::F32, 200), std::identity());
}

TEST(RandomWeightsTest, GainsAreNearOne) {
  auto [least, most] = std::ranges::minmax(drawWeight<float>(1, "a", ElementType::F32, 1));
  EXPECT_NEAR(least, 0.9, 0.01);
  EXPECT_NEAR(most, 1.1, 0.01);
}

TEST(RandomWeightsTest, DependOnSeedAndName) {
  auto draw = [](uint64_t seed, const char *name) {
    return drawWeight<uint16_t>(seed, name, ElementType::BF16, 1);
  };
  EXPECT_EQ(draw(1, "a"), draw(1, "a"));
  EXPECT_NE(draw(1, "a"), draw(2, "a"));
  EXPECT_NE(draw(1, "a"), draw(1, "b"));
}

} // namespace diecast::test
