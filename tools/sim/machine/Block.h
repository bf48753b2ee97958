// A running thread block: its warps, its shared memory and its synchronisation objects.
#pragma once

#include "tools/sim/Fault.h"
#include "tools/sim/machine/Device.h"
#include "tools/sim/machine/Transfer.h"

namespace diecast::sim {

/// Where the other state spaces appear among generic addresses.
constexpr uint64_t windowBase(Space space) {
  return space <= Space::Global ? 0 : uint64_t{static_cast<uint8_t>(space)} << 56;
}

/// What the rules of `wgmma` need to know about one register.
struct WatchedRegister {
  /// The last group to use it, counted from 1, as an accumulator and as the A operand.
  uint32_t accumulatingGroup = 0, readingGroup = 0;
  /// The N of the `wgmma` that last accumulated into it.
  uint32_t columns = 0;
  /// How many fences must have run before a `wgmma` may read it, and write it.
  uint32_t fencesToRead = 1, fencesToWrite = 1;
  uint32_t lastLine = 0;
  /// Its value lives on in a copy, so it may be overwritten.
  bool copied = false;
};

struct Warp {
  /// Lanes that are at the same instruction.
  struct Path {
    uint32_t pc;
    Mask mask;
    bool stalled = false;
    bool moved = false;
    /// The state at the end of the last turn of a loop that polls.
    uint64_t spinHash = 0;
  };

  /// `T` is uint32_t, or uint64_t for a wide operand.
  template <typename T = uint32_t>
  T *row(Operand operand) const {
    return reinterpret_cast<T *>(banks[operand.isConstant] + operand.row);
  }
  uint64_t read(Operand operand, unsigned lane) const {
    return operand.isWide ? row<uint64_t>(operand)[lane] : row(operand)[lane];
  }
  void write(Operand operand, unsigned lane, uint64_t value) const {
    if (operand.isWide)
      row<uint64_t>(operand)[lane] = value;
    else
      row(operand)[lane] = value;
  }
  /// The lanes in which a predicate is true.
  Mask test(Operand predicate) const;
  void setPredicate(Operand predicate, Mask mask, Mask value) const {
    for (unsigned lane : Lanes{mask})
      row(predicate)[lane] = -(value >> lane & 1);
  }

  /// Runs until every lane has ended or must wait. Returns whether anything happened.
  bool run();

  [[noreturn]] void fail(const Instruction &instruction, unsigned lane, const std::string &reason,
                         FaultKind kind = FaultKind::Rule) const;
  void checkAlignment(const Instruction &instruction, unsigned lane, uint64_t address,
                      uint64_t alignment) const;
  const Allocation &findGlobal(const Instruction &instruction, unsigned lane, uint64_t address,
                               uint64_t bytes) const;

  /// The registers, then the kernel's constants.
  std::array<Row *, 2> banks{};
  Block *block = nullptr;
  unsigned index = 0;
  Agent agent = 0;
  Mask live = 0;
  std::vector<Path> paths;
  /// Whether it has looked for another thread's signal since its last backward branch.
  bool polled = false;
  /// How often it has been cut short at random, and how many of its waits have failed for no
  /// reason.
  uint32_t preemptions = 0, refusals = 0;

  /// The generation of the named barrier, or the count of `wgmma`s, that lets it go on.
  uint32_t awaited = 0;
  /// How often it has run each half of `barrier.cluster`.
  uint32_t clusterArrivals = 0, clusterWaits = 0;
  bool waitedForGrid = false;
  uint32_t registerCount = 0;

  /// The mbarrier wait that last failed, with the barrier and its phase at the time.
  const Instruction *failedWait = nullptr;
  uint32_t awaitedBarrier = 0, awaitedPhase = 0;
  Mask awaitedMask = 0;

  uint32_t wgmmaFences = 0, wgmmaCommitted = 0, wgmmaRetired = 0;
  std::vector<WatchedRegister> watched;
};

struct NamedBarrier {
  /// In threads. An `expected` of 0 means every warp that has not exited.
  uint32_t arrived = 0, expected = 0;
  uint32_t generation = 0;
  /// The warps that wait for this generation, a bit each.
  uint32_t waiting = 0;
  /// For `bar.red`: how many predicates were true and false, now and in the last generation.
  std::array<uint32_t, 2> votes{}, result{};
  Clock clock;
};

struct MBarrier {
  bool valid = false, used = false;
  uint32_t expected = 0, pending = 0;
  int64_t transactions = 0;
  /// The number of phases that have ended.
  uint32_t phase = 0;
  /// Whether any wait has seen the last phase end.
  bool observed = true;
  /// The warps that have had their chance of a failed `try_wait` in this phase, a bit each.
  uint32_t tried = 0;
  /// Its `mbarrier.init`, and whether a `fence.mbarrier_init` has followed that.
  Stamp initialized;
  uint32_t initLine = 0;
  bool initFenced = false;
  Stamp stamp;
  Clock arrivals, completed;
};

/// A `wgmma` that has been issued and not yet computed.
struct PendingWgmma {
  const Instruction *instruction = nullptr;
  uint64_t aDescriptor = 0, bDescriptor = 0;
  bool accumulates = false;
  uint32_t group = 0;

  bool operator==(const PendingWgmma &) const = default;
};

struct Warpgroup {
  /// What the first `arrived` warps of the four have asked for.
  PendingWgmma gathering;
  unsigned arrived = 0;
  uint32_t issued = 0;
  std::deque<PendingWgmma> pending;
  Agent agent = 0;
};

struct Block {
  Block(Cluster &cluster, uint32_t number);

  /// Runs until the block ends, stalls or should let others run. Returns whether anything happened.
  bool run();
  /// Whether the last run ended to let other blocks have a turn.
  bool givesWay() const;
  std::string name() const { return format(grid.launch.blockIndex(number)); }
  /// A line for each thing that its warps wait for.
  std::string describeWaits(const std::string &prefix) const;

  /// Checks that one of this block's lanes may touch the block of that rank, and returns it.
  Block &peer(const Warp &warp, const Instruction &instruction, unsigned lane, uint32_t peerRank);
  /// The same for the block that holds a shared address, which becomes an address within it.
  Block &owner(const Warp &warp, const Instruction &instruction, unsigned lane, uint32_t &address) {
    if (address <= sharedOffsetMask)
      return *this;
    uint32_t peerRank = (address >> rankShift) - 1;
    address &= sharedOffsetMask;
    return peer(warp, instruction, lane, peerRank);
  }
  /// Notes an access to its shared memory that must be over before it exits, if a peer or a copy
  /// makes it.
  void admit(const Access &access);

  uint8_t *shared(uint32_t address) const { return sharedMemory + (address - sharedBase); }
  void checkShared(const Warp &warp, const Instruction &instruction, unsigned lane,
                   uint64_t address, uint64_t bytes) const {
    if (address < sharedBase || address > sharedEnd || bytes > sharedEnd - address)
      failShared(warp, instruction, lane, address, bytes);
  }

  /// Lets the waiting warps go if the barrier's last thread has arrived.
  void releaseIfComplete(NamedBarrier &barrier);
  /// Ends the mbarrier's phase if nothing is outstanding.
  void advanceIfComplete(uint32_t address);
  /// Lands one of `bulkLoads`, and tells its mbarrier.
  void completeBulkLoad(size_t index);
  void signalDependents(bool waited);

  Grid &grid;
  Cluster &cluster;
  uint32_t number, rank;
  std::vector<Warp> warps;
  unsigned liveWarps = 0;
  uint8_t *sharedMemory = nullptr;
  uint32_t sharedEnd;
  uint8_t *localMemory = nullptr;
  /// Null with --fast.
  RaceChecker *races;

  /// As many as have been used.
  std::vector<NamedBarrier> namedBarriers;
  std::unordered_map<uint32_t, MBarrier> mbarriers;
  /// The copies that will signal its mbarriers, whichever block issued them.
  std::deque<Transfer> bulkLoads;
  /// Bulk stores by thread, and `cp.async` by warp.
  std::map<unsigned, CopyQueue> bulkQueues, copyQueues;
  std::vector<Warpgroup> warpgroups;
  /// What `setmaxnreg` has given back, in registers of one lane.
  uint32_t spareRegisters = 0;

  bool signalled = false;
  /// Set to give other blocks a turn.
  bool pausing = false;
  unsigned polls = 0;

private:
  struct Visit {
    const Warp *warp;
    const Instruction *instruction;
    unsigned lane;
    Stamp stamp;
  };

  void checkVisitorsAreDone() const;
  void startWarp(unsigned index);
  void countExit();
  bool completeAwaitedLoad();
  void stirAtRandom();
  void finish();
  std::string describeWait(const Warp &warp, const Warp::Path &path) const;
  [[noreturn]] void failShared(const Warp &warp, const Instruction &instruction, unsigned lane,
                               uint64_t address, uint64_t bytes) const;

  std::unique_ptr<uint8_t[]> storage;
  /// Each agent's last read and last write.
  std::map<std::pair<Agent, bool>, Visit> visits;
};

/// Applies the rules of `wgmma` to an instruction that touches a watched register.
void checkWatchedRegisters(Warp &warp, const Instruction &instruction, Mask mask);
/// Adds an instruction that is about to run to its grid's counts.
void countInstruction(const Warp &warp, const Instruction &instruction, Mask mask);

} // namespace diecast::sim
