// The ops of the scheduled module have the shapes, and its plan has the launches. An op and its
// launch carry the same `#plan.work`.

#include "tools/counts/estimate/StepClock.h"

#include "compiler/backend/Backend.h"
#include "compiler/support/Failure.h"
#include "passes/h100/schedule/Schedules.h"
#include "runtime/engine/StepKinds.h"
#include "runtime/engine/WorkList.h"
#include "tools/counts/estimate/Estimate.h"

#include "mlir/Parser/Parser.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace diecast::estimates {

DealtItems dealItems(const format::WorkListShape &shape, const runtime::Step &step) {
  std::vector<int32_t> words = runtime::planWork(shape, step, /*threads=*/0);
  const auto *items = reinterpret_cast<const format::WorkItem *>(&words[shape.workers + 1]);
  DealtItems blocks;
  for (int64_t block = 0; block < shape.workers; ++block)
    blocks.emplace_back(items + words[block], items + words[block + 1]);
  return blocks;
}

/// A kernel takes its first tile even if nothing is drawn.
static int64_t liveRows(const runtime::Step &step, bool holdsOutputs) {
  int64_t rows = 0;
  for (const runtime::Segment &segment : step.segments)
    rows += holdsOutputs ? static_cast<int64_t>(segment.draws) : segment.count();
  return std::max<int64_t>(rows, 1);
}

/// `op` is null for a launch that only serves another op's kernel.
LaunchGroup StepClock::groupFor(plan::WorkAttr work, Operation *op, const format::Entry &entry,
                                const format::Launch &launch) const {
  bool outputs = op && llm::holdsOutputs(op->getResult(0));
  if (auto matmul = dyn_cast_if_present<llm::FusedMatmulOp>(op)) {
    auto price = [=, shape = matmulShapeOf(matmul), sms = smCount](const runtime::Step &step) {
      MatmulShape live = withLiveTokens(shape, liveRows(step, outputs));
      return llvm::TypeSwitch<Attribute, double>(work.getSchedule())
          .Case<tile::GemvScheduleAttr, tile::GemmScheduleAttr, tile::SwappedScheduleAttr>(
              [&](auto schedule) { return estimate(live, schedule, sms).seconds; })
          .Default(
              [](Attribute) -> double { llvm_unreachable("every matmul schedule is listed"); });
    };
    return {.kind = LaunchGroup::Matmul, .work = price};
  }
  if (auto attention = dyn_cast_if_present<llm::AttentionOp>(op)) {
    format::WorkListShape list;
    for (const format::Argument &argument : launch.arguments)
      list = plan.buffers[argument.buffer].workList.value_or(list);
    auto price = [=, shape = attentionShapeOf(attention, context),
                  sms = smCount](const runtime::Step &step) {
      return attentionSeconds(shape, cast<tile::AttentionScheduleAttr>(work.getSchedule()),
                              dealItems(list, step), sms);
    };
    return {.kind = LaunchGroup::Attention, .work = price};
  }
  int64_t capacity = outputs ? entry.sequences : entry.tokens;
  double waits = 0;
  for (const format::Transfer &transfer : launch.transfers)
    waits +=
        exchangeSeconds(static_cast<int64_t>(transfer.slotBytes) * (gpus - 1), transfer.isPushed);
  return {.work = [=](const runtime::Step &step) {
    return waits + estimateCopy(1, work.getBytes() * liveRows(step, outputs) / capacity).seconds;
  }};
}

llvm::Error StepClock::load(const llvm::json::Value &question) {
  std::string text;
  llvm::json::Path::Root root("question");
  llvm::json::ObjectMapper fields(question, root);
  if (!fields || !fields.map("module", text) || !fields.map("context", context) ||
      !fields.map("sms", smCount))
    return root.getError();
  if (context < 1 || smCount < 1)
    return makeError("the context and the SMs must be positive");
  loadDialects(attributes);
  OwningOpRef<ModuleOp> scheduled = parseSourceString<ModuleOp>(text, &attributes);
  DenseMap<Attribute, Operation *> ops;
  if (scheduled)
    scheduled->walk([&](llm::KernelOpInterface op) {
      if (Attribute work = op->getAttr(plan::workKey))
        ops.try_emplace(work, op);
      if (auto exchange = dyn_cast<llm::ExchangeOp>(*op))
        gpus = exchange.getGpuCount();
    });
  if (ops.empty())
    return makeError("the module has no schedules; give what --stop-after llm-schedule prints");

  BackendOptions options;
  options.context = context;
  options.stopAfter = "plan-memory";
  Stages stages = h100Stages(options, smCount);
  auto isSchedule = [](const Stage &stage) { return stage.pass->getArgument() == "llm-schedule"; };
  stages.erase(stages.begin(), llvm::find_if(stages, isSchedule) + 1);
  OwningOpRef<ModuleOp> planned = scheduled->clone();
  DIECAST_CHECK(runPasses(*planned, std::move(stages), options));
  // The export wants each kernel as a function. A declaration will do, and saves lowering them.
  for (auto kernel : llvm::make_early_inc_range(planned->getOps<tile::KernelOp>())) {
    OpBuilder b(kernel);
    b.create<func::FuncOp>(kernel.getLoc(), kernel.getName(), b.getFunctionType({}, {}));
    kernel.erase();
  }
  plan = exportPlan(*planned, gpus);

  for (auto [entry, entryOp] : llvm::zip_equal(plan.entries, planned->getOps<plan::EntryOp>())) {
    PricedEntry &prices = entries.emplace_back();
    DenseMap<Attribute, size_t> indices;
    for (auto [launch, op] : llvm::zip_equal(entry.launches, entryOp.getOps<plan::LaunchOp>())) {
      plan::WorkAttr work = op.getWorkAttr();
      auto [place, isNew] = indices.try_emplace(work, prices.groups.size());
      if (isNew)
        prices.groups.push_back(groupFor(work, ops.lookup(work), entry, launch));
      ++prices.groups[place->second].launches;
      prices.groupOf.push_back(place->second);
      prices.kernels.push_back(op.getKernel().str());
    }
  }
  return llvm::Error::success();
}

/// From a first position and a count of tokens for each sequence.
static llvm::Expected<runtime::Step> stepOf(ArrayRef<std::vector<int64_t>> sequences,
                                            const StepClock &clock) {
  runtime::StepKind kind = runtime::stepKindsOf(clock.plan, /*isBatchInvariant=*/false).front();
  runtime::Step step;
  for (const std::vector<int64_t> &span : sequences) {
    if (span.size() != 2 || span[0] < 0 || span[1] < 1 || span[1] > clock.context - span[0])
      return makeError("a sequence is [first position, tokens], within the context of {0}",
                       clock.context);
    step.segments.push_back({static_cast<int32_t>(step.segments.size()), span[0],
                             std::vector<int32_t>(span[1]), 0, /*draws=*/true});
  }
  int64_t tokens = liveRows(step, /*holdsOutputs=*/false);
  step.entry = &kind.entryFor(tokens);
  if (sequences.empty() || tokens > step.entry->tokens || sequences.size() > step.entry->sequences)
    return makeError("no entry holds {0} sequences with {1} tokens", sequences.size(), tokens);
  return step;
}

Answer priceSteps(const llvm::json::Value &question) {
  std::vector<std::vector<std::vector<int64_t>>> steps;
  llvm::json::Path::Root root("question");
  if (llvm::json::ObjectMapper fields(question, root); !fields || !fields.map("steps", steps))
    return root.getError();
  StepClock clock;
  DIECAST_CHECK(clock.load(question));
  llvm::json::Array answer;
  for (const auto &sequences : steps) {
    runtime::Step step;
    DIECAST_CHECK(stepOf(sequences, clock).moveInto(step));
    const PricedEntry &prices = clock.pricesOf(*step.entry);
    llvm::json::Array launches;
    for (auto [kernel, group] : llvm::zip_equal(prices.kernels, prices.groupOf))
      launches.push_back(llvm::json::Array{kernel, prices.groups[group].secondsOfOne(step)});
    answer.push_back(std::move(launches));
  }
  return answer;
}

} // namespace diecast::estimates
