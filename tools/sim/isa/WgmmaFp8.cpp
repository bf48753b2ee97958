// The arithmetic of an m64nNk32 `wgmma` on fp8, whose sums are much coarser than f32.
//
// The 32 products and the old sum are aligned to the largest exponent among them, each is cut to 13
// bits after that point, and their total is cut to 13 fractional bits again. A product's exponent
// is the sum of its factors'. Every cut is toward zero.
#include "tools/sim/isa/Lanewise.h"
#include "tools/sim/isa/Numbers.h"
#include "tools/sim/isa/WgmmaMath.h"

#include <algorithm>

namespace diecast::sim {
namespace {

constexpr unsigned fp8Depth = 32;
constexpr unsigned keptFractionBits = 13;
constexpr uint32_t exponentMask = 0x7F800000;

/// Numbers, and for each the power of two that its exponent field stands for, or 0 for a zero.
template <unsigned Count>
struct Fp8Values {
  float values[Count], powers[Count];
};
using Fp8Table = Fp8Values<256>;
using Fp8Row = Fp8Values<fp8Depth>;

float powerOf(float value) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & exponentMask);
}

Fp8Table tabulate(Type::Kind kind) {
  Fp8Table table{};
  for (unsigned bits = 0; bits < 256; ++bits) {
    float value = table.values[bits] = static_cast<float>(decodeNumber(bits, {kind, 8}));
    if (value != 0)
      table.powers[bits] = std::max(powerOf(value), kind == Type::E4M3 ? 0x1p-6F : 0x1p-14F);
  }
  return table;
}

Fp8Row readFp8Row(bool isE5M2, const void *firstHalf, const void *secondHalf) {
  static const std::array tables{tabulate(Type::E4M3), tabulate(Type::E5M2)};
  uint8_t bytes[fp8Depth];
  std::memcpy(bytes, firstHalf, fp8Depth / 2);
  std::memcpy(bytes + fp8Depth / 2, secondHalf, fp8Depth / 2);
  Fp8Row row;
  for (unsigned k = 0; k < fp8Depth; ++k) {
    row.values[k] = tables[isE5M2].values[bytes[k]];
    row.powers[k] = tables[isE5M2].powers[bytes[k]];
  }
  return row;
}

float addProducts(const Fp8Row &a, const Fp8Row &b, float old) {
  // Floats that are not negative compare as integers, which the host does in vectors.
  constexpr float leastPower = 0x1p-113F; // Any smaller, and `scale` would overflow.
  auto largest = std::bit_cast<int32_t>(std::max(leastPower, powerOf(old)));
  for (unsigned k = 0; k < fp8Depth; ++k)
    largest = std::max(largest, std::bit_cast<int32_t>(a.powers[k] * b.powers[k]) & INT32_MAX);
  if (largest >= static_cast<int32_t>(exponentMask)) { // An infinity or a NaN takes part.
    for (unsigned k = 0; k < fp8Depth; ++k)
      old += a.values[k] * b.values[k];
    return old;
  }
  float scale = (1 << keptFractionBits) / std::bit_cast<float>(largest);
  auto total = static_cast<int32_t>(old * scale);
  for (unsigned k = 0; k < fp8Depth; ++k)
    total += static_cast<int32_t>(a.values[k] * b.values[k] * scale);
  auto bits = std::bit_cast<uint32_t>(static_cast<float>(total) / scale);
  return std::bit_cast<float>(bits & ~0U << (23 - keptFractionBits));
}

/// One of the 16 rows that a warp multiplies.
Fp8Row readRowOfA(const Warp &warp, const Instruction &instruction, const Chunks &chunks,
                  unsigned row) {
  auto half = [&](unsigned index) -> const void * {
    if (instruction.mode & HasRegisterA)
      return warp.row(instruction.source(row / 8 + 2 * index)) + row % 8 * 4;
    return warp.block->shared(chunks[warp.index % 4 * 32 + 2 * row + index]);
  };
  Fp8Row a = readFp8Row(instruction.type.kind == Type::E5M2, half(0), half(1));
  if (instruction.mode & Negates)
    for (float &value : a.values)
      value = -value;
  return a;
}

} // namespace

void computeFp8Wgmma(Warp *warps, const PendingWgmma &wgmma) {
  const Instruction &instruction = *wgmma.instruction;
  const Block &block = *warps->block;
  unsigned columns = 2 * instruction.destinationCount;
  Chunks chunks;
  listChunks(wgmma.bDescriptor, columns, false, chunks);
  std::vector<Fp8Row> b(columns);
  for (unsigned column = 0; column < columns; ++column)
    b[column] = readFp8Row(instruction.mode & HasE5M2B, block.shared(chunks[2 * column]),
                           block.shared(chunks[2 * column + 1]));
  if (!(instruction.mode & HasRegisterA))
    listChunks(wgmma.aDescriptor, 64, false, chunks);
  for (const Warp &warp : std::span(warps, 4))
    for (unsigned row = 0; row < 16; ++row) {
      Fp8Row a = readRowOfA(warp, instruction, chunks, row);
      for (unsigned column = 0; column < columns; ++column) {
        Operand accumulator = instruction.operands[column / 8 * 4 + row / 8 * 2 + column % 2];
        uint32_t &sum = warp.row(accumulator)[row % 8 * 4 + column % 8 / 2];
        sum =
            toRegister(addProducts(a, b[column], wgmma.accumulates ? fromRegister<float>(sum) : 0));
      }
    }
}

} // namespace diecast::sim
