// Results go through shared memory in spans of 64 columns. Two slots take turns where there is
// room, so that a span is written while TMA reads the one before.

#include "passes/h100/kernels/TileStores.h"

#include "passes/h100/schedule/Fit.h"
#include "passes/kernel/Parts.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {

TileStores::TileStores(KernelBuilder &b, llm::FusedMatmulOp op, tile::GemmScheduleAttr schedule)
    : b(b), rows(schedule.getRows()) {
  auto span = tile::SharedType::get(b.getContext(), schedule.getTokens(), tile::swizzleColumns,
                                    op.getPartOps().front().getWeightType().getElementType());
  slotCount = std::min<int64_t>((tileBytesLimit - ringBytes(schedule)) / span.getBytes(), 2);
  if (llvm::any_of(op.getPartOps(), [&](llm::PartOp part) { return takes(part); }))
    slots = b.create<tile::SlotsOp>(tile::SlotsType::get(b.getContext(), slotCount, span));
}

bool TileStores::takes(llm::PartOp part) const {
  Value output = part.getOutput();
  int64_t pair = part.getPair() ? part.getPairAttr().getInt() : 0;
  return slotCount > 0 && !llm::destinationOf(output) && !llm::SideOutputsOp::of(output) &&
         getElementTypeOrSelf(output) == part.getWeightType().getElementType() &&
         rows / (part.hasPartners() ? 2 : 1) % tile::swizzleColumns == 0 &&
         pair % tile::swizzleColumns == 0;
}

void TileStores::store(llm::PartOp part, Value firstToken, Value liveTokens, Value first,
                       Results resultsFrom) {
  Value output = part.getOutput();
  Value map = b.parameter(
      b.buffers.tensorMap(b.buffers.of(output), llm::featureCount(output), tile::warpRows));
  tile::SharedType staging = cast<tile::SlotsType>(slots.getType()).getSlot();
  int64_t number = 0;
  for (int64_t start = 0; start < rows / (part.hasPartners() ? 2 : 1);
       start += tile::swizzleColumns) {
    for (auto [partner, span] : llvm::enumerate(resultsFrom(start))) {
      Value column = featureOf(b, part, b.add(first, start));
      if (partner == 1)
        column = b.add(column, part.getPairAttr().getInt());
      Value slot = b.create<tile::SlotOp>(staging, slots, b.i32(number % slotCount));
      // The tile before may have ended on either slot.
      int64_t later = number++ == 0 ? 0 : slotCount - 1;
      b.create<tile::StoreTileOp>(span, slot, map, firstToken, column, liveTokens, later);
    }
  }
}

void TileStores::finish() {
  if (slots)
    b.create<tile::AwaitStoresOp>();
}

} // namespace diecast
