// The kernel for each scheduled llm op. None of them knows what its regions compute.
#pragma once

#include "passes/h100/kernels/KernelBuilder.h"

namespace diecast {

KernelCall emitRows(llm::MapOp op, tile::RowScheduleAttr schedule, Buffers &buffers);
KernelCall emitGemv(llm::FusedMatmulOp op, tile::GemvScheduleAttr schedule, Buffers &buffers);
KernelCall emitGemm(llm::FusedMatmulOp op, tile::GemmScheduleAttr schedule, Buffers &buffers);
KernelCall emitSwappedGemm(llm::FusedMatmulOp op, tile::SwappedScheduleAttr schedule,
                           Buffers &buffers);
KernelCall emitAttention(llm::AttentionOp op, tile::AttentionScheduleAttr schedule,
                         Buffers &buffers);
KernelCall emitCommit(llm::CommitOp op, Buffers &buffers);

} // namespace diecast
