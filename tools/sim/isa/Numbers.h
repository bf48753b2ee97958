// Reads and rounds to each of PTX's floating-point formats.
#pragma once

#include "tools/sim/ptx/Types.h"

#include <bit>
#include <cmath>

namespace diecast::sim {

/// In the order of the modifiers `rn`, `rz`, `rm`, `rp` and `rna`.
enum class Rounding : uint8_t { NearestEven, TowardZero, Down, Up, NearestAway };

struct FloatMode {
  Rounding rounding = Rounding::NearestEven;
  bool flushes : 1 = false;
  /// `.sat` clamps to [0, 1], `.relu` to [0, infinity], `.satfinite` to the finite numbers.
  bool saturates : 1 = false;
  bool rectifies : 1 = false;
  bool staysFinite : 1 = false;
  bool propagatesNaN : 1 = false;
  /// Which operation or relation, for the handlers that do several.
  uint16_t operation = 0;
};

inline FloatMode floatMode(uint32_t mode) { return std::bit_cast<FloatMode>(mode); }

/// The value of one element of `type`, held in the low bits.
double decodeNumber(uint64_t bits, Type type, bool flushes = false);
/// `long double` holds every 64-bit integer and every double exactly.
uint64_t encodeNumber(long double value, Type type, FloatMode mode = {});

[[gnu::always_inline]] inline float widenBFloat(uint32_t bits) {
  return std::bit_cast<float>(bits << 16);
}

[[gnu::always_inline]] inline uint32_t roundToBFloat(float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

[[gnu::always_inline]] inline float widenHalf(uint32_t bits) {
  uint32_t shifted = (bits & 0x7FFF) << 13;
  uint32_t normal = shifted + (shifted >= 0x0F800000 ? 0x70000000 : 0x38000000);
  uint32_t subnormal =
      std::bit_cast<uint32_t>(std::bit_cast<float>(shifted + 0x38800000) - 0x1p-14F);
  return std::bit_cast<float>((shifted < 0x00800000 ? subnormal : normal) | (bits & 0x8000) << 16);
}

} // namespace diecast::sim
