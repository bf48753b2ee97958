// Multiplies in the layout of the accumulator registers, so that they need no rearranging.
//
// Lane 4g + q of a warp holds, in accumulator 4t + 2h + p, row g + 8h and column 8t + 2q + p. So
// one register's lanes are eight rows by four columns: its factors are a vector of A with each row
// repeated four times, and four values of B repeated eight times.
#include "tools/sim/isa/WgmmaMath.h"

#include "tools/sim/isa/Lanewise.h"
#include "tools/sim/isa/Numbers.h"

namespace diecast::sim {
namespace {

constexpr unsigned depth = 16;
using Words = uint32_t __attribute__((vector_size(16)));
using Quad = float __attribute__((vector_size(16)));

/// Indexed by k, then by row: each value is there four times.
using WarpA = Quad[depth][16];
/// Indexed by t, then k, then p.
using AllB = Quad[32][depth][2];

template <bool IsBFloat>
[[gnu::always_inline]] inline Quad widenLow(Words bits) {
  if (IsBFloat)
    return std::bit_cast<Quad>(bits << 16);
  return Quad{widenHalf(bits[0]), widenHalf(bits[1]), widenHalf(bits[2]), widenHalf(bits[3])};
}

[[gnu::always_inline]] inline Words loadChunk(const Block &block, uint32_t address) {
  Words words;
  std::memcpy(&words, block.shared(address), sizeof words);
  return words;
}

template <bool IsBFloat>
[[gnu::always_inline]] inline void readB(const Block &block, const Chunks &chunks, unsigned tiles,
                                         bool transposed, AllB &b) {
  for (unsigned tile = 0; tile < tiles; ++tile) {
    const uint32_t *own = &chunks[16 * tile];
    if (transposed) {
      for (unsigned k = 0; k < depth; ++k) {
        Words columns = loadChunk(block, own[k]);
        b[tile][k][0] = widenLow<IsBFloat>(columns);
        b[tile][k][1] = widenLow<IsBFloat>(columns >> 16);
      }
      continue;
    }
    for (unsigned part = 0; part < 4; ++part) {
      unsigned parity = part / 2, half = part % 2;
      Words q0 = loadChunk(block, own[part]), q1 = loadChunk(block, own[4 + part]),
            q2 = loadChunk(block, own[8 + part]), q3 = loadChunk(block, own[12 + part]);
#pragma clang loop unroll(full)
      for (unsigned pair = 0; pair < 4; ++pair) {
        Words columns{q0[pair], q1[pair], q2[pair], q3[pair]};
        b[tile][8 * half + 2 * pair][parity] = widenLow<IsBFloat>(columns);
        b[tile][8 * half + 2 * pair + 1][parity] = widenLow<IsBFloat>(columns >> 16);
      }
    }
  }
}

template <bool IsBFloat>
[[gnu::always_inline]] inline void readA(const Warp &warp, const Instruction &instruction,
                                         const Chunks &chunks, WarpA &a) {
  const uint32_t *own = &chunks[warp.index % 4 * 32];
  uint32_t sign = instruction.mode & Negates ? 0x8000'8000 : 0;
  for (unsigned chunk = 0; chunk < 32; ++chunk) {
    Words words;
    if (instruction.mode & HasRegisterA) { // Four lanes of one register hold a K-major chunk.
      Operand held =
          instruction.operands[instruction.destinationCount + chunk / 16 + chunk % 2 * 2];
      std::memcpy(&words, warp.row(held) + chunk / 2 % 8 * 4, sizeof words);
    } else {
      words = loadChunk(*warp.block, own[chunk]);
    }
    words ^= sign;
    Quad even = widenLow<IsBFloat>(words), odd = widenLow<IsBFloat>(words >> 16);
    bool transposed = instruction.mode & TransposesA;
    Quad *first = transposed ? &a[chunk % 16][chunk / 16 * 8] : &a[chunk % 2 * 8][chunk / 2];
    size_t step = transposed ? 1 : 16;
#pragma clang loop unroll(full)
    for (unsigned pair = 0; pair < 4; ++pair) {
      first[2 * pair * step] = Quad{even[pair], even[pair], even[pair], even[pair]};
      first[(2 * pair + 1) * step] = Quad{odd[pair], odd[pair], odd[pair], odd[pair]};
    }
  }
}

/// Adds one tile of eight columns, keeping eight host vectors of sums in registers at a time.
template <unsigned Width>
[[gnu::always_inline]] inline void accumulate(const Warp &warp, const Operand *accumulators,
                                              bool keepsOld, const WarpA &a,
                                              const Quad (&b)[depth][2]) {
  using Vector [[gnu::vector_size(4 * Width)]] = float;
  using Bits [[gnu::vector_size(4 * Width)]] = int32_t;
  for (unsigned start = 0; start < 2 * warpSize; start += 4 * Width) {
    auto place = [&](unsigned index) {
      unsigned lane = start + index / 2 * Width;
      return warp.row(accumulators[lane / warpSize * 2 + index % 2]) + lane % warpSize;
    };
    Vector sums[8] = {};
    if (keepsOld) {
#pragma clang loop unroll(full)
      for (unsigned index = 0; index < 8; ++index)
        std::memcpy(&sums[index], place(index), sizeof(Vector));
    }
#pragma clang loop unroll_count(2)
    for (unsigned k = 0; k < depth; ++k) {
      Vector columns[2];
#pragma clang loop unroll(full)
      for (unsigned lane = 0; lane < 2 * Width; ++lane)
        columns[lane / Width][lane % Width] = b[k][lane / Width][lane % 4];
#pragma clang loop unroll(full)
      for (unsigned index = 0; index < 8; ++index) {
        // The product of two 16-bit numbers is exact, so fusing changes no normal result.
#pragma clang fp contract(fast)
        Vector rows;
        std::memcpy(&rows, &a[k][(start + index / 2 * Width) / 4], sizeof rows);
        sums[index] += rows * columns[index % 2];
      }
    }
#pragma clang loop unroll(full)
    for (unsigned index = 0; index < 8; ++index) {
      auto bits = reinterpret_cast<Bits>(sums[index]);
      bits = (bits & 0x7FFFFFFF) > 0x7F800000 ? Bits{} + 0x7FFFFFFF : bits; // The GPU's NaN.
      std::memcpy(place(index), &bits, sizeof bits);
    }
  }
}

template <unsigned Width, bool IsBFloat>
[[gnu::always_inline]] inline void multiplyAs(Warp *warps, const PendingWgmma &wgmma) {
  const Instruction &instruction = *wgmma.instruction;
  unsigned tiles = instruction.destinationCount / 4;
  Chunks chunks;
  alignas(64) AllB b;
  listChunks(wgmma.bDescriptor, 8 * tiles, instruction.mode & TransposesB, chunks);
  readB<IsBFloat>(*warps->block, chunks, tiles, instruction.mode & TransposesB, b);
  if (!(instruction.mode & HasRegisterA))
    listChunks(wgmma.aDescriptor, 64, instruction.mode & TransposesA, chunks);
  for (const Warp &warp : std::span(warps, 4)) {
    alignas(64) WarpA a;
    readA<IsBFloat>(warp, instruction, chunks, a);
    for (unsigned tile = 0; tile < tiles; ++tile)
      accumulate<Width>(warp, &instruction.operands[4 * tile], wgmma.accumulates, a, b[tile]);
  }
}

template <unsigned Width>
[[gnu::always_inline]] inline void multiply(Warp *warps, const PendingWgmma &wgmma) {
  if (wgmma.instruction->type == bf16)
    multiplyAs<Width, true>(warps, wgmma);
  else
    multiplyAs<Width, false>(warps, wgmma);
}

void multiplySse2(Warp *warps, const PendingWgmma &wgmma) { multiply<4>(warps, wgmma); }
[[DIECAST_SIM_AVX2]] void multiplyAvx2(Warp *warps, const PendingWgmma &wgmma) {
  multiply<8>(warps, wgmma);
}
[[DIECAST_SIM_AVX512]] void multiplyAvx512(Warp *warps, const PendingWgmma &wgmma) {
  multiply<16>(warps, wgmma);
}

} // namespace

void listChunks(uint64_t descriptor, unsigned rows, bool transposed, Chunks &chunks) {
  auto [start, leading, stride, span] = Descriptor(descriptor);
  bool swizzles = span != unswizzled;
  // Eight lines of `span` bytes make an atom. A line runs along K, or for a transposed operand
  // along the rows, and `halfStep` leads from the first 8 values of K to the last 8.
  uint32_t halfStep = !swizzles ? leading : transposed ? stride : 16;
  for (unsigned group = 0; group < rows / 8; ++group) {
    uint32_t first = start + group * stride;
    if (transposed && swizzles)
      first = start + 16 * group % span + 16 * group / span * leading;
    uint32_t *own = &chunks[16 * group];
    for (unsigned index = 0; index < 16; ++index) {
      unsigned line = transposed ? index % 8 : index / 2, half = transposed ? index / 8 : index % 2;
      own[index] = swizzle(first + line * span + half * halfStep, span);
    }
  }
}

void computeWgmma(Warp *warps, const PendingWgmma &wgmma) {
  std::array{multiplySse2, multiplyAvx2,
             multiplyAvx512}[static_cast<unsigned>(hostVectorUnit())](warps, wgmma);
}

} // namespace diecast::sim
