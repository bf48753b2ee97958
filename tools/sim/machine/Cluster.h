// The blocks that start together and can reach each other's shared memory. In a launch with no
// clusters, each block is one.
#pragma once

#include "tools/sim/machine/Block.h"

namespace diecast::sim {

struct Cluster {
  Cluster(Grid &grid, uint32_t number);

  /// Runs until every block ends, stalls or should let others run. Returns whether anything
  /// happened.
  bool run();
  bool isComplete() const;
  [[noreturn]] void reportDeadlock() const;

  /// Completes `barrier.cluster` if every warp that has not exited has arrived.
  void releaseIfComplete();

  Grid &grid;
  /// Null with --fast.
  std::unique_ptr<RaceChecker> races;
  /// By rank. A block that has exited stays, since its copies may still be on their way.
  std::vector<std::unique_ptr<Block>> blocks;

  /// How often `barrier.cluster` has completed, and what its arrivals pass on.
  uint32_t generation = 0;
  Clock arrivals, completed;
};

} // namespace diecast::sim
