// Random weights at the speed of memcpy: every tensor is a window on one repeating random pattern.
#include "runtime/weights/WeightSource.h"

#include "runtime/format/Panels.h"
#include "runtime/format/Records.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

namespace diecast::runtime {
namespace {

/// A prime, so that no two rows of a matrix are alike while it has fewer rows than this.
constexpr uint64_t patternLength = 524'287;

template <typename Draw>
std::vector<uint8_t> drawPattern(uint64_t seed, Draw draw) {
  std::mt19937_64 random(seed);
  constexpr size_t width = sizeof(draw(0));
  std::vector<uint8_t> pattern(patternLength * width);
  for (size_t offset = 0; offset < pattern.size(); offset += width) {
    auto element = draw(random());
    std::memcpy(&pattern[offset], &element, width);
  }
  return pattern;
}

/// A random f16 keeps its sign, which centres the integers' lopsided range, and takes the magnitude
/// that brings random elements to a standard deviation of 0.024. Theirs is 4.64 as int4, twice that
/// for each further bit, 73.9 as nl4, and 0.48 as e4m3 below 2.
uint16_t scaleFrom(uint16_t random, format::WeightFormat format) {
  int64_t bits = format.quantType == format::QuantType::Nl4 ? 8 : format.bits();
  int64_t magnitude = format.isFp8() ? 0x4a66 : 0x1d4c - 0x400 * (bits - 4);
  if (format.offsets == format::Offsets::InScales)
    magnitude |= format::zeroPointInScaleMask;
  return (random & 0x8000) | magnitude;
}

/// Turns `count` random words into scales. If the format has minima, those follow them.
void finishScales(format::WeightFormat format, uint8_t *header, int64_t count) {
  for (int64_t index = 0; index < count; ++index) {
    uint16_t word = 0;
    std::memcpy(&word, header + index * sizeof(word), sizeof(word));
    word = scaleFrom(word, format);
    std::memcpy(header + index * sizeof(word), &word, sizeof(word));
    // The scale times minus the middle of the range.
    word = (word ^ 0x8000) + 0x400 * (format.bits() - 1);
    if (format.hasMinima())
      std::memcpy(header + (count + index) * sizeof(word), &word, sizeof(word));
  }
}

/// Gives random records their scales. Their padding only ever meets zeros.
void finishRecords(format::RecordLayout layout, std::span<uint8_t> panel) {
  if (layout.format.isFp8())
    for (uint8_t &element : panel)
      element &= 0xbf;
  int64_t count = layout.groupCount() * format::recordRows;
  auto zero = static_cast<uint16_t>(layout.zeroPoint());
  for (size_t record = 0; record < panel.size(); record += layout.recordBytes()) {
    finishScales(layout.format, &panel[record], count);
    for (int64_t index = count; layout.format.hasZeroPoints() && index < 2 * count; ++index)
      std::memcpy(&panel[record + index * sizeof(zero)], &zero, sizeof(zero));
  }
}

/// Makes a panel of random elements a valid one, by giving it scales and padding.
void finishPanel(format::PanelLayout layout, std::span<uint8_t> panel) {
  int64_t headers = layout.hasGroups() ? layout.blockCount() : layout.isQuantized() ? 1 : 0;
  for (int64_t block = 0; block < headers; ++block) {
    uint8_t *header = &panel[layout.scalesOffset(block * layout.blockDepth())];
    if (!layout.format.hasSuperblocks || block % layout.blocksInSuperblock() == 0)
      finishScales(layout.format, header - layout.superblockHeaderBytes(), format::panelRows);
    if (layout.format.hasSuperblocks)
      std::memset(header, 1, layout.headerBytes());
    if (layout.format.hasZeroPoints())
      std::memset(header + layout.scaleBytes(), layout.zeroPoint(), format::panelRows);
  }
  int zero = layout.hasNibbles() ? 0x88 : layout.isQuantized() ? 0x80 : 0;
  size_t width = layout.isQuantized() ? 1 : format::byteWidth(layout.format.type);
  for (int64_t k = layout.depth; k < layout.blockCount() * layout.blockDepth(); ++k)
    for (int64_t row = 0; row < format::panelRows; ++row)
      std::memset(&panel[layout.elementOffset(row, k)], zero, width);
}

class RandomWeights final : public WeightSource {
public:
  // A matrix element has a random sign and fraction under the exponent -6. That makes the standard
  // deviation 0.024, near the usual initialisation of a transformer.
  explicit RandomWeights(uint64_t seed)
      : bf16(drawPattern(seed, [](uint64_t bits) -> uint16_t { return (bits & 0x807f) | 0x3c80; })),
        f16(drawPattern(seed, [](uint64_t bits) -> uint16_t { return (bits & 0x83ff) | 0x2400; })),
        f32(drawPattern(
            seed, [](uint64_t bits) -> uint32_t { return (bits & 0x807fffff) | 0x3c800000; })),
        gains(drawPattern(
            seed,
            [](uint64_t bits) { return 0.9F + 0.2F * static_cast<float>(bits % 65536) / 65536; })),
        integers(drawPattern(seed, [](uint64_t bits) -> uint8_t { return bits; })) {}

  Status read(const format::Buffer &weight, uint64_t offset,
              std::span<uint8_t> part) const override {
    if (weight.layout == format::WeightLayout::Rows) {
      copyPattern(weight, offset, part);
      return ok();
    }
    std::vector<uint8_t> panel(weight.columns);
    while (!part.empty()) {
      size_t skipped = offset % panel.size();
      size_t count = std::min(part.size(), panel.size() - skipped);
      copyPattern(weight, offset - skipped, panel);
      if (weight.layout == format::WeightLayout::Records)
        finishRecords({weight.format, static_cast<int64_t>(weight.depth)}, panel);
      else
        finishPanel({weight.format, static_cast<int64_t>(weight.depth)}, panel);
      std::memcpy(part.data(), &panel[skipped], count);
      part = part.subspan(count);
      offset += count;
    }
    return ok();
  }

private:
  void copyPattern(const format::Buffer &weight, uint64_t offset, std::span<uint8_t> part) const {
    const std::vector<uint8_t> &pattern = patternOf(weight);
    uint64_t start = 0;
    for (unsigned char letter : weight.name)
      start = (start * 40'503 + letter) % patternLength;
    uint64_t position = (start * (pattern.size() / patternLength) + offset) % pattern.size();
    for (; !part.empty(); position = 0) {
      size_t count = std::min(part.size(), pattern.size() - position);
      std::memcpy(part.data(), &pattern[position], count);
      part = part.subspan(count);
    }
  }

  const std::vector<uint8_t> &patternOf(const format::Buffer &weight) const {
    if (weight.format.isQuantized())
      return integers;
    format::ElementType type = weight.format.type;
    if (type == format::ElementType::F32)
      return weight.rows == 1 && weight.layout == format::WeightLayout::Rows ? gains : f32;
    return type == format::ElementType::BF16 ? bf16 : f16;
  }

  std::vector<uint8_t> bf16, f16, f32, gains, integers;
};

} // namespace

std::unique_ptr<WeightSource> makeRandomWeights(uint64_t seed) {
  return std::make_unique<RandomWeights>(seed);
}

} // namespace diecast::runtime
