// Takes turns among a cluster's blocks, and keeps each alive for as long as its peers touch it.
#include "tools/sim/machine/Cluster.h"

#include <algorithm>

namespace diecast::sim {

Cluster::Cluster(Grid &grid, uint32_t number) : grid(grid) {
  const Launch &launch = grid.launch;
  uint32_t size = launch.clusterBlocks();
  if (grid.device.options.checkRaces)
    races = std::make_unique<RaceChecker>(size, launch.warpsPerBlock(), launch.sharedEnd());
  for (uint32_t rank = 0; rank < size; ++rank)
    blocks.push_back(std::make_unique<Block>(*this, number * size + rank));
}

bool Cluster::isComplete() const {
  return std::ranges::none_of(blocks, [](const auto &block) { return block->liveWarps > 0; });
}

bool Cluster::run() {
  if (blocks.size() == 1)
    return blocks[0]->run();
  for (bool movedAtAll = false;; movedAtAll = true) {
    bool moved = false, pauses = false;
    size_t first = grid.device.random() % blocks.size();
    for (size_t turn = 0; turn < blocks.size(); ++turn)
      if (Block &block = *blocks[(first + turn) % blocks.size()]; block.liveWarps > 0) {
        moved |= block.run();
        pauses |= block.givesWay();
      }
    if (!moved || pauses)
      return movedAtAll || moved;
  }
}

void Cluster::releaseIfComplete() {
  bool anyArrived = false;
  for (const auto &block : blocks)
    for (const Warp &warp : block->warps) {
      if (warp.clusterArrivals > generation)
        anyArrived = true;
      else if (warp.live)
        return;
    }
  if (!anyArrived)
    return;
  ++generation;
  completed = arrivals;
}

void Cluster::reportDeadlock() const {
  std::string text = "deadlock: no thread can proceed";
  const Warp *first = nullptr;
  for (const auto &block : blocks) {
    if (block->liveWarps == 0)
      continue;
    text += block->describeWaits(blocks.size() > 1 ? concat("block ", block->name(), ", ") : "");
    first = first ? first : &*std::ranges::find_if(block->warps, &Warp::live);
  }
  if (grid.started < grid.blockCount)
    text += concat("\n  ", grid.blockCount - grid.started, " blocks have no room to start");
  if (!first)
    throw Fault{FaultKind::Rule, text};
  first->fail(grid.kernel.code[first->paths[0].pc], firstLane(first->paths[0].mask), text);
}

Block &Block::peer(const Warp &warp, const Instruction &instruction, unsigned lane,
                   uint32_t peerRank) {
  if (peerRank == rank)
    return *this;
  auto fail = [&](const std::string &reason) {
    warp.fail(instruction, lane, reason, FaultKind::Address);
  };
  if (!instruction.reachesPeers)
    fail(
        concat("the address is in the block of rank ", peerRank, ", which takes .shared::cluster"));
  if (peerRank >= cluster.blocks.size())
    fail(concat("a cluster of ", cluster.blocks.size(), " has no block of rank ", peerRank));
  Block &other = *cluster.blocks[peerRank];
  if (other.liveWarps == 0)
    fail(concat("it touches the shared memory of block ", other.name(), ", which has exited"));
  if (races && std::ranges::none_of(other.warps, [&](const Warp &theirs) {
        return races->clock(warp).hasReached({theirs.agent, 1});
      }))
    fail(concat("it touches the shared memory of block ", other.name(),
                ", which may not have started: no barrier.cluster comes first"));
  return other;
}

void Block::admit(const Access &access) {
  if (access.warp.block != this || access.engine != Engine::Thread)
    visits.insert_or_assign({access.stamp.agent, access.writes},
                            Visit{&access.warp, &access.instruction, access.lane, access.stamp});
}

void Block::checkVisitorsAreDone() const {
  for (const auto &other : cluster.blocks)
    for (const Transfer &copy : other->bulkLoads)
      if (copy.source == Transfer::Source::Shared && copy.warp->block == this)
        copy.fail("the block exited while this copy was still reading its shared memory");
  for (const auto &[key, visit] : visits)
    if (std::ranges::none_of(warps, [&](const Warp &warp) {
          // A store may still be on its way after its thread has moved on.
          const Clock &clock = races->clock(warp);
          return key.second ? clock.done.covers(visit.stamp) : clock.hasReached(visit.stamp);
        }))
      visit.warp->fail(*visit.instruction, visit.lane,
                       concat("it touches the shared memory of block ", name(),
                              ", which may have exited: that block waits for nothing after this"),
                       FaultKind::Address);
}

} // namespace diecast::sim
