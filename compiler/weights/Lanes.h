// Vectors with a lane for each of the rows that are quantized together. Lanes never meet and each
// operation is exactly rounded, so the width of the machine's vectors cannot change a bit.
#pragma once

#include <cstdint>

namespace diecast {

constexpr int64_t quantizerRows = 16;

using Lanes = float __attribute__((vector_size(quantizerRows * sizeof(float))));
using LaneBits = int32_t __attribute__((vector_size(sizeof(Lanes))));

[[gnu::always_inline]] inline Lanes splat(float value) { return Lanes{} + value; }

[[gnu::always_inline]] inline Lanes clampLanes(Lanes values, float least, float most) {
  values = values > least ? values : splat(least);
  return values < most ? values : splat(most);
}

[[gnu::always_inline]] inline Lanes magnitudeOf(Lanes values) {
  return values < 0 ? -values : values;
}

[[gnu::always_inline]] inline Lanes nearestWhole(Lanes exact, float least, float most) {
  constexpr float dropsFraction = 0x1.8p23F;
  return (clampLanes(exact, least, most) + dropsFraction) - dropsFraction;
}

// An f16 times 2^-112 is an f32 with the same bits, 13 places further up. These two are for numbers
// that are not negative, and the first rounds down.
[[gnu::always_inline]] inline LaneBits toHalfBits(Lanes size) {
  return __builtin_bit_cast(LaneBits, size * 0x1p-112F) >> 13;
}
[[gnu::always_inline]] inline Lanes fromHalfBits(LaneBits bits) {
  return __builtin_bit_cast(Lanes, bits << 13) * 0x1p112F;
}

} // namespace diecast
