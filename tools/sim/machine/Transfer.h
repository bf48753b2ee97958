// An asynchronous copy between global and shared memory, from its issue to its completion.
#pragma once

#include "tools/sim/machine/Races.h"

namespace diecast::sim {

/// Swizzling permutes the 16-byte chunks within each `span` bytes, by bits 7 to 9 of the address.
constexpr uint32_t swizzle(uint32_t address, uint32_t span) {
  return address ^ ((address >> 3) & (span - 16));
}
/// The span at which `swizzle` changes nothing.
constexpr uint32_t unswizzled = 16;

// The operands of every copy. A tensor copy's coordinates follow them.
enum CopyOperand : uint8_t { SharedAddress, GlobalAddress, BarrierAddress, Size };

struct Transfer {
  /// `rowBytes` of shared memory. Only `bytes` of them, after the first `skipped`, have a place in
  /// global memory: a load fills the others and a store drops them.
  struct Line {
    uint32_t shared;
    uint32_t skipped = 0, bytes = 0;
    uint64_t global = 0;
    uint8_t *storage = nullptr;
  };

  const Instruction *instruction = nullptr;
  unsigned warp = 0, lane = 0;
  bool isStore = false;
  std::vector<Line> lines;
  uint32_t rowBytes = 0;
  uint32_t swizzleSpan = unswizzled;
  bool fillsWithNaN = false;
  /// The mbarrier that a bulk load signals.
  uint32_t barrier = 0;
  /// Otherwise, how many groups its thread had committed before it, and its time in its CopyQueue.
  uint32_t group = 0, time = 0;
  /// What a store has read from shared memory and not yet written.
  std::vector<uint8_t> staged;

  uint32_t bytes() const { return rowBytes * lines.size(); }
  /// Checks the bounds, and claims both ends for the agents that will finish with them.
  void issue(Block &block, Engine engine, Stamp sharedStamp, Stamp globalStamp);
  void readSource(const Block &block);
  void complete(Block &block);
};

/// The copies that complete through commit_group and wait_group.
struct CopyQueue {
  std::vector<Transfer> pending;
  std::array<uint32_t, warpSize> committed{};
  uint32_t issued = 0;
  Agent sharedAgent = 0, globalAgent = 0;
};

} // namespace diecast::sim
