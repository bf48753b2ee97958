// Attaches a schedule and an estimate to each op that becomes a kernel.

#include "passes/Passes.h"
#include "passes/h100/KernelChoice.h"
#include "passes/h100/schedule/Cost.h"
#include "passes/h100/schedule/Fit.h"
#include "passes/h100/schedule/Schedules.h"
#include "passes/h100/schedule/SumOrder.h"
#include "passes/h100/schedule/Traffic.h"
#include "passes/kernel/Attention.h"
#include "passes/kernel/Parts.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_SCHEDULE
#include "passes/Passes.h.inc"

namespace {

/// Of a matmul of one token.
int64_t warpsOf(llm::KernelOpInterface matmul) {
  if (auto gemv = dyn_cast<tile::GemvScheduleAttr>(matmul.getSchedule()))
    return gemv.getLayout().getWarps();
  return cast<tile::SwappedScheduleAttr>(matmul.getSchedule()).getRows() / tile::warpgroupRows *
         tile::warpgroupWarps;
}

/// Such as "step512/gemm_6144x4096". The head goes by the rows that it takes, so steps share its
/// schedule, and scoring differs from a step only in its head.
std::string tuningKey(Operation *op, StringRef kernel) {
  auto matmul = dyn_cast<llm::FusedMatmulOp>(op);
  bool isScoringHead = entryOf(op).getScores() && matmul && matmul.isHead();
  return llvm::formatv("{0}{1}/{2}", isScoringHead ? "score" : "step", tokensOf(op), kernel);
}

struct SchedulePass : impl::ScheduleBase<SchedulePass> {
  using ScheduleBase::ScheduleBase;

  static void attach(llm::KernelOpInterface op, Attribute schedule, const Cost &cost) {
    op.setSchedule(schedule);
    op->setAttr(plan::workKey, describeWork(op->getContext(), cost, schedule));
  }

  bool spills(StringRef kernel, Attribute schedule) {
    Builder b(&getContext());
    auto spilling = getOperation()->getAttrOfType<ArrayAttr>(plan::spillingKey);
    return spilling &&
           llvm::is_contained(spilling, b.getArrayAttr({b.getStringAttr(kernel), schedule}));
  }

  template <typename Shape, typename Attr>
  void choose(llm::KernelOpInterface op, StringRef kernel, const Shape &shape,
              const SmallVector<Attr> &candidates) {
    std::string key = tuningKey(op, kernel);
    Attr schedule = candidates[static_cast<size_t>(candidate) < candidates.size() ? candidate : 0];
    if (auto fields = dyn_cast_if_present<DictionaryAttr>(given.get(key)))
      if (auto named = cast_if_present<Attr>(schedule.withFields(fields));
          named && fits(shape, named))
        schedule = named;
    if (spills(kernel, schedule))
      schedule = leaner(schedule);
    if constexpr (std::is_same_v<Attr, tile::SwappedScheduleAttr>)
      schedule = withRoomForSums(shape, schedule);
    if (!chosen.get(key))
      chosen.set(key, schedule.getFields());
    attach(op, schedule, estimate(shape, schedule, smCount));
  }

  LogicalResult schedule(llm::MapOp map) {
    if (map.getType().getRank() < 2)
      return map.emitError(
          "a reduction over a plain vector cannot be compiled; give it a first axis");
    ArrayRef<int64_t> shape = map.getType().getShape();
    RowShape row{shape.back(), hasFold(map.getBody()) || llm::SideOutputsOp::of(map)};
    int64_t rowCount = tokenCapacity(map) * ShapedType::getNumElements(shape.slice(1).drop_back());
    tile::RowScheduleAttr rows = isTail(map)
                                     ? scheduleTail(&getContext(), row, rowCount, warpsOf(host))
                                     : scheduleRows(&getContext(), row);
    int64_t tiles = llvm::divideCeilSigned(rowCount, rows.getLayout().getRows()) *
                    llvm::divideCeilSigned(shape.back(), rows.getColumns());
    attach(map, rows, estimateCopy(tiles, bytesReadAndWritten(map)));
    return success();
  }

  /// Whether the weights are wgmma's first operand.
  bool swapsOperands(llm::FusedMatmulOp matmul, const MatmulShape &shape) {
    // Fewer tokens than a warpgroup has rows would leave most of a tile empty, and only the first
    // operand can come from registers.
    if (shape.recordBytes != 0 || shape.experts != 0 || shape.draws ||
        shape.tokens < tile::warpgroupRows)
      return true;
    auto isGiven = [&](StringRef kind) {
      return given.get(tuningKey(matmul, kernelName(kind, matmul))) != nullptr;
    };
    if (isGiven("swapped") != isGiven("gemm"))
      return isGiven("swapped");
    return isSmallBatch(matmul.getResult(0)) || prefersSwapped(&getContext(), shape, smCount);
  }

  LogicalResult schedule(llm::FusedMatmulOp matmul) {
    for (llm::PartOp part : matmul.getPartOps())
      if (part.getWeightType().getElementTypeBitWidth() != 16)
        return part.emitError("the H100 multiplies only by bf16 or f16 weights; use --target cpu");
    MatmulShape shape = matmulShapeOf(matmul);
    auto chooseFrom = [&](StringRef kind, auto candidatesOf) {
      choose(matmul, kernelName(kind, matmul), shape, candidatesOf(&getContext(), shape, smCount));
    };
    if (runsAsGemv(matmul))
      chooseFrom("gemv", gemvCandidates);
    else if (swapsOperands(matmul, shape))
      chooseFrom("swapped", swappedCandidates);
    else
      chooseFrom("gemm", gemmCandidates);
    host = matmul;
    return success();
  }

  LogicalResult schedule(llm::AttentionOp attention) {
    AttentionShape shape = attentionShapeOf(attention, context);
    choose(attention, shape.kernelName(), shape,
           attentionCandidates(&getContext(), shape, smCount));
    return success();
  }

  LogicalResult schedule(llm::AppendE4M3Op append) {
    int64_t tiles = llvm::divideCeilSigned(tokenCapacity(append.getKeys()), appendTileTokens) *
                    append.getHeadCount();
    append->setAttr(plan::workKey,
                    describeWork(&getContext(), estimateCopy(tiles, bytesReadAndWritten(append))));
    return success();
  }

  /// Its steps wait for each other: the scores, the counters, the groups and the places.
  LogicalResult schedule(llm::RouteOp route) {
    int64_t tokens = tokensOf(route);
    Cost cost =
        estimateCopy(llvm::divideCeilSigned(tokens, routeTileTokens), bytesReadAndWritten(route));
    cost.seconds += 5 * card::roundTripSeconds;
    route->setAttr(plan::workKey, describeWork(&getContext(), cost));
    return success();
  }

  LogicalResult schedule(llm::DeltaRuleOp rule) {
    int64_t sequences = hasTokenPerSequence(rule) ? entryOf(rule).getSequences() : 1;
    Cost cost = estimateDeltaRule(sequences * rule.getHeadCount(), tokensOf(rule) / sequences,
                                  rule.getKeyWidth(), rule.getValueWidth(), smCount);
    rule->setAttr(plan::workKey, describeWork(&getContext(), cost));
    return success();
  }

  LogicalResult schedule(func::FuncOp function) {
    if (!function->hasAttrOfType<llm::EntryAttr>(llm::EntryAttr::key))
      return function.emitError("is no entry point; run llm-specialize first");
    for (auto op : function.getOps<llm::KernelOpInterface>())
      if (failed(llvm::TypeSwitch<Operation *, LogicalResult>(op)
                     .Case<llm::MapOp, llm::FusedMatmulOp, llm::AppendE4M3Op, llm::AttentionOp,
                           llm::RouteOp, llm::DeltaRuleOp>(
                         [&](auto kernel) { return schedule(kernel); })
                     .Case<llm::CommitOp, llm::ExchangeOp, llm::BarrierOp>(
                         [](auto) { return success(); })
                     .Default([](Operation *other) {
                       return other->emitOpError("has no schedule for the H100");
                     })))
        return failure();
    return success();
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    given = NamedAttrList(module->getAttrOfType<DictionaryAttr>(plan::schedulesKey));
    chosen = {};
    for (auto function : module.getOps<func::FuncOp>())
      if (failed(schedule(function)))
        return signalPassFailure();
    numberSumOrders(module);
    module->setAttr(plan::schedulesKey, chosen.getDictionary(&getContext()));
  }

  /// The last matmul, whose kernel also runs the tails that follow it.
  llm::KernelOpInterface host;
  NamedAttrList given;
  NamedAttrList chosen;
};

} // namespace

MatmulShape matmulShapeOf(llm::FusedMatmulOp matmul) {
  MatmulShape shape{groupRowCapacity(matmul), matmul.getDepth(), {}, false};
  shape.experts = matmul.getGroups() ? matmul.getExpertCount() : 0;
  shape.choices = llm::routesPerToken(matmul.getResult(0));
  shape.hasE4M3Input = roundsItsInput(matmul);
  shape.bytes = bytesReadAndWritten(matmul);
  for (llm::PartOp part : matmul.getPartOps()) {
    int64_t rows = part.getFeatureCount() * std::ssize(part.getWeights());
    shape.partRows.push_back(rows);
    shape.hasPartners |= part.hasPartners();
    shape.draws |= isa_and_present<llm::DrawAttr>(part.getDestinationAttr());
    if (matmul.getWeightFormat().isQuantized()) {
      format::RecordLayout layout(matmul.getWeightFormat(), shape.depth);
      shape.recordBytes = layout.recordBytes();
      shape.bytes += llvm::divideCeilSigned(rows, format::recordRows) * layout.panelBytes();
    } else {
      shape.bytes += rows * shape.depth * 2;
    }
  }
  return shape;
}

AttentionShape attentionShapeOf(llm::AttentionOp op, int64_t context) {
  ArrayRef<int64_t> query = op.getType().getShape();
  int64_t sequences = hasTokenPerSequence(op) ? tokenCapacity(op) : 1;
  return {tokenCapacity(op) / sequences,
          visibleKeyCount(op, context),
          op.getKvHeadCount(),
          op.getGroupSize(),
          query[2],
          sequences,
          !op.getWindow() && plainScaleOf(op),
          isSmallBatch(op),
          entryOf(op).getSequences() > 1,
          op.hasE4M3Cache()};
}

} // namespace diecast
