// How x86 matmuls and attention are cut into tasks: pure functions of shape and instruction set.
// No choice here changes a result's bits.
#pragma once

#include "passes/cpu/Target.h"

namespace diecast {

constexpr int64_t cpuCandidateLimit = 6;

/// The tokens whose sums fit the registers, beside two vectors of weights.
int64_t registerRows(format::WeightFormat format, format::CpuFeatures features);

/// The schedules worth timing, the expected best first. In a batch, tokens are of as many
/// sequences.
llvm::SmallVector<plan::TasksAttr> matmulCandidates(mlir::MLIRContext *context, int64_t tokens,
                                                    bool isBatch, int64_t panels,
                                                    format::PanelLayout layout,
                                                    format::CpuFeatures features);

/// The same for experts, each of which has `panels` panels. A token goes to `choices` of them.
llvm::SmallVector<plan::TasksAttr> groupedCandidates(mlir::MLIRContext *context, int64_t tokens,
                                                     int64_t choices, int64_t panels,
                                                     format::PanelLayout layout,
                                                     format::CpuFeatures features);

/// Rough, but enough to tell how many drafts are worth verifying.
plan::WorkAttr estimateMatmul(mlir::MLIRContext *context, int64_t tokens, int64_t panels,
                              format::PanelLayout layout, format::CpuFeatures features);

plan::TasksAttr scheduleAttentionTasks(mlir::MLIRContext *context, int64_t tokens,
                                       int64_t groupSize, format::CpuFeatures features);

} // namespace diecast
