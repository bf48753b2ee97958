// Replaces each entry function by a plan entry that launches kernels. Equal kernels are kept once,
// so what follows takes no longer for a deeper model.
#pragma once

#include "passes/kernel/ProgramBuilder.h"

namespace diecast {

class KernelLibrary;

class EntryWriter {
public:
  EntryWriter(plan::EntryOp entry, KernelLibrary &library) : entry(entry), library(library) {}

  plan::EntryOp op() const { return entry; }
  plan::LaunchOp launch(KernelCall call, plan::WorkAttr cost = {});

private:
  plan::EntryOp entry;
  KernelLibrary &library;
};

mlir::LogicalResult
convertEntries(mlir::ModuleOp module,
               llvm::function_ref<mlir::LogicalResult(mlir::func::FuncOp, EntryWriter &)> convert);

} // namespace diecast
