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

/// A NaN gives 0.
int32_t cutToInteger(float value) { return static_cast<int32_t>(std::isnan(value) ? 0 : value); }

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

/// Columns of B, side by side so that the host takes them in vectors.
constexpr unsigned fp8GroupSize = 16;
using Fp8Columns = std::array<Fp8Values<fp8GroupSize>, fp8Depth>;
using Fp8Sums = std::array<float, fp8GroupSize>;

[[gnu::always_inline]] inline void addProducts(const Fp8Row &a, const Fp8Columns &b,
                                               Fp8Sums &sums) {
  constexpr float leastPower = 0x1p-113F; // Any smaller, and a scale would overflow.
  // Floats that are not negative compare as integers.
  std::array<int32_t, fp8GroupSize> largest, totals;
  Fp8Sums scales;
  for (unsigned n = 0; n < fp8GroupSize; ++n)
    largest[n] = std::bit_cast<int32_t>(std::max(leastPower, powerOf(sums[n])));
  for (unsigned k = 0; k < fp8Depth; ++k)
    for (unsigned n = 0; n < fp8GroupSize; ++n)
      largest[n] =
          std::max(largest[n], std::bit_cast<int32_t>(a.powers[k] * b[k].powers[n]) & INT32_MAX);
  for (unsigned n = 0; n < fp8GroupSize; ++n) {
    scales[n] = (1 << keptFractionBits) / std::bit_cast<float>(largest[n]);
    totals[n] = cutToInteger(sums[n] * scales[n]);
  }
  for (unsigned k = 0; k < fp8Depth; ++k)
    for (unsigned n = 0; n < fp8GroupSize; ++n)
      totals[n] += cutToInteger(a.values[k] * b[k].values[n] * scales[n]);
  for (unsigned n = 0; n < fp8GroupSize; ++n) {
    if (largest[n] < static_cast<int32_t>(exponentMask)) {
      auto bits = std::bit_cast<uint32_t>(static_cast<float>(totals[n]) / scales[n]);
      sums[n] = std::bit_cast<float>(bits & ~0U << (23 - keptFractionBits));
    } else { // An infinity or a NaN takes part.
      for (unsigned k = 0; k < fp8Depth; ++k)
        sums[n] += a.values[k] * b[k].values[n];
    }
  }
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

[[gnu::always_inline]] inline void multiplyFp8(Warp *warps, const PendingWgmma &wgmma) {
  const Instruction &instruction = *wgmma.instruction;
  const Block &block = *warps->block;
  unsigned columns = 2 * instruction.destinationCount;
  Chunks chunks;
  listChunks(wgmma.bDescriptor, columns, false, chunks);
  std::vector<Fp8Columns> b(alignUp(columns, fp8GroupSize) / fp8GroupSize);
  for (unsigned column = 0; column < columns; ++column) {
    Fp8Row read = readFp8Row(instruction.mode & HasE5M2B, block.shared(chunks[2 * column]),
                             block.shared(chunks[2 * column + 1]));
    for (unsigned k = 0; k < fp8Depth; ++k) {
      b[column / fp8GroupSize][k].values[column % fp8GroupSize] = read.values[k];
      b[column / fp8GroupSize][k].powers[column % fp8GroupSize] = read.powers[k];
    }
  }
  if (!(instruction.mode & HasRegisterA))
    listChunks(wgmma.aDescriptor, 64, false, chunks);
  for (const Warp &warp : std::span(warps, 4))
    for (unsigned row = 0; row < 16; ++row) {
      Fp8Row a = readRowOfA(warp, instruction, chunks, row);
      auto sumAt = [&](unsigned column) -> uint32_t & {
        Operand accumulator = instruction.operands[column / 8 * 4 + row / 8 * 2 + column % 2];
        return warp.row(accumulator)[row % 8 * 4 + column % 8 / 2];
      };
      for (unsigned first = 0; first < columns; first += fp8GroupSize) {
        unsigned count = std::min(columns - first, fp8GroupSize);
        Fp8Sums sums{};
        for (unsigned n = 0; n < count && wgmma.accumulates; ++n)
          sums[n] = fromRegister<float>(sumAt(first + n));
        addProducts(a, b[first / fp8GroupSize], sums);
        for (unsigned n = 0; n < count; ++n)
          sumAt(first + n) = toRegister(sums[n]);
      }
    }
}

void multiplyFp8Sse2(Warp *warps, const PendingWgmma &wgmma) { multiplyFp8(warps, wgmma); }
[[DIECAST_SIM_AVX2]] void multiplyFp8Avx2(Warp *warps, const PendingWgmma &wgmma) {
  multiplyFp8(warps, wgmma);
}
[[DIECAST_SIM_AVX512]] void multiplyFp8Avx512(Warp *warps, const PendingWgmma &wgmma) {
  multiplyFp8(warps, wgmma);
}

} // namespace

void computeFp8Wgmma(Warp *warps, const PendingWgmma &wgmma) {
  std::array{multiplyFp8Sse2, multiplyFp8Avx2,
             multiplyFp8Avx512}[static_cast<unsigned>(hostVectorUnit())](warps, wgmma);
}

} // namespace diecast::sim
