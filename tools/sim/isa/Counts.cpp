// What the report counts of each instruction: requests, sectors, bank conflicts and operations.
#include "tools/sim/isa/Addressing.h"

namespace diecast::sim {
namespace {

constexpr unsigned bankCount = 32;
constexpr unsigned bankBytes = 4;

/// The addresses of a warp's lanes in one state space.
struct Request {
  Mask mask = 0;
  uint64_t addresses[warpSize];

  void add(unsigned lane, uint64_t address) {
    mask |= 1U << lane;
    addresses[lane] = address;
  }

  /// Fills `units` with the distinct multiples of `size` that some lanes' addresses fall in.
  std::span<uint64_t> distinct(Mask lanes, unsigned size, uint64_t *units) const {
    uint64_t *end = units;
    for (unsigned lane : Lanes{mask & lanes})
      *end++ = addresses[lane] / size;
    if (!std::is_sorted(units, end))
      std::sort(units, end);
    return {units, std::unique(units, end)};
  }
};

/// An access is aligned and at most 16 bytes wide, so it lies in one sector.
void countGlobal(Grid &grid, const Request &request, bool reads, bool writes) {
  if (!request.mask)
    return;
  uint64_t units[warpSize];
  std::span<uint64_t> touched = request.distinct(allLanes, sectorBytes, units);
  size_t sectors = touched.size();
  KernelCounts &counts = grid.counts;
  counts[LoadRequests] += reads;
  counts[LoadSectors] += reads * sectors;
  counts[StoreRequests] += writes;
  counts[StoreSectors] += writes * sectors;
  counts[SectorsWritten] += writes * sectors;
  const Allocation *allocation = nullptr;
  for (uint64_t sector : touched.first(reads ? sectors : 0)) {
    if (!allocation || !allocation->contains(sector * sectorBytes, 1))
      allocation = grid.device.machine.memory.find(sector * sectorBytes, 1);
    if (allocation)
      grid.reads->countSectors(*allocation, 1);
  }
}

/// The banks serve 128 bytes at once, so wide accesses go by halves or quarters of the warp. In
/// each such phase, every further word that one bank must serve is a conflict.
void countShared(KernelCounts &counts, const Request &request, unsigned bytes) {
  if (!request.mask)
    return;
  ++counts[SharedRequests];
  unsigned width = std::max(bytes, bankBytes), lanesPerPhase = bankCount * bankBytes / width;
  for (unsigned first = 0; first < warpSize; first += lanesPerPhase) {
    uint64_t units[warpSize];
    std::array<uint8_t, bankCount> served{};
    uint8_t most = 1;
    for (uint64_t unit :
         request.distinct(allLanes >> (warpSize - lanesPerPhase) << first, width, units))
      most = std::max(most, ++served[unit % lanesPerPhase]);
    counts[BankConflicts] += most - 1;
  }
}

void countAccess(const Warp &warp, const Instruction &instruction, Mask mask, unsigned bytes) {
  Request global, shared;
  for (unsigned lane : Lanes{mask}) {
    auto [space, address] = locate(instruction.space, addressOf(warp, instruction, lane));
    if (space == Space::Global || space == Space::Shared)
      (space == Space::Global ? global : shared).add(lane, address);
  }
  Grid &grid = warp.block->grid;
  countGlobal(grid, global, instruction.cost.kind != Cost::Store,
              instruction.cost.kind != Cost::Load);
  countShared(grid.counts, shared, bytes);
}

void countSmallCopy(const Warp &warp, const Instruction &instruction, Mask mask) {
  Request global, shared;
  for (unsigned lane : Lanes{mask}) {
    shared.add(lane, warp.read(instruction.operands[SharedAddress], lane));
    if (warp.read(instruction.operands[Size], lane) > 0)
      global.add(lane, warp.read(instruction.operands[GlobalAddress], lane));
  }
  countGlobal(warp.block->grid, global, true, false);
  countShared(warp.block->grid.counts, shared, instruction.cost.amount);
}

} // namespace

void countInstruction(const Warp &warp, const Instruction &instruction, Mask mask) {
  KernelCounts &counts = warp.block->grid.counts;
  uint32_t amount = instruction.cost.amount;
  switch (instruction.cost.kind) {
  case Cost::None:
    break;
  case Cost::Load:
  case Cost::Store:
  case Cost::Atomic:
    if (instruction.space != Space::Parameter)
      countAccess(warp, instruction, mask, amount);
    break;
  case Cost::MatrixRows:
    countAccess(warp, instruction, allLanes >> (warpSize - amount), 16);
    break;
  case Cost::SmallCopy:
    countSmallCopy(warp, instruction, mask);
    break;
  case Cost::Tensor:
    counts[TensorOperations] += amount;
    break;
  case Cost::Float:
  case Cost::Integer:
    counts[instruction.cost.kind == Cost::Float ? FloatOperations : IntegerOperations] +=
        amount * std::popcount(mask);
    break;
  }
}

} // namespace diecast::sim
