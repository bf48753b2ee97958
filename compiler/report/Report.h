// The page of `diecast compile --report`, for an H100 model.
#pragma once

#include "compiler/backend/Backend.h"
#include "runtime/format/Manifest.h"

#include "llvm/ADT/StringMap.h"

namespace diecast::report {

/// What one kernel does, in order, as HTML.
using Steps = std::vector<std::string>;
/// For each entry's name, those of each launch.
using Fusions = llvm::StringMap<std::vector<Steps>>;

/// Takes a copy of the imported module through the fusions.
llvm::Expected<Fusions> describeFusions(mlir::ModuleOp imported, BackendOptions options);

struct Compiled {
  /// Through the whole pipeline.
  mlir::ModuleOp module;
  const format::Manifest &manifest;
  const format::Plan &plan;
  /// Such as "int4 with groups of 32".
  std::string matrices;
  const Fusions &fusions;
  /// Of a thread of each kernel.
  const llvm::StringMap<int64_t> &registers;
};

/// One page that needs no script and no other file.
std::string render(const Compiled &model);

} // namespace diecast::report
