// `barrier.cluster`, and the addresses of other blocks' shared memory.
#include "tools/sim/isa/Decoder.h"
#include "tools/sim/machine/Cluster.h"

#include <algorithm>

namespace diecast::sim {
namespace {

Flow arriveAtCluster(Warp &warp, const Instruction &instruction, Mask mask) {
  Cluster &cluster = warp.block->cluster;
  if (warp.clusterArrivals++ != warp.clusterWaits)
    warp.fail(instruction, firstLane(mask),
              "the warp arrives again with no barrier.cluster.wait since its last arrival");
  if (cluster.races)
    cluster.races->signal(warp, instruction.semantics, cluster.arrivals);
  cluster.releaseIfComplete();
  return Flow::Next;
}

Flow waitAtCluster(Warp &warp, const Instruction &instruction, Mask) {
  Cluster &cluster = warp.block->cluster;
  if (cluster.generation == warp.clusterWaits)
    return Flow::Wait;
  ++warp.clusterWaits;
  if (cluster.races)
    cluster.races->observe(warp, instruction.semantics, cluster.completed);
  return Flow::Next;
}

void decodeClusterBarrier(Decoder &d) {
  bool waits = d.require({"arrive", "wait"});
  Semantics semantics = d.takeSemantics(waits ? "acquire" : "release", Scope::Cluster);
  d.take("aligned"); // Either way it waits for the rest of the warp.
  Instruction &instruction = d.emit(waits ? waitAtCluster : arriveAtCluster);
  instruction.semantics = semantics;
  instruction.flags |= Instruction::Aligned;
}

/// A rank that no cluster has is an error only when the address is used.
template <typename T>
T mapToRank(T address, uint32_t rank) {
  return (address & ~T{~sharedOffsetMask}) | (std::min(rank, 254U) + 1) << rankShift;
}

Flow findRank(Warp &warp, const Instruction &instruction, Mask mask) {
  for (unsigned lane : Lanes{mask}) {
    uint32_t field = static_cast<uint32_t>(warp.read(instruction.source(0), lane)) >> rankShift;
    warp.write(instruction.operands[0], lane, field ? field - 1 : warp.block->rank);
  }
  return Flow::Next;
}

} // namespace

bool decodeCluster(Decoder &d) {
  std::string_view name = d.mnemonic();
  if (name == "barrier" && d.take("cluster")) {
    decodeClusterBarrier(d);
    return true;
  }
  if (name != "mapa" && name != "getctarank")
    return false;
  d.take("shared::cluster");
  bool isWide = d.require({"u32", "u64"});
  if (name == "getctarank")
    d.emit(findRank, {d.destination(0, b32)}, {d.source(1, isWide ? b64 : b32)});
  else if (isWide)
    d.map([](uint64_t address, uint32_t rank) { return mapToRank(address, rank); });
  else
    d.map([](uint32_t address, uint32_t rank) { return mapToRank(address, rank); });
  return true;
}

} // namespace diecast::sim
