// Bounds, alignment and race checks for the accesses that threads make themselves.
#include "tools/sim/isa/Addressing.h"

namespace diecast::sim {

uint8_t *resolveLane(Warp &warp, const Instruction &instruction, unsigned lane, uint64_t generic,
                     uint32_t bytes, Intent intent, const void *written) {
  Block &block = *warp.block;
  Grid &grid = block.grid;
  auto [space, address] = locate(instruction.space, generic);
  warp.checkAlignment(instruction, lane, address, bytes);
  bool reads = intent != Intent::Write, writes = intent != Intent::Read;

  if (space == Space::Local || space == Space::Parameter) {
    bool isLocal = space == Space::Local;
    uint32_t size = isLocal ? grid.kernel.localBytes : grid.kernel.parameterBytes;
    if (address + bytes > size || (writes && !isLocal))
      warp.fail(instruction, lane,
                concat(bytes, " bytes at ", hex(address), " are out of bounds: there are ", size,
                       isLocal ? " bytes of local memory" : " read-only bytes of parameters"),
                FaultKind::Address);
    return address + (isLocal ? block.localMemory + size_t{size} * (warp.index * warpSize + lane)
                              : const_cast<uint8_t *>(grid.launch.parameters.data()));
  }

  const Allocation *allocation = nullptr;
  Block *owner = &block;
  uint64_t place = address; // Unique in the cluster.
  if (space == Space::Shared) {
    uint32_t within = address;
    owner = &block.owner(warp, instruction, lane, within);
    address = within;
    place = owner->rank << rankShift | within;
    owner->checkShared(warp, instruction, lane, address, bytes);
  } else {
    allocation = &warp.findGlobal(instruction, lane, address, bytes);
    grid.counts[BytesRead] += reads * bytes;
    grid.counts[BytesWritten] += writes * bytes;
    if (reads && grid.reads)
      grid.reads->count(*allocation, address, bytes, !warp.waitedForGrid);
  }
  uint8_t *storage = allocation ? allocation->at(address) : owner->shared(address);
  if (!block.races)
    return storage;

  bool strong = instruction.semantics.strong;
  if (strong && reads)
    block.races->synchronize(warp, instruction.semantics, space, place, true, false);
  Access access{warp,
                instruction,
                lane,
                Engine::Thread,
                block.races->now(warp),
                writes,
                written && std::memcmp(storage, written, bytes) == 0};
  if (allocation)
    grid.device.history.access(access, *allocation, address, bytes);
  else
    block.races->accessShared(*owner, access, address, bytes);
  owner->admit(access);
  if (strong && writes)
    block.races->synchronize(warp, instruction.semantics, space, place, false, true);
  return storage;
}

bool resolveRange(Warp &warp, const Instruction &instruction, Mask mask, uint32_t bytes,
                  Intent intent, uint64_t lowest, uint64_t highest, LanePointers &pointers) {
  Block &block = *warp.block;
  Grid &grid = block.grid;
  auto [space, start] = locate(instruction.space, lowest);
  uint64_t spread = highest - lowest;
  if (spread > UINT32_MAX)
    return false;
  uint64_t end = start + spread + bytes;
  const uint8_t *storage = nullptr;
  if (space == Space::Parameter && intent == Intent::Read && end <= grid.kernel.parameterBytes) {
    storage = grid.launch.parameters.data() + start;
  } else if (space == Space::Shared && !block.races && start >= sharedBase &&
             end <= block.sharedEnd) {
    storage = block.shared(start);
  } else if (space == Space::Global) {
    const Allocation *allocation = grid.device.machine.memory.find(start, spread + bytes);
    if (!allocation || allocation->isOnPeerOf(grid.device.index) ||
        (block.races && (intent != Intent::Read || instruction.semantics.strong ||
                         !grid.device.history.ignoresReads(*allocation))))
      return false;
    storage = allocation->at(start);
    grid.counts[intent == Intent::Read ? BytesRead : BytesWritten] += std::popcount(mask) * bytes;
    if (intent == Intent::Read && grid.reads)
      for (unsigned lane : Lanes{mask})
        grid.reads->count(*allocation, pointers.offsets[lane], bytes, !warp.waitedForGrid);
  }
  pointers.base = reinterpret_cast<uintptr_t>(storage) - lowest;
  return storage != nullptr;
}

} // namespace diecast::sim
