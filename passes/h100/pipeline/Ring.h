// Runs a stream of shared tiles through rings of stages, filled by a producer warp.
#pragma once

#include "dialects/tile/Ops.h"

namespace diecast {

/// Splits the kernel of `stream` into a producer, which fetches, and workers, which run the rest.
mlir::LogicalResult pipelineThroughRings(tile::StreamOp stream);

} // namespace diecast
