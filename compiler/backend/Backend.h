// Takes an imported module through the passes to a plan and machine code.
#pragma once

#include "compiler/weights/PackedTensor.h"
#include "runtime/format/Cpu.h"
#include "runtime/format/Plan.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

#include <map>
#include <string>
#include <vector>

namespace diecast {

/// How a kernel is cut up, in the fields that docs/formats.md lists for tuning files.
using Schedule = std::map<std::string, int64_t>;
/// By kernel name, without the number that ends it: "gemv_2048x8192". For the H100 the
/// entry comes first: "step512/gemm_2048x8192".
using Schedules = std::map<std::string, Schedule>;

struct BackendOptions {
  /// Set for the x86 target; otherwise the target is the H100.
  std::optional<format::CpuFeatures> cpu;
  /// 8 or 4 to quantize the matrices of matmuls, and else 0.
  int64_t weightBits = 0;
  /// Whether 8 bits are an e4m3, which only the H100 takes.
  bool weightsAreFloat = false;
  /// 32, 64, 128, or 0 for one scale in each row.
  int64_t groupSize = 32;
  int64_t context = 4096;
  int64_t batch = 1;
  int64_t smCount = 132;
  /// Ids from this one up name no token and are never sampled; 0 allows the whole vocabulary.
  int64_t tokenCount = 0;
  /// A kernel with no schedule here that fits takes its `candidate`, or its first if it has fewer.
  Schedules schedules;
  int64_t candidate = 0;
  /// For the H100: schedules to replace by leaner ones, each as a kernel's name without its number,
  /// a space, and its `LaunchWork::schedule`.
  std::vector<std::string> spilling;
  /// Names from `fusionNames()`.
  std::vector<std::string> disabledFusions;
  /// A name from `passNames()`, or empty to run them all.
  std::string stopAfter;
};

/// No kernel has more candidates than this.
int64_t candidateLimit(const BackendOptions &options);

/// What the cost model expects of a launch on the H100; see `#plan.work`.
struct LaunchWork {
  std::string kernel;
  /// Empty for a kernel that has only one form.
  std::string schedule;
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

std::vector<std::string> passNames();
std::vector<std::string> fusionNames();

/// Runs the pipeline. The error holds the diagnostics.
llvm::Error runPasses(mlir::ModuleOp module, const BackendOptions &options);

/// These read a module that has been through the whole pipeline.
format::Plan exportPlan(mlir::ModuleOp module);
std::vector<PackedTensor> exportWeights(mlir::ModuleOp module);
Schedules exportSchedules(mlir::ModuleOp module);
/// In the order of the plan's entries and launches. For x86 all figures are 0.
std::vector<EntryWork> exportWork(mlir::ModuleOp module);
llvm::Expected<std::string> emitLLVM(mlir::ModuleOp module);
llvm::Expected<std::string> emitPTX(mlir::ModuleOp module);
/// A position-independent ELF object that defines `format::cpuKernelTableSymbol`.
llvm::Expected<std::string> emitObject(mlir::ModuleOp module);

} // namespace diecast
