// Starts a block, takes turns among its warps, and completes its copies.
#include "tools/sim/machine/Block.h"

#include "tools/sim/machine/Cluster.h"

#include <algorithm>

namespace diecast::sim {
namespace {

/// A block that polls this often may be waiting for another block.
constexpr unsigned pollsPerTurn = 64;

} // namespace

Block::Block(Cluster &cluster, uint32_t number)
    : grid(cluster.grid), cluster(cluster), number(number), rank(cluster.blocks.size()),
      warps(grid.launch.warpsPerBlock()), liveWarps(warps.size()),
      sharedEnd(grid.launch.sharedEnd()), races(cluster.races.get()) {
  const Kernel &kernel = grid.kernel;
  size_t registerBytes = warps.size() * kernel.registerRows * sizeof(Row);
  size_t sharedBytes = alignUp(sharedEnd - sharedBase, 16);
  size_t localBytes = warps.size() * warpSize * kernel.localBytes;
  storage = std::make_unique_for_overwrite<uint8_t[]>(alignof(Row) + registerBytes + sharedBytes +
                                                      localBytes);
  auto *registers =
      reinterpret_cast<Row *>(alignUp(reinterpret_cast<uint64_t>(storage.get()), alignof(Row)));
  sharedMemory = reinterpret_cast<uint8_t *>(registers) + registerBytes;
  localMemory = sharedMemory + sharedBytes;
  poison(sharedMemory, sharedBytes + localBytes);

  if (kernel.watchedRows > 0)
    for (size_t first = 0; first < warps.size(); first += 4)
      warpgroups.emplace_back().agent = races ? races->addAgent() : 0;
  for (unsigned index = 0; index < warps.size(); ++index) {
    warps[index].banks = {registers + index * kernel.registerRows,
                          const_cast<Row *>(kernel.constants.data())};
    startWarp(index);
  }
}

void Block::startWarp(unsigned index) {
  const Kernel &kernel = grid.kernel;
  Warp &warp = warps[index];
  uint64_t threads = volume(grid.launch.block) - index * warpSize;
  warp.block = this;
  warp.index = index;
  warp.agent = rank * warps.size() + index;
  warp.live = threads >= warpSize ? allLanes : (1U << threads) - 1;
  warp.paths.push_back({0, warp.live});
  warp.registerCount = alignUp(kernel.registersPerThread, 8);
  warp.watched.resize(kernel.watchedRows);
  for (Operand operand : kernel.poisoned)
    poison(warp.row(operand), sizeof(Row) << operand.isWide);
  for (const SpecialRegister &special : kernel.specialRegisters)
    special.fill(warp, warp.row(special.operand), special.axis);
}

bool Block::givesWay() const { return pausing || polls >= pollsPerTurn; }

bool Block::run() {
  pausing = false;
  polls = 0;
  bool movedAtAll = false;
  while (liveWarps > 0) {
    // Each warp runs as far ahead of the others as it can, in an order that the seed picks.
    uint64_t random = grid.device.random();
    size_t count = warps.size(), index = (random >> 1) % count, step = random & 1 ? 1 : count - 1;
    bool moved = false;
    for (size_t turn = 0; turn < count && !pausing; ++turn, index = (index + step) % count) {
      Warp &warp = warps[index];
      if (!warp.live)
        continue;
      moved |= warp.run();
      if (!warp.live)
        countExit();
    }
    if (liveWarps == 0)
      break;
    if (!moved || polls >= pollsPerTurn)
      moved |= completeAwaitedLoad();
    else if (grid.device.options.timing() == Timing::Random)
      stirAtRandom();
    movedAtAll |= moved;
    if (!moved || givesWay())
      return movedAtAll;
  }
  finish();
  return true;
}

void Block::countExit() {
  --liveWarps;
  for (NamedBarrier &barrier : namedBarriers)
    releaseIfComplete(barrier);
  cluster.releaseIfComplete();
}

void Block::releaseIfComplete(NamedBarrier &barrier) {
  uint32_t expected = barrier.expected ? barrier.expected : liveWarps * warpSize;
  if (barrier.arrived == 0 || barrier.arrived < expected)
    return;
  if (races)
    for (unsigned warp : Lanes{barrier.waiting})
      races->clock(warps[warp]).join(barrier.clock);
  NamedBarrier next;
  next.generation = barrier.generation + 1;
  next.result = barrier.votes;
  barrier = std::move(next);
}

void Block::advanceIfComplete(uint32_t address) {
  MBarrier &barrier = mbarriers.at(address);
  if (barrier.pending > 0 || barrier.transactions != 0)
    return;
  if (auto load = std::ranges::find(bulkLoads, address, &Transfer::barrier);
      load != bulkLoads.end())
    load->fail(concat("the phase of the mbarrier at ", hex(address),
                      " ended with this copy in flight: expect_tx left out its ", load->bytes(),
                      " bytes"));
  ++barrier.phase;
  barrier.pending = barrier.expected;
  barrier.observed = false;
  barrier.tried = 0;
  if (races) {
    barrier.completed = barrier.arrivals;
    barrier.completed.done.raise(barrier.stamp);
    // The completion of `st.async` is a release of the cluster's scope.
    if (cluster.blocks.size() > 1)
      barrier.completed.released.raise(barrier.stamp);
    ++barrier.stamp.time;
  }
}

/// Completes one load, if possible one that a warp waits for, so that the rest stay in flight.
bool Block::completeAwaitedLoad() {
  if (bulkLoads.empty())
    return false;
  auto chosen = std::ranges::find_if(bulkLoads, [&](const Transfer &load) {
    return std::ranges::any_of(warps, [&](const Warp &warp) {
      return warp.failedWait && warp.awaitedBarrier == load.barrier;
    });
  });
  completeBulkLoad(chosen == bulkLoads.end() ? 0 : chosen - bulkLoads.begin());
  return true;
}

void Block::stirAtRandom() {
  Device &device = grid.device;
  if (!bulkLoads.empty() && device.hurries())
    completeBulkLoad(device.random() % bulkLoads.size());
  pausing |= device.hurries();
}

void Block::completeBulkLoad(size_t index) {
  Transfer load = std::move(bulkLoads[index]);
  bulkLoads.erase(bulkLoads.begin() + index);
  load.complete(*this);
  mbarriers.at(load.barrier).transactions -= load.bytes();
  advanceIfComplete(load.barrier);
}

void Block::signalDependents(bool waited) {
  if (signalled)
    return;
  signalled = true;
  ++grid.signalled;
  grid.signalledBeforeWaiting |= !waited;
}

void Block::finish() {
  auto failInFlight = [&](const Transfer &copy, const char *activity) {
    copy.fail(concat(copy.warp->block == this ? "the block" : concat("block ", name()),
                     " exited while this copy was still ", activity, " its shared memory"));
  };
  if (!bulkLoads.empty())
    failInFlight(bulkLoads.front(), "writing");
  for (auto &[thread, queue] : bulkQueues)
    for (Transfer &store : queue.pending) {
      if (!store.sourceAwaited)
        failInFlight(store, "reading");
      store.complete(*this);
    }
  checkVisitorsAreDone();
  signalDependents(std::ranges::any_of(warps, &Warp::waitedForGrid));
}

std::string Block::describeWait(const Warp &warp, const Warp::Path &path) const {
  const Instruction &instruction = grid.kernel.code[path.pc];
  std::string text =
      concat("at PTX line ", instruction.line, " (", grid.kernel.opcodes[path.pc], ")");
  if ((instruction.flags & (Instruction::Aligned | Instruction::HasMembers)) &&
      path.mask != warp.live)
    return concat(text, " for lanes ", hex(warp.live & ~path.mask));
  if (warp.failedWait == &instruction) {
    const MBarrier &barrier = mbarriers.at(warp.awaitedBarrier);
    return concat(text, " for phase ", barrier.phase, " of the mbarrier at ",
                  hex(warp.awaitedBarrier), ", which lacks ", barrier.pending, " arrivals and ",
                  barrier.transactions, " bytes");
  }
  for (size_t id = 0; id < namedBarriers.size(); ++id)
    if (const NamedBarrier &barrier = namedBarriers[id]; barrier.waiting >> warp.index & 1)
      return concat(text, " for barrier ", id, ", which has ", barrier.arrived, " of ",
                    barrier.expected ? barrier.expected : liveWarps * warpSize, " threads");
  if (grid.kernel.opcodes[path.pc].starts_with("setmaxnreg"))
    return concat(text, " for ", instruction.mode - warp.registerCount,
                  " more registers a thread, and the block's pool has ", spareRegisters,
                  " for one warp");
  return path.spinHash ? text + " in a loop that changes nothing" : text;
}

std::string Block::describeWaits(const std::string &prefix) const {
  std::vector<std::pair<std::string, std::string>> waits; // What for, and which warps.
  for (const Warp &warp : warps)
    for (const Warp::Path &path : warp.paths) {
      std::string wait = describeWait(warp, path);
      auto same = std::ranges::find(waits, wait, &decltype(waits)::value_type::first);
      if (same == waits.end())
        waits.emplace_back(wait, concat(warp.index));
      else
        same->second += concat(",", warp.index);
    }
  std::string text;
  for (const auto &[wait, waiters] : waits)
    text += concat("\n  ", prefix, "warp ", waiters, " waits ", wait);
  return text;
}

void Block::failShared(const Warp &warp, const Instruction &instruction, unsigned lane,
                       uint64_t address, uint64_t bytes) const {
  warp.fail(instruction, lane,
            concat(bytes, " bytes at ", hex(address),
                   " are out of bounds: the block's shared memory is ", hex(sharedBase), " to ",
                   hex(sharedEnd)),
            FaultKind::Address);
}

} // namespace diecast::sim
