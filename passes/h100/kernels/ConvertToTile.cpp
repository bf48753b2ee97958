// Picks the H100 kernel for each scheduled op.

#include "passes/Passes.h"
#include "passes/h100/KernelChoice.h"
#include "passes/h100/kernels/Kernels.h"
#include "passes/h100/kernels/RecordBuffers.h"
#include "passes/h100/schedule/Cost.h"
#include "passes/kernel/Entries.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_CONVERTTOTILE
#include "passes/Passes.h.inc"

namespace {

bool isCache(Value tensor) {
  return isa_and_present<llm::CacheAttr>(llm::destinationOf(tensor)) &&
         !getElementTypeOrSelf(tensor).isF32();
}

/// Whether the op's kernel, under its schedule, has whole spans of the side outputs of `result`.
bool storesSideOutputs(llm::KernelOpInterface kernel, OpResult result) {
  auto side = llm::SideOutputsOp::of(result);
  if (!side)
    return true;
  int64_t span = side.getSpanAttr().getInt();
  if (auto rows = dyn_cast_if_present<tile::RowScheduleAttr>(kernel.getSchedule()))
    return span == llm::featureCount(result) && span <= rows.getColumns();
  auto matmul = dyn_cast<llm::FusedMatmulOp>(kernel.getOperation());
  return isa_and_present<tile::GemmScheduleAttr, tile::SwappedScheduleAttr>(kernel.getSchedule()) &&
         matmul && !matmul.getPartOps()[result.getResultNumber()].hasPartners() &&
         span == sideOutputSpan;
}

/// The op's last kernel. Any before that is launched here.
FailureOr<KernelCall> emitKernel(llm::KernelOpInterface kernel, int64_t smCount, Buffers &buffers,
                                 EntryWriter &entry) {
  Operation *op = kernel;
  for (OpResult result : op->getResults())
    if (!storesSideOutputs(kernel, result))
      return op->emitError("its kernel cannot store these side outputs");
  if (!isa<llm::MapOp>(op) && !exchangesReadBy(op).empty())
    return op->emitError("only a map can wait for the other GPUs; leave out --gpus");
  if (auto barrier = dyn_cast<llm::BarrierOp>(op))
    return emitBarrier(barrier, buffers);
  if (auto commit = dyn_cast<llm::CommitOp>(op)) {
    if (!buffers.entry().verifies())
      return emitCommit(commit, buffers);
    entry.launch(emitCommit(commit, buffers), describeWork(op->getContext(), {.tiles = 1}));
    return emitAccept(commit, buffers);
  }
  if (auto append = dyn_cast<llm::AppendE4M3Op>(op))
    return emitAppendE4M3(append, buffers);
  if (auto route = dyn_cast<llm::RouteOp>(op))
    return emitRoute(route, buffers);
  if (auto rule = dyn_cast<llm::DeltaRuleOp>(op))
    return emitDeltaRule(rule, smCount, buffers);
  Attribute schedule = kernel.getSchedule();
  auto rows = dyn_cast_if_present<tile::RowScheduleAttr>(schedule);
  if (auto map = dyn_cast<llm::MapOp>(op); map && rows)
    return emitRows(map, rows, buffers);

  auto matmul = dyn_cast<llm::FusedMatmulOp>(op);
  if (matmul &&
      !isa<BFloat16Type, Float16Type>(matmul.getPartOps().front().getWeightType().getElementType()))
    return op->emitError("the H100 multiplies by bf16 or f16 weights only");
  if (matmul && matmul.getGroups() && !isa_and_present<tile::SwappedScheduleAttr>(schedule))
    return op->emitError("only the swapped GEMM takes groups");
  if (auto gemv = dyn_cast_if_present<tile::GemvScheduleAttr>(schedule); matmul && gemv)
    return emitGemv(matmul, gemv, buffers);
  auto swapped = dyn_cast_if_present<tile::SwappedScheduleAttr>(schedule);
  if (matmul && swapped && roundsItsInput(matmul)) {
    RoundedInput rounded(matmul, buffers);
    // Each element is read in 16 bits, and written in 8.
    int64_t tokens = tokenCapacity(matmul.getResult(0));
    Cost cost = estimateCopy(tokens, 3 * tokens * matmul.getDepth());
    entry.launch(emitRoundInput(matmul, rounded, buffers), describeWork(op->getContext(), cost));
    return emitSwappedGemm(matmul, swapped, rounded, buffers);
  }
  if (matmul && (swapped || isa_and_present<tile::GemmScheduleAttr>(schedule))) {
    Value input = gemmInputOf(matmul).tensor;
    if (!input || getElementTypeOrSelf(input).isF32())
      return op->emitError("the input of a GEMM must be a 16-bit tensor in memory");
    return swapped ? emitSwappedGemm(matmul, swapped, std::nullopt, buffers)
                   : emitGemm(matmul, cast<tile::GemmScheduleAttr>(schedule), buffers);
  }

  auto tiles = dyn_cast_if_present<tile::AttentionScheduleAttr>(schedule);
  if (auto attention = dyn_cast<llm::AttentionOp>(op); attention && tiles) {
    if (!llvm::all_of(attention.getOperands(), isCache))
      return op->emitError("keys and values must be 16-bit caches");
    return emitAttention(attention, tiles, smCount, buffers);
  }
  return op->emitError() << op->getName() << " has no schedule that makes it a kernel";
}

plan::WorkAttr workOfKernel(Operation *op) {
  auto work = op->getAttrOfType<plan::WorkAttr>(plan::workKey);
  if (!work)
    return describeWork(op->getContext(), {.tiles = 1});
  for (llm::ExchangeOp exchange : exchangesAwaitedBy(op))
    work = withExchange(work, exchange);
  SmallVector<llm::KernelOpInterface> tails = tailsOf(op);
  int64_t bytes = 0;
  for (llm::KernelOpInterface tail : tails)
    bytes += tail->getAttrOfType<plan::WorkAttr>(plan::workKey).getBytes();
  return tails.empty() ? work : withTails(work, std::ssize(tails), bytes);
}

struct ConvertToTilePass : impl::ConvertToTileBase<ConvertToTilePass> {
  using ConvertToTileBase::ConvertToTileBase;

  void runOnOperation() override {
    auto convert = [&](func::FuncOp function, EntryWriter &entry) {
      RecordBuffers buffers(function, entry.op(), context);
      for (auto op : function.getOps<llm::KernelOpInterface>()) {
        if (isTail(op) || isa<llm::ExchangeOp>(op.getOperation()))
          continue;
        FailureOr<KernelCall> call = emitKernel(op, smCount, buffers, entry);
        if (failed(call))
          return failure();
        entry.launch(std::move(*call), workOfKernel(op));
      }
      return success();
    };
    if (failed(convertEntries(getOperation(), convert)))
      signalPassFailure();
  }
};

} // namespace
} // namespace diecast
