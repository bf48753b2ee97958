// How each kind of kernel is cut into blocks on an H100: pure functions of shape and target.
#pragma once

#include "passes/h100/schedule/Shapes.h"

namespace diecast {

/// No kernel has more candidates than this.
constexpr int64_t h100CandidateLimit = 4;

MatmulShape matmulShapeOf(llm::FusedMatmulOp matmul);

tile::RowScheduleAttr scheduleRows(mlir::MLIRContext *context, const RowShape &shape);
/// For a map of `rows` rows that one block of `warps` computes alone.
tile::RowScheduleAttr scheduleTail(mlir::MLIRContext *context, const RowShape &shape, int64_t rows,
                                   int64_t warps);

// The schedules worth timing, the expected best first.
llvm::SmallVector<tile::GemvScheduleAttr> gemvCandidates(mlir::MLIRContext *context,
                                                         const MatmulShape &shape, int64_t smCount);
llvm::SmallVector<tile::GemmScheduleAttr> gemmCandidates(mlir::MLIRContext *context,
                                                         const MatmulShape &shape, int64_t smCount);
llvm::SmallVector<tile::SwappedScheduleAttr>
swappedCandidates(mlir::MLIRContext *context, const MatmulShape &shape, int64_t smCount);
llvm::SmallVector<tile::AttentionScheduleAttr>
attentionCandidates(mlir::MLIRContext *context, const AttentionShape &shape, int64_t smCount);

/// For 16-bit weights, which either GEMM takes. Only the swapped one has split-K, which pays while
/// the tiles are too few for the SMs.
bool prefersSwapped(mlir::MLIRContext *context, const MatmulShape &shape, int64_t smCount);

// What stands in for a schedule whose kernel spills. It fits wherever that did.
tile::GemvScheduleAttr leaner(tile::GemvScheduleAttr schedule);
tile::GemmScheduleAttr leaner(tile::GemmScheduleAttr schedule);
tile::SwappedScheduleAttr leaner(tile::SwappedScheduleAttr schedule);
tile::AttentionScheduleAttr leaner(tile::AttentionScheduleAttr schedule);

} // namespace diecast
