// Finds accesses that nothing orders, whatever order the simulator happened to run them in.
//
// An agent is anything in a cluster that touches memory on its own schedule: a warp, the `wgmma`s
// of a warpgroup, the copies that signal one mbarrier, the copies of one thread's groups. Each
// agent counts its own time, and each access is stamped with an agent and a time. A Clock says up
// to what time its holder knows each agent to be done; barriers and waits pass that knowledge on.
// Two accesses to a byte, one a write, race unless the second one's clock covers the first one's
// stamp.
//
// So a bulk copy is stamped when issued, with the phase that will announce it, and its bytes stay
// busy for every warp that has not seen that phase end, directly or through another warp.
#pragma once

#include "tools/sim/machine/Kernel.h"
#include "tools/sim/machine/Memory.h"
#include "tools/sim/machine/Peers.h"

#include <memory>
#include <span>
#include <unordered_map>

namespace diecast::sim {

struct Block;
struct ReleaseLog;

/// The first so many releases of each log.
using ReleaseViews = std::vector<std::pair<const ReleaseLog *, uint32_t>>;

struct Clock {
  Times done;
  /// The ordinary accesses that a `fence.proxy.async` has also ordered before the async proxy's.
  Times proxyFenced;
  /// Only in clusters: the writes that a release has offered to other blocks, and those of them
  /// that an acquire has then taken. Both need a scope wider than the block.
  Times released, acquired;
  /// Only in clusters: how far agents have got, as relaxed signals tell without ordering memory.
  Times reached;
  /// What is known of other clusters.
  ReleaseViews foreign;
  /// What has been acquired from other cards since the grid started.
  PeerView peers;
  /// Whether a `griddepcontrol.wait` has returned.
  bool waited = false;

  void join(const Clock &other);
  bool hasReached(Stamp stamp) const { return done.covers(stamp) || reached.covers(stamp); }
};

/// The releases made through one address. Clocks hold a length, not a copy, so that a counter
/// which thousands of blocks bump costs each of them little.
struct ReleaseLog {
  struct Release {
    uint32_t position;
    Times done;
  };
  uint32_t length = 0;
  std::unordered_map<uint32_t, std::vector<Release>> byCluster;
  /// What the releasing warps had themselves acquired.
  ReleaseViews inherited;
  PeerView peers;
};

enum class Engine : uint8_t { Thread, Copy, BulkCopy, Wgmma, BarrierInit, AsyncStore };

/// An access about to be made. It is checked against the clock of the warp that issues it.
struct Access {
  const Warp &warp;
  const Instruction &instruction;
  unsigned lane;
  Engine engine;
  Stamp stamp;
  bool writes;
  /// A store of the value that is already there, which does not race with the store before it.
  bool redundant = false;
};

/// An access that was made to some bytes of an aligned run of 16.
struct PastAccess {
  uint32_t grid, block, line, time;
  Agent agent;
  uint16_t bytes;
  uint8_t warp;
  Engine engine;
  bool writes, strong;

  bool operator==(const PastAccess &) const = default;
};
using Cell = std::vector<PastAccess>;
constexpr unsigned cellBytes = 16;

/// Calls `visit(address, mask of bytes)` for each cell that a range touches.
template <typename Visit>
void forEachCell(uint64_t start, uint64_t end, Visit visit) {
  while (start < end) {
    uint64_t size = std::min(end - start, cellBytes - start % cellBytes);
    visit(start, ((1U << size) - 1) << (start % cellBytes));
    start += size;
  }
}

/// The accesses to global memory since the device was last idle.
class GlobalHistory {
public:
  void access(const Access &access, const Allocation &allocation, uint64_t address, uint64_t bytes);
  /// Whether reading the allocation can neither race nor need recording, as with most weights.
  bool ignoresReads(const Allocation &allocation) const;
  ReleaseLog &releases(uint32_t grid, uint64_t address) { return logs[grid][address]; }
  /// Lets a polling host see the writes to mapped memory that the warp knows of.
  void releaseToHost(const Warp &warp);
  void clear();

private:
  static constexpr unsigned pageCells = 64;

  struct ListedRead {
    uint64_t start, end;
    PastAccess access;
  };
  /// Reads cannot race with each other, so until an allocation is written they are only listed.
  struct Usage {
    bool written = false;
    std::vector<ListedRead> reads;
  };

  Cell &cell(uint64_t number);
  void writeUnderPolling(const Access &access, uint64_t address, uint64_t bytes);

  std::unordered_map<uint64_t, Usage> usages;
  std::unordered_map<uint64_t, std::array<Cell, pageCells>> pages;
  std::pair<uint64_t, Cell *> lastPage{};
  std::unordered_map<uint32_t, std::unordered_map<uint64_t, ReleaseLog>> logs;
  /// The writes to mapped memory that no system-scope release has covered.
  std::vector<PastAccess> hiddenFromHost;
};

/// The clocks of one cluster's warps, and the accesses to its shared memory.
class RaceChecker {
public:
  RaceChecker(unsigned blockCount, unsigned warpsPerBlock, uint32_t sharedEnd);

  Agent addAgent() { return agentCount++; }
  Clock &clock(const Warp &warp);
  Stamp now(const Warp &warp);

  /// Adds all that the warp knows and has done to `into`.
  void release(const Warp &warp, Clock &into);
  /// The two sides of a barrier whose instructions name their semantics.
  void signal(const Warp &warp, Semantics semantics, Clock &into);
  void observe(const Warp &warp, Semantics semantics, const Clock &from);
  void proxyFence(const Warp &warp);
  void fence(const Warp &warp, Semantics semantics);
  /// Passes knowledge through a strong access to `address`.
  void synchronize(const Warp &warp, Semantics semantics, Space space, uint64_t address, bool reads,
                   bool writes);

  void accessShared(const Block &owner, const Access &access, uint32_t address, uint32_t bytes);
  void readChunks(const Access &access, std::span<const uint32_t> addresses);

private:
  struct WarpClocks {
    Clock current;
    /// What a relaxed write releases: the clock at the last fence, of each scope.
    Clock fencedForBlock, fencedForDevice;
    /// What relaxed reads have seen, which the next fence acquires.
    Clock observed;
    /// The same two, for the system's scope.
    PeerView fencedForPeers, observedOfPeers;
  };

  void tick(const Warp &warp);
  void synchronizeWithPeers(const Warp &warp, Semantics semantics, uint64_t address, bool reads,
                            bool writes);
  void acquireFromPeers(const Warp &warp, const PeerView &view);
  /// All that the warp has done and knows, as another card may learn it.
  PeerView offerToPeers(const Warp &warp);
  /// What a release, and an acquire, do beyond the block.
  void offer(const Warp &warp, Scope scope);
  void take(const Warp &warp, Scope scope);

  std::vector<WarpClocks> warps;
  /// By rank, then by address.
  std::vector<std::vector<Cell>> cells;
  std::unordered_map<uint64_t, Clock> clusterReleases;
  Agent agentCount;
};

} // namespace diecast::sim
