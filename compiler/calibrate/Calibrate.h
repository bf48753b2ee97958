// Measures what the errors in each matrix cost, by running the unquantized model on this machine.
#pragma once

#include "compiler/weights/Packer.h"
#include "runtime/probe/Probe.h"

#include "mlir/IR/BuiltinOps.h"

namespace diecast {

/// All the windows go through one layer after another, so memory holds their activations and one
/// matrix, whatever the size of the model. `sink` gets the matrices of each input in turn.
llvm::Error calibrate(mlir::ModuleOp imported, const Checkpoint &checkpoint,
                      const runtime::TokenRuns &windows, CostsSink sink);

} // namespace diecast
