// Attaches a schedule to each op that becomes a kernel.

#include "passes/Passes.h"
#include "passes/h100/kernels/RecordBuffers.h"
#include "passes/schedule/Schedules.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_SCHEDULE
#include "passes/Passes.h.inc"

namespace {

struct SchedulePass : impl::ScheduleBase<SchedulePass> {
  using ScheduleBase::ScheduleBase;

  Attribute choose(llm::MapOp map) {
    if (map.getType().getRank() < 2) {
      map.emitError("a reduction over a plain vector cannot be compiled; give it a first axis");
      return {};
    }
    int64_t columns = map.getType().getShape().back();
    return scheduleRows(&getContext(), {columns, hasFold(map.getBody())});
  }

  Attribute choose(llm::FusedMatmulOp matmul) {
    Value result = matmul.getResult(0);
    MatmulShape shape{tokenCapacity(result), matmul.getDepth(), {}, false};
    for (llm::PartOp part : matmul.getPartOps()) {
      RankedTensorType weights = part.getWeightType();
      if (weights.getElementTypeBitWidth() != 16) {
        part.emitError("the H100 multiplies only by bf16 or f16 weights; use --target cpu");
        return {};
      }
      shape.partRows.push_back(part.getFeatureCount() * std::ssize(part.getWeights()));
      if (tile::RecordAttr record = recordOf(weights))
        shape.recordBytes =
            tile::boxStride(record.getLayout().recordLines()) * format::recordLineBytes;
      shape.hasPartners |= part.hasPartners();
      shape.draws |= isa_and_present<llm::DrawAttr>(part.getDestinationAttr());
    }
    shape.hasE4M3Input = roundsItsInput(matmul);
    if (runsAsGemv(matmul))
      return scheduleGemv(&getContext(), shape, smCount);
    // Fewer tokens than a warpgroup has rows would leave most of a tile empty, and only the first
    // operand can come from registers.
    if (shape.recordBytes != 0 || sequenceCapacity(matmul) > 1 ||
        shape.tokens < tile::warpgroupRows)
      return scheduleSwappedGemm(&getContext(), shape, smCount);
    return scheduleGemm(&getContext(), shape, smCount);
  }

  Attribute choose(llm::AttentionOp attention) {
    return scheduleAttention(&getContext(), attentionShapeOf(attention, context), smCount);
  }

  void runOnOperation() override {
    if (!getOperation()->hasAttrOfType<llm::EntryAttr>(llm::EntryAttr::key)) {
      getOperation().emitError("is no entry point; run llm-specialize first");
      return signalPassFailure();
    }
    for (Operation &op : getOperation().front())
      llvm::TypeSwitch<Operation *>(&op).Case<llm::MapOp, llm::FusedMatmulOp, llm::AttentionOp>(
          [&](auto kernel) {
            if (Attribute schedule = choose(kernel))
              kernel->setAttr(scheduleKey, schedule);
            else
              signalPassFailure();
          });
  }
};

} // namespace

AttentionShape attentionShapeOf(llm::AttentionOp op, int64_t context) {
  ArrayRef<int64_t> query = op.getType().getShape();
  int64_t kvHeadCount = llm::shapeOf(op.getKeys())[1];
  int64_t seen = std::min<int64_t>(context, op.getWindow().value_or(context));
  int64_t sequences = sequenceCapacity(op);
  return {tokenCapacity(op) / sequences, seen,     kvHeadCount,
          query[1] / kvHeadCount,        query[2], sequences};
}

} // namespace diecast
