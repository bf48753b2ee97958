// Arithmetic on the scales of a row.
#include "compiler/import/QuantizedRow.h"

#include "compiler/import/Elements.h"

#include <algorithm>
#include <tuple>

namespace diecast {
using format::ElementType;

/// The scale, or the minimum, of each group.
static std::vector<float> valuesOfGroups(std::span<const uint16_t> halves,
                                         std::span<const int8_t> factors,
                                         format::WeightFormat format) {
  std::vector<float> wide(halves.size());
  // Widening cannot overflow.
  std::ignore =
      convertElements(reinterpret_cast<const char *>(halves.data()), ElementType::F16,
                      reinterpret_cast<char *>(wide.data()), ElementType::F32, wide.size());
  if (!format.hasSuperblocks)
    return wide;
  std::vector<float> products(factors.begin(), factors.end());
  for (size_t group = 0; group < products.size(); ++group)
    products[group] *= wide[group * format.groupSize / format::superblockDepth];
  return products;
}

void QuantizedRow::clear() {
  levels.clear();
  scales.clear();
  minima.clear();
  zeroPoints.clear();
  scaleFactors.clear();
  minimumFactors.clear();
}

bool QuantizedRow::convert(format::WeightFormat from, format::WeightFormat to) {
  if (from.quantType != to.quantType)
    for (uint8_t &level : levels)
      level = from.codebook()[level] + 128;
  auto flatten = [&](std::vector<uint16_t> &halves, std::vector<int8_t> &factors) {
    std::vector<float> products = valuesOfGroups(halves, factors, from);
    factors.clear();
    halves.resize(products.size());
    return convertElements(reinterpret_cast<char *>(products.data()), ElementType::F32,
                           reinterpret_cast<char *>(halves.data()), ElementType::F16,
                           products.size());
  };
  return from.hasSuperblocks == to.hasSuperblocks ||
         (flatten(scales, scaleFactors) && flatten(minima, minimumFactors));
}

bool QuantizedRow::isFinite() const {
  auto isSpecial = [](uint16_t half) { return (half & 0x7C00) == 0x7C00; };
  return std::ranges::none_of(scales, isSpecial) && std::ranges::none_of(minima, isSpecial);
}

std::vector<float> QuantizedRow::dequantize(format::WeightFormat format) const {
  std::vector<float> groupScales = valuesOfGroups(scales, scaleFactors, format);
  std::vector<float> groupMinima = valuesOfGroups(minima, minimumFactors, format);
  std::vector<float> numbers(levels.begin(), levels.end());
  for (size_t column = 0; column < numbers.size(); ++column) {
    size_t group = column / format.groupSize;
    float &number = numbers[column];
    if (!format.codebook().empty())
      number = static_cast<float>(format.codebook()[levels[column]] *
                                  infoOf(format.quantType).codebookUnit);
    else if (!format.hasMinima())
      number -= static_cast<float>(1 << (format.bits() - 1));
    number = number * groupScales[group] + (format.hasMinima() ? groupMinima[group] : 0);
  }
  return numbers;
}

} // namespace diecast
