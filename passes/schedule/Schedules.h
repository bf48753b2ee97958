// How each kind of kernel is cut into blocks on an H100: pure functions of shape and target.
#pragma once

#include "dialects/llm/Ops.h"
#include "dialects/tile/Ops.h"

namespace diecast {

/// The attribute of an llm op that holds its schedule.
constexpr llvm::StringLiteral scheduleKey = "schedule";

struct RowShape {
  int64_t columns;
  /// Whether a row is reduced, and so must stay in one block.
  bool isReduced;
};

struct MatmulShape {
  int64_t tokens;
  int64_t depth;
  /// The weight rows of each part, both partners counted.
  llvm::SmallVector<int64_t> partRows;
  bool hasPartners;
  /// Whether the epilogue samples, which takes many registers for each sum.
  bool draws = false;
  /// What a step of 64 quantized rows takes in shared memory; 0 for 16-bit weights.
  int64_t recordBytes = 0;
  bool hasE4M3Input = false;
};

struct AttentionShape {
  /// Of each sequence.
  int64_t tokens;
  /// The most positions that a query sees.
  int64_t context;
  int64_t kvHeadCount;
  /// Query heads for each KV head.
  int64_t groupSize;
  int64_t headSize;
  int64_t sequences = 1;
};

AttentionShape attentionShapeOf(llm::AttentionOp op, int64_t context);

tile::RowScheduleAttr scheduleRows(mlir::MLIRContext *context, const RowShape &shape);
tile::GemvScheduleAttr scheduleGemv(mlir::MLIRContext *context, const MatmulShape &shape,
                                    int64_t smCount);
tile::GemmScheduleAttr scheduleGemm(mlir::MLIRContext *context, const MatmulShape &shape,
                                    int64_t smCount);
tile::SwappedScheduleAttr scheduleSwappedGemm(mlir::MLIRContext *context, const MatmulShape &shape,
                                              int64_t smCount);
tile::AttentionScheduleAttr scheduleAttention(mlir::MLIRContext *context,
                                              const AttentionShape &shape, int64_t smCount);

} // namespace diecast
