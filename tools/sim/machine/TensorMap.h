// What the simulator keeps in the 128 opaque bytes of a CUtensorMap.
#pragma once

#include <array>
#include <cstdint>

namespace diecast::sim {

struct TensorMap {
  static constexpr uint32_t validMark = 0x50414D54;
  static constexpr unsigned maxRank = 5;

  uint64_t address = 0;
  /// Programs clear a bit of this word to work around a fault in some drivers.
  uint64_t unused = 0;
  std::array<uint64_t, maxRank> sizes{};
  /// In bytes, so the first is the size of an element.
  std::array<uint64_t, maxRank> strides{};
  std::array<uint16_t, maxRank> box{};
  std::array<uint8_t, maxRank> steps{};
  uint8_t rank = 0;
  uint8_t swizzleSpan = 0;
  bool fillsWithNaN = false;
  uint32_t mark = validMark;
};
static_assert(sizeof(TensorMap) <= 128);

} // namespace diecast::sim
