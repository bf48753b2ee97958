// Takes an imported module through the passes to a plan and GPU code.
#pragma once

#include "compiler/weights/PackedTensor.h"
#include "runtime/format/Cpu.h"
#include "runtime/format/Plan.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace diecast {

struct BackendOptions {
  /// Set for the x86 target; otherwise the target is the H100.
  std::optional<format::CpuFeatures> cpu;
  /// For x86: 8 or 4 to quantize the matrices of matmuls, and else 0.
  int64_t weightBits = 0;
  /// 32, 64, 128, or 0 for one scale in each row.
  int64_t groupSize = 32;
  int64_t context = 4096;
  int64_t smCount = 132;
  /// Ids from this one up name no token and are never sampled; 0 allows the whole vocabulary.
  int64_t tokenCount = 0;
  std::vector<int64_t> eosIds;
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
llvm::Expected<std::string> emitLLVM(mlir::ModuleOp module);
llvm::Expected<std::string> emitPTX(mlir::ModuleOp module);
/// A position-independent ELF object that defines `format::cpuKernelTableSymbol`.
llvm::Expected<std::string> emitObject(mlir::ModuleOp module);

} // namespace diecast
