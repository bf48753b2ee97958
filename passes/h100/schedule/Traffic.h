// The bytes that an op moves in a full step, apart from the weights that it multiplies by.
#pragma once

#include "mlir/IR/Operation.h"

namespace diecast {

/// The most tokens that the op's rows belong to.
int64_t tokensOf(mlir::Operation *op);

int64_t bytesReadAndWritten(mlir::Operation *op);

} // namespace diecast
