// What cards know of each other, and the history of accesses that this is checked against.
#include "tools/sim/machine/Peers.h"

#include "tools/sim/machine/Block.h"

#include <algorithm>

namespace diecast::sim {

PeerView PeerView::ofGrids(unsigned card, uint64_t count) {
  auto known = std::make_shared<Known>();
  known->endedGrids[card] = count;
  PeerView view;
  view.known = known;
  return view;
}

PeerView PeerView::ofCluster(unsigned card, uint64_t grid, uint32_t cluster, const Times &done) {
  auto known = std::make_shared<Known>();
  known->clusters[{card, grid, cluster}] = done;
  PeerView view;
  view.known = known;
  return view;
}

void PeerView::merge(const PeerView &other) {
  if (!known) {
    known = other.known;
    return;
  }
  Known both = *known;
  for (unsigned card = 0; card < maxCardCount; ++card)
    both.endedGrids[card] = std::max(both.endedGrids[card], other.known->endedGrids[card]);
  for (const auto &[place, done] : other.known->clusters)
    both.clusters[place].join(done);
  std::erase_if(both.clusters, [&](const auto &entry) {
    return std::get<1>(entry.first) < both.endedGrids[std::get<0>(entry.first)];
  });
  // Views that stay the same object make later joins free.
  if (both == *other.known)
    known = other.known;
  else if (both != *known)
    known = std::make_shared<Known>(std::move(both));
}

bool PeerView::covers(unsigned card, uint64_t grid, uint32_t cluster, Stamp stamp) const {
  if (!known)
    return false;
  if (grid < known->endedGrids[card])
    return true;
  auto found = known->clusters.find({card, grid, cluster});
  return found != known->clusters.end() && found->second.covers(stamp);
}

void PeerHistory::access(const Access &access, uint64_t address, uint64_t bytes) {
  const Block &block = *access.warp.block;
  const Grid &grid = block.grid;
  const Clock &clock = block.races->clock(access.warp);
  Semantics semantics = access.instruction.semantics;
  Past current{.grid = grid.serial,
               .kernel = &*kernelNames.insert(grid.kernel.name).first,
               .cluster = block.number / grid.launch.clusterBlocks(),
               .line = access.instruction.line,
               .stamp = access.stamp,
               .bytes = 0,
               .card = static_cast<uint8_t>(grid.device.index),
               .writes = access.writes,
               .isStrong = semantics.strong && semantics.scope == Scope::System};
  const PeerView &inherited = grid.device.viewAfter(grid.horizon(clock.waited));
  auto conflictsWith = [&](const Past &past) {
    auto isIn = [&](const PeerView &view) {
      return view.covers(past.card, past.grid, past.cluster, past.stamp);
    };
    return past.card != current.card && (past.bytes & current.bytes) &&
           (past.writes || current.writes) && !(past.isStrong && current.isStrong) &&
           !isIn(clock.peers) && !isIn(inherited);
  };
  forEachCell(address, address + bytes, [&](uint64_t first, uint16_t mask) {
    current.bytes = mask;
    std::vector<Past> &cell = cells[first / cellBytes];
    if (auto past = std::ranges::find_if(cell, conflictsWith); past != cell.end())
      access.warp.fail(access.instruction, access.lane,
                       concat("on GPU ", current.card, ", this ", current.writes ? "write" : "read",
                              " at ", hex(first), " races with the ",
                              past->writes ? "write" : "read", " at PTX line ", past->line,
                              " of kernel ", *past->kernel, " on GPU ", past->card,
                              ": no release and acquire of the system's scope order the two"));
    for (Past &past : cell)
      if (past.card == current.card && past.writes == current.writes)
        past.bytes &= ~mask;
    std::erase_if(cell, [](const Past &past) { return past.bytes == 0; });
    cell.push_back(current);
  });
}

} // namespace diecast::sim
