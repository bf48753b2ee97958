// Takes the integers and the scales out of blocks, and changes none of them. The comment on each
// function lists the block's fields in order.
#include "compiler/import/Blocks.h"

#include "llvm/Support/Endian.h"

namespace diecast {
namespace {

using format::Offsets;
using format::QuantType;
using llvm::support::endian::read16le;
using llvm::support::endian::read32le;

/// Appends the low halves of `count` bytes and then the high halves. Returns the first of them.
uint8_t *appendNibbles(const uint8_t *bytes, int count, QuantizedRow &row) {
  row.levels.resize(row.levels.size() + size_t{2} * count);
  uint8_t *levels = &row.levels.back() + 1 - ptrdiff_t{2} * count;
  for (int index = 0; index < count; ++index) {
    levels[index] = bytes[index] & 15;
    levels[count + index] = bytes[index] >> 4;
  }
  return levels;
}

/// Q8_0: a scale, and 32 signed bytes.
void unpackBytes(const uint8_t *block, QuantizedRow &row) {
  row.scales.push_back(read16le(block));
  for (int index = 0; index < 32; ++index)
    row.levels.push_back(block[2 + index] ^ 0x80);
}

/// Q4_0 to Q5_1, and IQ4_NL: a scale, any minimum, any word of fifth bits, and 32 nibbles.
template <bool hasMinimum, bool hasFifthBits>
void unpackNibbles(const uint8_t *block, QuantizedRow &row) {
  row.scales.push_back(read16le(block));
  if (hasMinimum)
    row.minima.push_back(read16le(block + 2));
  const uint8_t *rest = block + (hasMinimum ? 4 : 2);
  uint32_t fifthBits = hasFifthBits ? read32le(rest) : 0;
  uint8_t *levels = appendNibbles(rest + (hasFifthBits ? 4 : 0), 16, row);
  for (int index = 0; hasFifthBits && index < 32; ++index)
    levels[index] |= (fifthBits >> index & 1) << 4;
}

/// Q4_K and Q5_K: a scale, a minimum that is subtracted, 16 factors of six bits in 12 bytes, any 32
/// bytes of fifth bits, and four runs of 64 nibbles.
template <bool hasFifthBits>
void unpackSuperblock(const uint8_t *block, QuantizedRow &row) {
  row.scales.push_back(read16le(block));
  row.minima.push_back(read16le(block + 2));
  const uint8_t *factors = block + 4, *fifthBits = block + 16;
  // Those of the first four groups have a byte each, whose top bits belong to the last four.
  auto factorOf = [&](int group, int field) {
    uint8_t own = factors[field * 4 + group % 4];
    return group < 4 ? own & 63 : (factors[4 + group] >> field * 4 & 15) | own >> 6 << 4;
  };
  for (int group = 0; group < 8; ++group) {
    row.scaleFactors.push_back(static_cast<int8_t>(factorOf(group, 0)));
    row.minimumFactors.push_back(static_cast<int8_t>(-factorOf(group, 1)));
  }
  for (ptrdiff_t run = 0; run < 4; ++run) {
    uint8_t *levels = appendNibbles(block + (hasFifthBits ? 48 : 16) + 32 * run, 32, row);
    for (int index = 0; hasFifthBits && index < 64; ++index)
      levels[index] |= (fifthBits[index % 32] >> (2 * run + index / 32) & 1) << 4;
  }
}

/// Q6_K: two runs of 128 nibbles, two of 128 pairs of high bits, 16 signed factors, and a scale.
void unpackSixBits(const uint8_t *block, QuantizedRow &row) {
  for (ptrdiff_t run = 0; run < 2; ++run) {
    uint8_t *levels = appendNibbles(block + 64 * run, 64, row);
    for (int index = 0; index < 128; ++index)
      levels[index] |= (block[128 + 32 * run + index % 32] >> index / 32 * 2 & 3) << 4;
  }
  row.scaleFactors.insert(row.scaleFactors.end(), block + 192, block + 208);
  row.scales.push_back(read16le(block + 208));
}

/// IQ4_XS: a scale, the high two bits of 8 factors, their low four, and 8 runs of 32 nibbles.
void unpackNonLinearSuperblock(const uint8_t *block, QuantizedRow &row) {
  row.scales.push_back(read16le(block));
  for (ptrdiff_t group = 0; group < 8; ++group) {
    int low = block[4 + group / 2] >> group % 2 * 4 & 15,
        high = read16le(block + 2) >> 2 * group & 3;
    row.scaleFactors.push_back(static_cast<int8_t>(high * 16 + low - 32));
    appendNibbles(block + 8 + 16 * group, 16, row);
  }
}

/// MXFP4: the biased exponent of a power of two, and 32 nibbles.
void unpackMxfp4(const uint8_t *block, QuantizedRow &row) {
  int exponent = block[0] - 127;
  // An f16 is a normal number from 2^-14 on, and infinite from 2^16 on.
  row.scales.push_back(exponent >= -14   ? (std::min(exponent, 16) + 15) << 10
                       : exponent >= -24 ? 1 << (exponent + 24)
                                         : 0);
  appendNibbles(block + 1, 16, row);
}

constexpr format::WeightFormat inGroups(QuantType type, Offsets offsets = Offsets::None) {
  return {.quantType = type, .groupSize = 32, .offsets = offsets};
}
constexpr format::WeightFormat inSuperblocks(QuantType type, int64_t groupSize,
                                             Offsets offsets = Offsets::None) {
  return {.quantType = type, .groupSize = groupSize, .offsets = offsets, .hasSuperblocks = true};
}

constexpr BlockType supportedBlocks[] = {
    {"Q8_0", 32, 34, inGroups(QuantType::Int8), unpackBytes},
    {"Q4_0", 32, 18, inGroups(QuantType::Int4), unpackNibbles<false, false>},
    {"Q4_1", 32, 20, inGroups(QuantType::Int4, Offsets::Minima), unpackNibbles<true, false>},
    {"Q5_0", 32, 22, inGroups(QuantType::Int5), unpackNibbles<false, true>},
    {"Q5_1", 32, 24, inGroups(QuantType::Int5, Offsets::Minima), unpackNibbles<true, true>},
    {"Q4_K", 256, 144, inSuperblocks(QuantType::Int4, 32, Offsets::Minima),
     unpackSuperblock<false>},
    {"Q5_K", 256, 176, inSuperblocks(QuantType::Int5, 32, Offsets::Minima), unpackSuperblock<true>},
    {"Q6_K", 256, 210, inSuperblocks(QuantType::Int6, 16), unpackSixBits},
    {"IQ4_NL", 32, 18, inGroups(QuantType::Nl4), unpackNibbles<false, false>},
    {"IQ4_XS", 256, 136, inSuperblocks(QuantType::Nl4, 32), unpackNonLinearSuperblock},
    {"MXFP4", 32, 17, inGroups(QuantType::Mxfp4), unpackMxfp4},
};

} // namespace

void BlockType::unpackRow(std::span<const char> blocks, QuantizedRow &row) const {
  row.clear();
  for (size_t start = 0; start < blocks.size(); start += bytes)
    unpack(reinterpret_cast<const uint8_t *>(&blocks[start]), row);
}

std::span<const BlockType> blockTypes() { return supportedBlocks; }

const BlockType *findBlockType(std::string_view name) {
  const auto *found = std::ranges::find(supportedBlocks, name, &BlockType::name);
  return found == std::end(supportedBlocks) ? nullptr : found;
}

} // namespace diecast
