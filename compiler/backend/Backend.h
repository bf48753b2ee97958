// Takes an imported module through the passes to a plan, and reads that out.
#pragma once

#include "compiler/weights/PackedTensor.h"
#include "passes/pipelines/Stages.h"
#include "runtime/format/Plan.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

#include <map>
#include <string>
#include <vector>

namespace diecast {

/// How a kernel is cut up, in the fields that docs/internals/formats.md lists for tuning files.
using Schedule = std::map<std::string, int64_t>;
/// By kernel name, without the number that ends it: "gemv_2048x8192". For the H100 the
/// entry comes first: "step512/gemm_2048x8192".
using Schedules = std::map<std::string, Schedule>;

struct BackendOptions : PipelineOptions {
  Schedules schedules;
  bool compressesFatbin = true;
};

/// What the cost model expects of a launch on the H100; see `#plan.work`.
struct LaunchWork {
  std::string kernel;
  /// Null for a kernel that has only one form.
  mlir::Attribute schedule;
  int64_t tiles = 0;
  int64_t bytes = 0;
  int64_t operations = 0;
  double seconds = 0;
};

struct EntryWork {
  std::string name;
  std::vector<LaunchWork> launches;
  double seconds = 0;
};

void loadDialects(mlir::MLIRContext &context);

/// Runs a target's stages. The error holds the first diagnostic.
llvm::Error runPasses(mlir::ModuleOp module, Stages stages, const BackendOptions &options,
                      llvm::function_ref<void(mlir::Diagnostic &)> onRemark = {});

/// These read a module that has been through the whole pipeline.
format::Plan exportPlan(mlir::ModuleOp module, int64_t gpus = 1);
std::vector<PackedTensor> exportWeights(mlir::ModuleOp module);
Schedules exportSchedules(mlir::ModuleOp module);
/// In the order of the plan's entries and launches. For x86 only matmuls have figures.
std::vector<EntryWork> exportWork(mlir::ModuleOp module);

} // namespace diecast
