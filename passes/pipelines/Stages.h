// The passes of each target, in order, from an imported model to kernels in the LLVM dialect.
#pragma once

#include "runtime/format/Cpu.h"
#include "runtime/format/WeightFormat.h"

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

namespace diecast {

struct PipelineOptions {
  /// What to make of the matrices of matmuls.
  format::QuantType quantType = format::QuantType::None;
  int64_t groupSize = 0;
  /// Whether int4 has zero points, and more bits where they help most.
  bool mixesFormats = false;
  /// If not 0, the x86 code is for calibration: one step of this many tokens shows the host the
  /// input of each matmul.
  int64_t observedTokens = 0;
  int64_t context = 4096;
  int64_t batch = 1;
  int64_t gpus = 1;
  /// Ids from this one up are never sampled; 0 allows the whole vocabulary.
  int64_t tokenCount = 0;
  /// The most drafts that a sequence can have in a step. With none, no entry verifies.
  int64_t drafts = 0;
  /// A kernel that is given no schedule that fits takes this candidate, or its first if it has
  /// fewer.
  int64_t candidate = 0;
  std::vector<std::string> disabledFusions = {};
  /// The argument of a pass, or empty to run them all.
  std::string stopAfter = {};
};

struct Stage {
  std::unique_ptr<mlir::Pass> pass;
  /// The name under which it can be left out, if it is a fusion.
  llvm::StringRef fusion = {};
  /// Whether it leaves constants to fold and duplicates to merge.
  bool needsCleanup = false;
};
using Stages = std::vector<Stage>;

Stages h100Stages(const PipelineOptions &options, int64_t smCount);
Stages cpuStages(const PipelineOptions &options, format::CpuFeatures features);

/// Fails if `options.stopAfter` names none of the stages.
mlir::LogicalResult addStages(mlir::OpPassManager &manager, Stages stages,
                              const PipelineOptions &options);

/// Makes `llm-to-h100` and `llm-to-x86` known to diecast-opt.
void registerPipelines();

// A target builds its stages from these.

/// The sizes of step, in tokens, at which a target's best tiles differ.
struct StepSizes {
  llvm::SmallVector<int64_t> decoding;
  /// The last is the most tokens in a step.
  llvm::SmallVector<int64_t> prefilling;
  llvm::SmallVector<int64_t> scoring;
  /// Whether one prompt, which is no longer than the context, gets an entry of its own size.
  bool fitsLongestPrompt = false;
  /// All the capacities of the entries that verify drafts, and of a drafter's.
  llvm::SmallVector<int64_t> verifying = {};
  llvm::SmallVector<int64_t> proposing = {};
};

/// From the imported model to fused ops in an entry for each capacity.
Stages sharedStages(const PipelineOptions &options, const StepSizes &sizes,
                    std::unique_ptr<mlir::Pass> prologueFusion);

} // namespace diecast
