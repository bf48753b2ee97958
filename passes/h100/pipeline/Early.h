// What a kernel may do while the kernels before it are still running.
#pragma once

#include "dialects/tile/Ops.h"
#include "passes/support/ScalarBuilder.h"

namespace diecast {

/// Whether `op` may write global memory, or read any that an earlier kernel may write. This goes by
/// memory effects, and is true of an op that states none.
bool needsInputs(mlir::Operation *op);

/// Builds a scalar again at `b`, for the fetches of `stream`. Unless that is late, it fails if the
/// scalar needs inputs.
mlir::LogicalResult recomputeFor(ScalarBuilder &b, tile::StreamOp stream, mlir::Value value,
                                 mlir::IRMapping &mapping);

/// Builds again, at `b`, the iteration count of a stream and all that its fetch region captures.
/// Fails as `recomputeFor` does, or if the region itself needs inputs.
mlir::LogicalResult recomputeFetchInputs(ScalarBuilder &b, tile::StreamOp stream,
                                         mlir::IRMapping &mapping);

} // namespace diecast
