// What the copies need of mbarriers.
#pragma once

#include "tools/sim/machine/Block.h"

namespace diecast::sim {

/// Checks that one lane may use the mbarrier at an address of `block`, and returns it.
MBarrier &findMBarrier(Block &block, Warp &warp, const Instruction &instruction, unsigned lane,
                       uint32_t address);

} // namespace diecast::sim
