// Turns the addresses of a warp's lanes into host pointers, applying the rules of memory.
#pragma once

#include "tools/sim/isa/Lanewise.h"

#include <algorithm>

namespace diecast::sim {

/// The state space that an address is in, and the address within it.
inline std::pair<Space, uint64_t> locate(Space space, uint64_t address) {
  if (space == Space::Generic) {
    for (Space window : {Space::Shared, Space::Local, Space::Parameter})
      if (address - windowBase(window) <= UINT32_MAX)
        return {window, address - windowBase(window)};
    return {Space::Global, address};
  }
  // The hardware keeps only 32 bits of an address in any of the small spaces.
  return {space, space == Space::Global ? address : static_cast<uint32_t>(address)};
}

/// The address in an instruction's first source, with its offset.
inline uint64_t addressOf(const Warp &warp, const Instruction &instruction, unsigned lane) {
  return warp.read(instruction.source(0), lane) + instruction.offset;
}

enum class Intent : uint8_t { Read, Write, Update };

/// Checks one lane's access and returns its bytes. `written` is what a store is about to put there.
uint8_t *resolveLane(Warp &warp, const Instruction &instruction, unsigned lane, uint64_t address,
                     uint32_t bytes, Intent intent, const void *written = nullptr);

/// Where each lane's bytes are: at `base + offsets[lane]`. Inactive lanes repeat an active one.
struct LanePointers {
  uintptr_t base = 0;
  alignas(64) uint64_t offsets[warpSize];

  uint8_t *operator[](unsigned lane) const {
    return reinterpret_cast<uint8_t *>(base + offsets[lane]);
  }
};

/// Finishes `resolveTogether`, given the lowest and highest address.
bool resolveRange(Warp &warp, const Instruction &instruction, Mask mask, uint32_t bytes,
                  Intent intent, uint64_t lowest, uint64_t highest, LanePointers &pointers);

/// The quick way, for lanes that are all aligned and within one region. Does nothing and returns
/// false if each lane needs its own check.
[[gnu::always_inline]] inline bool resolveTogether(Warp &warp, const Instruction &instruction,
                                                   Mask mask, uint32_t bytes, Intent intent,
                                                   LanePointers &pointers) {
  Operand base = instruction.source(0);
  uint64_t *__restrict addresses = pointers.offsets;
  uint64_t offset = instruction.offset;
  if (base.isWide)
    for (unsigned lane = 0; lane < warpSize; ++lane)
      addresses[lane] = warp.row<uint64_t>(base)[lane] + offset;
  else
    for (unsigned lane = 0; lane < warpSize; ++lane)
      addresses[lane] = static_cast<uint32_t>(warp.row(base)[lane] + offset);
  if (mask != allLanes) {
    uint64_t first = addresses[firstLane(mask)];
    for (unsigned lane = 0; lane < warpSize; ++lane)
      addresses[lane] = mask >> lane & 1 ? addresses[lane] : first;
  }
  uint64_t lowest = UINT64_MAX, highest = 0, anyBits = 0;
  for (unsigned lane = 0; lane < warpSize; ++lane) {
    lowest = std::min(lowest, addresses[lane]);
    highest = std::max(highest, addresses[lane]);
    anyBits |= addresses[lane];
  }
  return (anyBits & (bytes - 1)) == 0 &&
         resolveRange(warp, instruction, mask, bytes, intent, lowest, highest, pointers);
}

} // namespace diecast::sim
