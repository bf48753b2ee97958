// The kernel for each scheduled llm op. None of them knows what its regions compute.
#pragma once

#include "passes/h100/kernels/KernelBuilder.h"

namespace diecast {

KernelCall emitRows(llm::MapOp op, tile::RowScheduleAttr schedule, Buffers &buffers);
KernelCall emitGemv(llm::FusedMatmulOp op, tile::GemvScheduleAttr schedule, Buffers &buffers);
KernelCall emitGemm(llm::FusedMatmulOp op, tile::GemmScheduleAttr schedule, Buffers &buffers);
KernelCall emitAttention(llm::AttentionOp op, tile::AttentionScheduleAttr schedule, int64_t smCount,
                         Buffers &buffers);
KernelCall emitAppendE4M3(llm::AppendE4M3Op op, Buffers &buffers);
KernelCall emitRoute(llm::RouteOp op, Buffers &buffers);
KernelCall emitDeltaRule(llm::DeltaRuleOp op, int64_t smCount, Buffers &buffers);
KernelCall emitCommit(llm::CommitOp op, Buffers &buffers);
/// Follows the commit in an entry that verifies drafts.
KernelCall emitAccept(llm::CommitOp op, Buffers &buffers);
KernelCall emitBarrier(llm::BarrierOp op, Buffers &buffers);
/// Starts the kernel of a map that is the first to read some exchanges.
void awaitExchanges(KernelBuilder &b, llm::MapOp op);

// These emit all of an op for one block.
void computeRowsAlone(KernelBuilder &b, llm::MapOp op, tile::RowScheduleAttr schedule);
void computeRouteAlone(KernelBuilder &b, llm::RouteOp op);
/// Ends the kernel of a matmul, with a grid of `x` by `y`. Its last block computes its tails.
KernelCall finishWithTails(KernelBuilder &b, llm::FusedMatmulOp op, int64_t x, int64_t y = 1);

/// The buffers of a matmul's input in e4m3: two numbers to a word, and a scale for each token.
struct RoundedInput {
  RoundedInput(llm::FusedMatmulOp op, Buffers &buffers);

  mlir::Value words;
  mlir::Value scales;
};
KernelCall emitRoundInput(llm::FusedMatmulOp op, RoundedInput rounded, Buffers &buffers);
KernelCall emitSwappedGemm(llm::FusedMatmulOp op, tile::SwappedScheduleAttr schedule,
                           std::optional<RoundedInput> rounded, Buffers &buffers);

} // namespace diecast
