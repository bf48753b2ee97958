// Random weights at the speed of memcpy: every tensor is a window on one repeating random pattern.
#include "runtime/weights/WeightSource.h"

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

class RandomWeights final : public WeightSource {
public:
  // A matrix element has a random sign and fraction under the exponent -6. That makes the standard
  // deviation 0.024, near the usual initialisation of a transformer.
  explicit RandomWeights(uint64_t seed)
      : bf16(drawPattern(seed, [](uint64_t bits) -> uint16_t { return (bits & 0x807f) | 0x3c80; })),
        f16(drawPattern(seed, [](uint64_t bits) -> uint16_t { return (bits & 0x83ff) | 0x2400; })),
        f32(drawPattern(
            seed, [](uint64_t bits) -> uint32_t { return (bits & 0x807fffff) | 0x3c800000; })),
        gains(drawPattern(seed, [](uint64_t bits) {
          return 0.9F + 0.2F * static_cast<float>(bits % 65536) / 65536;
        })) {}

  Status read(const format::Buffer &weight, uint64_t offset,
              std::span<uint8_t> part) const override {
    const std::vector<uint8_t> &pattern = patternOf(weight);
    uint64_t start = 0;
    for (unsigned char letter : weight.name)
      start = (start * 40'503 + letter) % patternLength;
    uint64_t position = (start * format::byteWidth(weight.type) + offset) % pattern.size();
    for (; !part.empty(); position = 0) {
      size_t count = std::min(part.size(), pattern.size() - position);
      std::memcpy(part.data(), &pattern[position], count);
      part = part.subspan(count);
    }
    return ok();
  }

private:
  const std::vector<uint8_t> &patternOf(const format::Buffer &weight) const {
    if (weight.type == format::ElementType::F32)
      return weight.rows == 1 ? gains : f32;
    return weight.type == format::ElementType::BF16 ? bf16 : f16;
  }

  std::vector<uint8_t> bf16, f16, f32, gains;
};

} // namespace

std::unique_ptr<WeightSource> makeRandomWeights(uint64_t seed) {
  return std::make_unique<RandomWeights>(seed);
}

} // namespace diecast::runtime
