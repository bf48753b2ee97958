// The arithmetic of one `wgmma`, and where its operands lie in shared memory.
#pragma once

#include "tools/sim/machine/Block.h"

namespace diecast::sim {

/// The `mode` of a `wgmma`. Its operands are the N / 2 accumulators, then the four registers of A
/// if it has them (`offset` counts both), then A's descriptor, B's descriptor and scale-d.
enum WgmmaFlag : uint8_t {
  TransposesA = 1,
  TransposesB = 2,
  Negates = 4,
  HasRegisterA = 8,
  HasE5M2B = 16
};

/// The fields of a matrix descriptor, in bytes.
struct Descriptor {
  explicit Descriptor(uint64_t bits)
      : start(field(bits)), leading(field(bits >> 16)), stride(field(bits >> 32)),
        span(std::array{unswizzled, 128U, 64U, 32U}[bits >> 62]) {}
  static uint32_t field(uint64_t bits) { return (bits & 0x3FFF) << 4; }

  uint32_t start, leading, stride, span;
};

/// The shared addresses of an operand's 16-byte chunks. For a K-major operand chunk 2r + h is half
/// h of row r; for a transposed one chunk 16g + k is rows 8g to 8g + 7 at k. So either way rows r
/// to r + 7 make up the sixteen chunks from 2r.
using Chunks = std::array<uint32_t, 512>;
void listChunks(uint64_t descriptor, unsigned rows, bool transposed, Chunks &chunks);

/// Updates the accumulators of the four warps that start at `warps`, from 16-bit and from fp8
/// operands.
void computeWgmma(Warp *warps, const PendingWgmma &wgmma);
void computeFp8Wgmma(Warp *warps, const PendingWgmma &wgmma);

} // namespace diecast::sim
