// How one head's part of a page of an fp8 KV cache is laid out on the H100.
//
// Each position has a row of e4m3: its key, and then its value. Both are padded with zeros to a
// multiple of 16 numbers, and each 16 are in the order 0, 8, 1, 9 and so on, as in a record of
// weights. So a mask takes two neighbours from a word into a pair of 16-bit floats.
//
// The f32 scales are in a buffer of their own, in four lines of 128 bytes:
//
//   line 0: the keys of positions 0 to 31      line 2: the keys of positions 32 to 63
//   line 1: their values                       line 3: their values
#pragma once

#include <cstdint>

namespace diecast::format {

struct E4M3Page {
  /// The numbers that are ordered among themselves, and that a thread loads or stores at once.
  static constexpr int64_t pieceBytes = 16;
  static constexpr int64_t lineScales = 32;
  static constexpr int64_t scaleLines = 4;

  int64_t headSize;

  /// Of a key, and of a value.
  constexpr int64_t vectorBytes() const {
    return (headSize + pieceBytes - 1) / pieceBytes * pieceBytes;
  }
  /// Of a key and a value, with their scales.
  constexpr int64_t positionBytes() const { return 2 * (vectorBytes() + 4); }
};

} // namespace diecast::format
