// An asynchronous copy to or from shared memory, from its issue to its completion.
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
enum CopyOperand : uint8_t { SharedAddress, GlobalAddress, BarrierAddress, BlockMask, Size };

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
  const Warp *warp = nullptr;
  unsigned lane = 0;
  /// Where a load comes from. Outside global memory, the lines are given their `storage`.
  enum class Source : uint8_t { Global, Shared, Registers } source = Source::Global;
  /// Whether it is a multicast's copy for a further block, which reads nothing more.
  bool isEcho = false;
  bool isStore = false;
  std::vector<Line> lines;
  uint32_t rowBytes = 0;
  uint32_t swizzleSpan = unswizzled;
  bool fillsWithNaN = false;
  /// The mbarrier that a bulk load signals.
  uint32_t barrier = 0;
  /// Otherwise, how many groups its thread had committed before it, and its time in its CopyQueue.
  uint32_t group = 0, time = 0;
  /// What a store has read from shared memory and not yet written, or what `st.async` carries.
  std::vector<uint8_t> staged;
  /// Whether a wait has covered its source, and whether its bytes have moved, perhaps before any
  /// wait.
  bool sourceAwaited = false, landed = false;

  uint32_t bytes() const { return rowBytes * lines.size(); }
  [[noreturn]] void fail(const std::string &reason) const;
  /// Checks the bounds, and claims both ends for the agents that will finish with them. `block`
  /// holds the lines' shared addresses.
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
