// Vector clocks, and the history of accesses that they are checked against.
#include "tools/sim/machine/Races.h"

#include "tools/sim/machine/Block.h"

#include <algorithm>

namespace diecast::sim {
namespace {

/// Bounds what is spent on an allocation that is only read, such as a model's weights.
constexpr size_t listedReadsKept = 1 << 14;
/// Thousands of blocks may read one value, and a few of them are enough to convict a writer.
constexpr unsigned globalReadsKept = 4;

void joinViews(ReleaseViews &views, const ReleaseViews &others) {
  for (auto [log, length] : others) {
    auto found = std::ranges::find(views, log, &ReleaseViews::value_type::first);
    if (found == views.end())
      views.emplace_back(log, length);
    else
      found->second = std::max(found->second, length);
  }
}

bool wasReleased(const PastAccess &past, uint32_t cluster, const ReleaseViews &views) {
  for (auto [log, length] : views)
    if (auto found = log->byCluster.find(cluster); found != log->byCluster.end())
      for (const ReleaseLog::Release &release : found->second)
        if (release.position < length && release.done.covers({past.agent, past.time}))
          return true;
  return false;
}

/// `cp.async` is in neither proxy here, since other compilers let it feed `wgmma` with no fence.
bool usesGenericProxy(Engine engine) {
  return engine == Engine::Thread || engine == Engine::AsyncStore;
}

bool usesAsyncProxy(Engine engine) { return engine == Engine::BulkCopy || engine == Engine::Wgmma; }

/// Whether a warp of `block` with this clock knows an access to be over.
bool isOrdered(const PastAccess &past, const Block &block, const Clock &clock) {
  if (past.grid != block.grid.id)
    return block.grid.knowsComplete(past.grid, clock.waited);
  Stamp stamp{past.agent, past.time};
  if (past.block == block.number)
    return clock.done.covers(stamp);
  uint32_t size = block.grid.launch.clusterBlocks();
  if (past.block / size != block.number / size)
    return wasReleased(past, past.block / size, clock.foreign);
  // CUTLASS frees a stage for its peers with the block's scope, so only a thread's write needs
  // more.
  return (past.writes && usesGenericProxy(past.engine) ? clock.acquired : clock.done).covers(stamp);
}

std::string describe(Engine engine, bool writes) {
  static constexpr std::array names{"",       "cp.async ",      "bulk copy's ",
                                    "wgmma ", "mbarrier.init ", "st.async "};
  return concat(names[static_cast<unsigned>(engine)], writes ? "write" : "read");
}

PastAccess remember(const Access &access) {
  const Block &block = *access.warp.block;
  return {.grid = block.grid.id,
          .block = block.number,
          .line = access.instruction.line,
          .time = access.stamp.time,
          .agent = access.stamp.agent,
          .bytes = 0,
          .warp = static_cast<uint8_t>(access.warp.index),
          .engine = access.engine,
          .writes = access.writes,
          .strong = access.instruction.semantics.strong};
}

/// Bounds the reads of some bytes, which pile up because they do not conflict with each other.
void forgetOldestRead(Cell &cell, uint16_t bytes) {
  auto isRead = [&](const PastAccess &past) { return !past.writes && (past.bytes & bytes); };
  if (cell.size() > globalReadsKept && std::ranges::count_if(cell, isRead) > globalReadsKept)
    cell.erase(std::ranges::find_if(cell, isRead));
}

/// Checks one access against the cells that it covers, and records it in them.
class Check {
public:
  Check(const Access &access, Space space)
      : access(access), block(*access.warp.block), clock(block.races->clock(access.warp)),
        space(space), current(remember(access)) {}

  template <typename FindCell>
  void run(uint64_t start, uint64_t size, FindCell findCell) {
    forEachCell(start, start + size, [&](uint64_t first, uint16_t bytes) {
      address = first;
      current.bytes = bytes;
      visit(findCell(first / cellBytes));
    });
  }

private:
  /// An agent finishes its accesses in order, and atomic updates of one place form a chain.
  bool followsInOrder(const PastAccess &past) const {
    return (past.agent == current.agent && past.block == current.block &&
            past.grid == current.grid) ||
           (past.strong && past.writes && current.strong);
  }

  bool lacksProxyFence(const PastAccess &past) const {
    return space == Space::Shared && usesAsyncProxy(current.engine) &&
           usesGenericProxy(past.engine) && !clock.proxyFenced.covers({past.agent, past.time});
  }

  void visit(Cell &cell) {
    PastAccess *same = nullptr;
    for (PastAccess &past : cell) {
      if (past.agent == current.agent && past.time == current.time && past.line == current.line &&
          past.block == current.block && past.grid == current.grid &&
          past.writes == current.writes && !same) {
        same = &past;
        if (!current.writes || current.engine == Engine::Thread)
          continue;
      }
      if (!(past.bytes & current.bytes))
        continue;
      bool ordered = isOrdered(past, block, clock);
      if (past.writes || current.writes)
        checkConflict(past, ordered);
      // Whatever follows this access also follows the ones that it is ordered after. But an
      // asynchronous read cannot stand in for an ordinary one that still needs its proxy fence.
      bool superseded = (ordered || followsInOrder(past)) && !lacksProxyFence(past);
      if (superseded && (current.writes || !past.writes) && (past.strong || !current.strong))
        past.bytes &= ~current.bytes;
    }
    if (same)
      same->bytes |= current.bytes;
    else
      cell.push_back(current);
    std::erase_if(cell, [](const PastAccess &past) { return past.bytes == 0; });
    if (space == Space::Global)
      forgetOldestRead(cell, current.bytes);
  }

  void checkConflict(const PastAccess &past, bool ordered) const {
    bool sameGrid = past.grid == current.grid;
    if (access.instruction.semantics.nonCoherent &&
        (sameGrid || !block.grid.knowsComplete(past.grid, false)))
      report(past, "may be moved before",
             "ld.global.nc is only for data that no running kernel writes");
    if (!ordered && !sameGrid)
      report(past, "races with", "no griddepcontrol.wait orders the two kernels");
    // Compilers repeat a store, or a `cp.async`, in every thread that holds the same element, and
    // CUTLASS issues one bulk store from every lane of a warp.
    bool isRepeat =
        past.block == current.block && past.line == current.line && past.time == current.time &&
        (current.engine == Engine::Copy || (current.engine == Engine::BulkCopy &&
                                            space == Space::Global && past.warp == current.warp));
    bool harmless = (past.strong && current.strong) || isRepeat ||
                    (access.redundant && past.writes && past.engine == Engine::Thread);
    if (!ordered && !harmless)
      report(past, "races with", remedy(past));
    if (lacksProxyFence(past))
      report(past, current.writes ? "may overtake" : "may miss",
             "no fence.proxy.async lies between them");
  }

  const char *remedy(const PastAccess &past) const {
    uint32_t size = block.grid.launch.clusterBlocks();
    bool byThread = past.engine == Engine::Thread || past.engine == Engine::BarrierInit;
    if (past.block / size != current.block / size)
      return "no release and acquire order the two blocks";
    if (past.engine == Engine::AsyncStore && clock.done.covers({past.agent, past.time}))
      return "the wait for it does not acquire with the cluster's scope";
    if (byThread)
      return past.block == current.block
                 ? "no barrier orders the two warps"
                 : "no release and acquire of the cluster's scope order the two blocks";
    return "those bytes are busy until this thread has observed its completion";
  }

  [[noreturn]] void report(const PastAccess &past, const char *verb, const char *reason) const {
    const Grid &grid = block.grid.device.grid(past.grid);
    std::string where = concat("PTX line ", past.line, " by warp ", past.warp);
    if (past.grid != current.grid || past.block != current.block)
      where += concat(" of block ", format(grid.launch.blockIndex(past.block)));
    if (past.grid != current.grid)
      where += concat(" of kernel ", grid.kernel.name);
    access.warp.fail(access.instruction, access.lane,
                     concat("this ", describe(current.engine, current.writes), " of ",
                            space == Space::Shared ? "shared" : "global", " memory at ",
                            hex(address), " ", verb, " the ", describe(past.engine, past.writes),
                            " at ", where, ": ", reason));
  }

  const Access &access;
  const Block &block;
  const Clock &clock;
  Space space;
  PastAccess current;
  uint64_t address = 0;
};

} // namespace

void Times::raise(Stamp stamp) {
  if (times.size() <= stamp.agent)
    times.resize(stamp.agent + 1);
  times[stamp.agent] = std::max(times[stamp.agent], stamp.time);
}

void Times::join(const Times &other) {
  if (times.size() < other.times.size())
    times.resize(other.times.size());
  for (size_t agent = 0; agent < other.times.size(); ++agent)
    times[agent] = std::max(times[agent], other.times[agent]);
}

void Clock::join(const Clock &other) {
  done.join(other.done);
  proxyFenced.join(other.proxyFenced);
  released.join(other.released);
  acquired.join(other.acquired);
  reached.join(other.reached);
  joinViews(foreign, other.foreign);
  peers.join(other.peers);
  waited |= other.waited;
}

bool GlobalHistory::ignoresReads(const Allocation &allocation) const {
  auto found = usages.find(allocation.address);
  return !allocation.isShared && found != usages.end() &&
         found->second.reads.size() == listedReadsKept;
}

Cell &GlobalHistory::cell(uint64_t number) {
  if (!lastPage.second || lastPage.first != number / pageCells)
    lastPage = {number / pageCells, pages[number / pageCells].data()};
  return lastPage.second[number % pageCells];
}

void GlobalHistory::access(const Access &access, const Allocation &allocation, uint64_t address,
                           uint64_t bytes) {
  if (access.writes && allocation.kind != Allocation::Device &&
      access.warp.block->grid.device.polledByHost)
    writeUnderPolling(access, address, bytes);
  if (allocation.isShared)
    access.warp.block->grid.device.machine.peerHistory.access(access, address, bytes);
  auto &[written, reads] = usages[allocation.address];
  if (!written && !access.writes) {
    PastAccess read = remember(access);
    if (!reads.empty() && reads.back().access == read && address >= reads.back().start &&
        address <= reads.back().end)
      reads.back().end = std::max(reads.back().end, address + bytes);
    else if (reads.size() < listedReadsKept)
      reads.push_back({address, address + bytes, read});
    return;
  }
  written = true;
  for (ListedRead &read : std::exchange(reads, {}))
    forEachCell(read.start, read.end, [&](uint64_t first, uint16_t mask) {
      read.access.bytes = mask;
      cell(first / cellBytes).push_back(read.access);
      forgetOldestRead(cell(first / cellBytes), mask);
    });
  Check(access, Space::Global).run(address, bytes, [&](uint64_t number) -> Cell & {
    return cell(number);
  });
}

void GlobalHistory::releaseToHost(const Warp &warp) {
  std::erase_if(hiddenFromHost, [&](const PastAccess &past) {
    return isOrdered(past, *warp.block, warp.block->races->clock(warp));
  });
}

/// The word that the host polls tells it that the writes before it are ready.
void GlobalHistory::writeUnderPolling(const Access &access, uint64_t address, uint64_t bytes) {
  const Warp &warp = access.warp;
  uint64_t polled = warp.block->grid.device.polledByHost;
  if (polled - address >= bytes) {
    if (PastAccess write = remember(access);
        hiddenFromHost.empty() || hiddenFromHost.back() != write)
      hiddenFromHost.push_back(write);
    return;
  }
  auto fail = [&](const std::string &reason) {
    warp.fail(access.instruction, access.lane,
              concat("the host polls ", hex(polled), ", ", reason));
  };
  Semantics semantics = access.instruction.semantics;
  if (!semantics.strong || semantics.scope != Scope::System)
    fail("so this write must be volatile or have the system's scope");
  if (semantics.release)
    releaseToHost(warp);
  for (const PastAccess &past : hiddenFromHost)
    if (past.line != access.instruction.line &&
        isOrdered(past, *warp.block, warp.block->races->clock(warp)))
      fail(concat("and may see this before the write to mapped memory at PTX line ", past.line,
                  ": no system-scope release lies between them"));
}

void GlobalHistory::clear() { *this = {}; }

RaceChecker::RaceChecker(unsigned blockCount, unsigned warpsPerBlock, uint32_t sharedEnd)
    : warps(size_t{blockCount} * warpsPerBlock), cells(blockCount), agentCount(warps.size()) {
  for (std::vector<Cell> &own : cells)
    own.resize(alignUp(sharedEnd, cellBytes) / cellBytes);
  for (Agent agent = 0; agent < agentCount; ++agent)
    warps[agent].current.done.raise({agent, 1});
}

Clock &RaceChecker::clock(const Warp &warp) { return warps[warp.agent].current; }

Stamp RaceChecker::now(const Warp &warp) { return {warp.agent, clock(warp).done[warp.agent]}; }

void RaceChecker::tick(const Warp &warp) {
  Stamp stamp = now(warp);
  clock(warp).done.raise({stamp.agent, stamp.time + 1});
}

void RaceChecker::release(const Warp &warp, Clock &into) {
  into.join(clock(warp));
  tick(warp);
}

void RaceChecker::proxyFence(const Warp &warp) {
  clock(warp).proxyFenced = clock(warp).done;
  tick(warp);
}

void RaceChecker::offer(const Warp &warp, Scope scope) {
  if (scope != Scope::Block && cells.size() > 1)
    clock(warp).released = clock(warp).done;
  if (scope == Scope::System)
    warp.block->grid.device.history.releaseToHost(warp);
}

void RaceChecker::take(const Warp &warp, Scope scope) {
  if (scope != Scope::Block)
    clock(warp).acquired.join(clock(warp).released);
}

void RaceChecker::signal(const Warp &warp, Semantics semantics, Clock &into) {
  if (semantics.release) {
    offer(warp, semantics.scope);
    return release(warp, into);
  }
  into.join(warps[warp.agent].fencedForBlock);
  if (cells.size() > 1) {
    into.reached.join(clock(warp).done);
    into.reached.join(clock(warp).reached);
    tick(warp);
  }
}

void RaceChecker::observe(const Warp &warp, Semantics semantics, const Clock &from) {
  if (semantics.acquire) {
    clock(warp).join(from);
    return take(warp, semantics.scope);
  }
  warps[warp.agent].observed.join(from);
  if (cells.size() > 1) {
    clock(warp).reached.join(from.done);
    clock(warp).reached.join(from.reached);
  }
}

void RaceChecker::fence(const Warp &warp, Semantics semantics) {
  WarpClocks &clocks = warps[warp.agent];
  if (semantics.acquire) {
    clocks.current.join(clocks.observed);
    take(warp, semantics.scope);
    if (semantics.scope == Scope::System)
      acquireFromPeers(warp, clocks.observedOfPeers);
  }
  if (!semantics.release)
    return;
  if (semantics.scope == Scope::System)
    clocks.fencedForPeers = offerToPeers(warp);
  offer(warp, semantics.scope);
  if (semantics.scope >= Scope::Device)
    clocks.fencedForDevice = clocks.current;
  release(warp, clocks.fencedForBlock);
}

void RaceChecker::synchronize(const Warp &warp, Semantics semantics, Space space, uint64_t address,
                              bool reads, bool writes) {
  WarpClocks &clocks = warps[warp.agent];
  Grid &grid = warp.block->grid;
  Clock &local = clusterReleases[address];
  ReleaseLog *log = space == Space::Global && semantics.scope >= Scope::Device
                        ? &grid.device.history.releases(grid.id, address)
                        : nullptr;
  if (space == Space::Global && grid.device.options.cardCount > 1)
    synchronizeWithPeers(warp, semantics, address, reads, writes);
  if (reads) {
    observe(warp, semantics, local);
    if (Clock &into = semantics.acquire ? clocks.current : clocks.observed; log && log->length) {
      joinViews(into.foreign, {{log, log->length}});
      joinViews(into.foreign, log->inherited);
      into.peers.join(log->peers);
    }
  }
  if (!writes)
    return;
  const Clock &published = semantics.release ? clocks.current : clocks.fencedForDevice;
  if (log && published.done[warp.agent]) {
    log->byCluster[warp.block->number / cells.size()].push_back({log->length++, published.done});
    joinViews(log->inherited, published.foreign);
    log->peers.join(published.peers);
  }
  signal(warp, semantics, local);
}

void RaceChecker::acquireFromPeers(const Warp &warp, const PeerView &view) {
  clock(warp).peers.join(view);
  warp.block->grid.acquiredFromPeers.join(view);
}

PeerView RaceChecker::offerToPeers(const Warp &warp) {
  const Grid &grid = warp.block->grid;
  PeerView view = grid.device.viewAfter(grid.horizon(clock(warp).waited));
  view.join(clock(warp).peers);
  view.join(PeerView::ofCluster(grid.device.index, grid.serial, warp.block->number / cells.size(),
                                clock(warp).done));
  return view;
}

/// An address offers all that has ever been released through it.
void RaceChecker::synchronizeWithPeers(const Warp &warp, Semantics semantics, uint64_t address,
                                       bool reads, bool writes) {
  WarpClocks &clocks = warps[warp.agent];
  auto &releases = warp.block->grid.device.machine.peerHistory.releases;
  bool isWide = semantics.scope == Scope::System;
  if (auto found = releases.find(address); reads && isWide && found != releases.end()) {
    if (semantics.acquire)
      acquireFromPeers(warp, found->second);
    else
      clocks.observedOfPeers.join(found->second);
  }
  if (writes && isWide)
    releases[address].join(semantics.release ? offerToPeers(warp) : clocks.fencedForPeers);
}

void RaceChecker::accessShared(const Block &owner, const Access &access, uint32_t address,
                               uint32_t bytes) {
  Check(access, Space::Shared).run(address, bytes, [&](uint64_t cell) -> Cell & {
    return cells[owner.rank][cell];
  });
}

void RaceChecker::readChunks(const Access &access, std::span<const uint32_t> addresses) {
  Check check(access, Space::Shared);
  std::vector<Cell> &own = cells[access.warp.block->rank];
  for (uint32_t address : addresses)
    check.run(address, cellBytes, [&](uint64_t cell) -> Cell & { return own[cell]; });
}

} // namespace diecast::sim
