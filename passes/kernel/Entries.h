// Replaces each entry function by a plan entry that launches kernels. Equal kernels are kept once,
// so what follows takes no longer for a deeper model.
#pragma once

#include "passes/kernel/ProgramBuilder.h"

namespace diecast {

class KernelLibrary;

class EntryWriter {
public:
  EntryWriter(mlir::func::FuncOp function, plan::EntryOp entry, KernelLibrary &library)
      : function(function), entry(entry), library(library) {}

  plan::EntryOp op() const { return entry; }
  /// The function's ops that need a kernel.
  llvm::SmallVector<mlir::Operation *> work();
  void launch(KernelCall call, plan::WorkAttr cost = {});

private:
  mlir::func::FuncOp function;
  plan::EntryOp entry;
  KernelLibrary &library;
};

mlir::LogicalResult
convertEntries(mlir::ModuleOp module,
               llvm::function_ref<mlir::LogicalResult(mlir::func::FuncOp, EntryWriter &)> convert);

} // namespace diecast
