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

/// How an x86 matmul is cut up. None of this changes a result's bits.
struct MatmulSchedule {
  /// Tokens in a register tile.
  int64_t rows = 1;
  /// Panels in a register tile.
  int64_t panels = 1;
  /// Panels in a task.
  int64_t span = 1;
  /// How many bytes ahead operands are prefetched; 0 for not at all.
  int64_t prefetch = 0;

  bool operator==(const MatmulSchedule &) const = default;
};

/// By kernel name, without the number that ends it: "gemv_2048x8192".
using MatmulSchedules = std::map<std::string, MatmulSchedule>;

/// No matmul has more candidates than this.
constexpr int64_t candidateLimit = 6;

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
  std::vector<int64_t> eosIds;
  /// For x86: schedules to use. Any other matmul takes its `candidate`, or its first if it has
  /// fewer.
  MatmulSchedules schedules;
  int64_t candidate = 0;
  /// Names from `fusionNames()`.
  std::vector<std::string> disabledFusions;
  /// A name from `passNames()`, or empty to run them all.
  std::string stopAfter;
};

void loadDialects(mlir::MLIRContext &context);

std::vector<std::string> passNames();
std::vector<std::string> fusionNames();

/// Runs the pipeline. The error holds the diagnostics.
llvm::Error runPasses(mlir::ModuleOp module, const BackendOptions &options);

/// These read a module that has been through the whole pipeline.
format::Plan exportPlan(mlir::ModuleOp module);
std::vector<PackedTensor> exportWeights(mlir::ModuleOp module);
MatmulSchedules exportSchedules(mlir::ModuleOp module);
llvm::Expected<std::string> emitLLVM(mlir::ModuleOp module);
llvm::Expected<std::string> emitPTX(mlir::ModuleOp module);
/// A position-independent ELF object that defines `format::cpuKernelTableSymbol`.
llvm::Expected<std::string> emitObject(mlir::ModuleOp module);

} // namespace diecast
