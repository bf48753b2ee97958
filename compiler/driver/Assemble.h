// Takes a module that has been through the passes to the H100's machine code.
#pragma once

#include "compiler/backend/Backend.h"

#include "llvm/ADT/StringMap.h"

namespace diecast {

/// `ptx` is of `module`, which `runPasses` made of `imported`. Only ptxas knows whether a schedule
/// fits the registers. If one does not, `module` is made again with a leaner one, and a note says
/// so. `registers` is as for `buildFatbin`.
llvm::Expected<std::vector<uint8_t>> assemble(llvm::StringRef ptx,
                                              mlir::OwningOpRef<mlir::ModuleOp> &module,
                                              mlir::ModuleOp imported, BackendOptions options,
                                              llvm::StringMap<int64_t> *registers = nullptr);

} // namespace diecast
