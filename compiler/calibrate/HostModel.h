// A model that is compiled for this machine's processor, and loaded into the compiler.
#pragma once

#include "compiler/backend/Backend.h"
#include "runtime/format/Manifest.h"

namespace diecast {

struct HostModel {
  /// `imported` has been through no pass, and may be for any target.
  static llvm::Expected<HostModel> compile(mlir::ModuleOp imported, const BackendOptions &options);

  mlir::OwningOpRef<mlir::ModuleOp> lowered;
  format::CpuFeatures features;
  format::Plan plan;
  std::vector<PackedTensor> recipes;
  /// It keeps the code in memory.
  std::shared_ptr<const format::CpuKernel> kernels;
};

} // namespace diecast
