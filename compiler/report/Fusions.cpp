// Says what each kernel does, from the scalar code that the fusions have inlined into its regions.
#include "compiler/report/Html.h"
#include "compiler/report/Sections.h"
#include "compiler/support/Failure.h"
#include "passes/h100/KernelChoice.h"
#include "passes/support/Tensors.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace diecast::report {
namespace {

llm::WeightOp weightBehind(Value tensor) {
  return skipReshapes(tensor).getDefiningOp<llm::WeightOp>();
}

bool isActivation(Value scalar) {
  auto element = scalar.getDefiningOp<llm::ElementOp>();
  return element && llm::typeOf(element.getTensor()).isDynamicDim(0);
}

/// A gain that is stored less one has a constant added to it, and is no bias.
bool isAdded(Value scalar) {
  return llvm::any_of(scalar.getUsers(), [](Operation *user) {
    return isa<arith::AddFOp>(user) && !matchPattern(user->getOperand(1), m_Constant());
  });
}

/// Empty for plain arithmetic.
std::string describeScalarOp(Operation *op) {
  auto element = dyn_cast<llm::ElementOp>(op);
  if (llm::WeightOp weight = element ? weightBehind(element.getTensor()) : nullptr)
    return (llm::shapeOf(weight).size() > 1 ? "lookup in "
            : isAdded(element)              ? "+ "
                                            : "× ") +
           code(weight.getName());
  if (isa<arith::AddFOp>(op) && llvm::any_of(op->getOperands(), isActivation))
    return "residual";
  if (auto route = element ? element.getTensor().getDefiningOp<llm::RouteOp>() : nullptr)
    return element.getTensor() == route.getTokens()   ? "dispatch"
           : element.getTensor() == route.getPlaces() ? "combine"
                                                      : "";
  if (element && element.getTensor().getDefiningOp<llm::ExchangeOp>())
    return "receive from the GPUs";
  if (isa<llm::DelayedElementOp>(op))
    return "convolution";
  if (isa<math::RsqrtOp>(op))
    return "norm";
  if (isa<math::SinOp>(op))
    return "RoPE";
  if (isa<llm::OutputTokenOp>(op))
    return "last token";
  if (isa<arith::MaximumFOp>(op))
    return "ReLU";
  if (isa<math::ExpOp, math::TanhOp, math::ErfOp>(op))
    return compose("nonlinearity ({0})", op->getName().stripDialect());
  return "";
}

void describeRegion(Region &region, Steps &steps) {
  size_t first = steps.size();
  region.walk([&](Operation *op) {
    std::string step = describeScalarOp(op);
    if (!step.empty() && !llvm::is_contained(ArrayRef(steps).drop_front(first), step))
      steps.push_back(step);
  });
  if (hasFold(region) && !llvm::is_contained(steps, "norm"))
    steps.emplace_back("row reduction");
}

void describeDestination(Attribute destination, Steps &steps) {
  if (destination)
    steps.emplace_back(isa<llm::CacheAttr>(destination)      ? "cache append"
                       : isa<llm::PeersAttr>(destination)    ? "send to the GPUs"
                       : isa<llm::FeaturesAttr>(destination) ? "keep for the drafter"
                                                             : "penalties and draw");
}

/// The half of a folded norm that the kernel of its input does.
void describeSideOutputs(Value result, Steps &steps) {
  if (auto side = llm::SideOutputsOp::of(result)) {
    steps.emplace_back("sums of squares");
    describeRegion(side.getBody(), steps);
  }
}

std::string describePart(llm::PartOp part) {
  auto names = llvm::map_to_vector(part.getWeights(), [](Value matrix) {
    llm::WeightOp weight = weightBehind(matrix);
    return weight ? code(weight.getName()) : "a matrix";
  });
  Steps steps{"<b>matmul</b> " + llvm::join(names, " and ")};
  describeRegion(part.getEpilogue(), steps);
  if (names.size() > 1)
    steps.emplace_back("gate");
  describeDestination(part.getDestinationAttr(), steps);
  describeSideOutputs(part.getOutput(), steps);
  return llvm::join(steps, " → ");
}

void describeLaunches(Operation *op, std::vector<Steps> &launches) {
  Steps steps;
  if (auto map = dyn_cast<llm::MapOp>(op)) {
    describeRegion(map.getBody(), steps);
    describeDestination(map.getDestinationAttr(), steps);
    describeSideOutputs(map, steps);
    launches.push_back({steps.empty() ? "elementwise" : llvm::join(steps, " → ")});
  } else if (auto matmul = dyn_cast<llm::FusedMatmulOp>(op)) {
    describeRegion(matmul.getInput(), steps);
    if (roundsItsInput(matmul))
      steps.emplace_back("rounding to e4m3");
    if (!steps.empty())
      steps = {llvm::join(steps, " → ")};
    if (roundsItsInput(matmul))
      launches.push_back(std::exchange(steps, {}));
    llvm::append_range(steps, llvm::map_range(matmul.getPartOps(), describePart));
    launches.push_back(steps);
  } else if (auto append = dyn_cast<llm::AppendE4M3Op>(op)) {
    describeRegion(append.getKey(), steps);
    steps.emplace_back("rounding to e4m3");
    steps.emplace_back("cache append");
    launches.push_back({llvm::join(steps, " → ")});
  } else if (auto attention = dyn_cast<llm::AttentionOp>(op)) {
    describeRegion(attention.getQuery(), steps);
    steps.emplace_back("<b>attention</b> scores");
    describeRegion(attention.getScore(), steps);
    std::optional<uint64_t> window = attention.getWindow();
    steps.push_back(window ? compose("softmax in a window of {0}", *window) : "softmax");
    describeRegion(attention.getSink(), steps);
    steps.emplace_back("values");
    launches.push_back({llvm::join(steps, " → ")});
  } else if (auto route = dyn_cast<llm::RouteOp>(op)) {
    launches.push_back(
        {compose("top {0} of {1} experts → sort", route.getChoiceCount(), route.getExpertCount())});
  } else if (auto rule = dyn_cast<llm::DeltaRuleOp>(op)) {
    describeRegion(rule.getKey(), steps);
    steps.emplace_back("<b>delta rule</b>");
    launches.push_back({llvm::join(steps, " → ")});
  } else if (isa<llm::BarrierOp>(op)) {
    launches.push_back({"wait for the other GPUs"});
  } else if (isa<llm::CommitOp>(op)) {
    launches.push_back({"top-k, top-p and min-p → next token"});
  }
}

} // namespace

llvm::Expected<Fusions> describeFusions(ModuleOp imported, Stages stages, BackendOptions options) {
  Fusions fusions;
  auto record = [&](Diagnostic &remark) {
    Refused &refused = fusions.refused[remark.str()];
    if (auto name = remark.getLocation()->findInstanceOf<NameLoc>(); name && refused.counts.empty())
      refused.firstPlace = name.getName().str();
    ++refused.counts[cast<StringAttr>(remark.getMetadata().front().getAsAttribute()).getValue()];
  };
  OwningOpRef<ModuleOp> fused = imported.clone();
  options.stopAfter = "h100-fuse-tails";
  DIECAST_CHECK(runPasses(*fused, std::move(stages), options, record));
  for (auto function : fused->getOps<func::FuncOp>())
    for (Operation &op : function.front()) {
      std::vector<Steps> &launches = fusions.launches[function.getName()];
      describeLaunches(&op, launches);
      if (!isTail(&op))
        continue;
      std::string tail = "in the last block: " + launches.back().front();
      launches.pop_back();
      launches.back().push_back(tail);
    }
  return fusions;
}

std::string renderRefusals(const Compiled &model) {
  std::vector<Row> rows;
  for (const auto &[reason, refused] : model.fusions.refused) {
    auto counts = llvm::map_to_vector(refused.counts, [](const auto &each) {
      return compose("{0} in {1}", each.second, code(each.first));
    });
    rows.push_back({escape(reason), code(refused.firstPlace), llvm::join(counts, ", ")});
  }
  return "<h2>Refused fusions</h2>\n" +
         (rows.empty() ? "<p>There are none.</p>\n"
                       : "<p>Each of these leaves an op a kernel of its own.</p>\n" +
                             table({"Reason", "For example at", "Ops"}, rows, 3));
}

} // namespace diecast::report
