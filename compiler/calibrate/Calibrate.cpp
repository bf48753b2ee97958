// The model is compiled with an `llm.observe` on the input of each matmul. The launches that those
// become say where in memory the rows lie.
#include "compiler/calibrate/Calibrate.h"

#include "compiler/calibrate/HostModel.h"
#include "compiler/support/Failure.h"
#include "compiler/support/ProgressBar.h"
#include "dialects/plan/Ops.h"

namespace diecast {
namespace {

/// The input that an observing launch has in `arguments`, for one matrix or for each of a stack.
std::vector<InputRows> findInputRows(plan::LaunchOp launch, std::span<const void *const> arguments,
                                     int64_t depth, int64_t experts, int64_t tokens) {
  auto wordsInRow = [&](size_t argument) {
    return plan::rowBytes(launch.getArguments()[argument]) / 4;
  };
  InputRows all{static_cast<const float *>(arguments[0]), tokens, depth, wordsInRow(0)};
  std::vector<InputRows> inputs(std::max<int64_t>(experts, 1), all);
  for (int64_t index = 0; index < experts; ++index) {
    const int32_t *group = static_cast<const int32_t *>(arguments[1]) + index * wordsInRow(1);
    InputRows &own = inputs[group[llm::RouteOp::Expert]];
    own.data += group[llm::RouteOp::FirstRow] * all.stride;
    own.count = group[llm::RouteOp::RowCount];
  }
  return inputs;
}

class Calibration {
public:
  Calibration(HostModel &model, const Checkpoint &checkpoint, int64_t tokens, CostsSink sink)
      : model(model), checkpoint(checkpoint), tokens(tokens), sink(sink),
        launches(
            (*model.lowered->getOps<plan::EntryOp>().begin()).getBody().getOps<plan::LaunchOp>()) {
    while (!launches.empty() && !launches.back().getInputOf())
      launches.pop_back();
    for (const PackedTensor &recipe : model.recipes) {
      recipesByName[recipe.name] = &recipe;
      for (const std::string &source : recipe.sources)
        recipesBySource[source] = &recipe;
    }
  }

  llvm::Error run(const runtime::TokenRuns &windows) {
    auto toStatus = [](llvm::Error failed) -> Status {
      if (failed)
        return Error{llvm::toString(std::move(failed))};
      return ok();
    };
    Status status = runtime::probeLayers(
        model.plan, model.kernels.get(), windows, launches.size(),
        {.load =
             [&](const format::Buffer &weight, uint8_t *memory) {
               return toStatus(packTensor(*recipesByName.at(weight.name), checkpoint, memory));
             },
         .inspect =
             [&](size_t index, std::span<const void *const> arguments) {
               bar.update("calibrating", index, launches.size());
               return toStatus(measure(launches[index], arguments));
             }});
    return status ? llvm::Error::success() : llvm::createStringError(status.error().message);
  }

private:
  llvm::Error measure(plan::LaunchOp launch, std::span<const void *const> arguments) {
    if (!launch.getInputOf())
      return llvm::Error::success();
    auto matrices = llvm::to_vector(launch.getInputOfAttr().getAsValueRange<mlir::StringAttr>());
    const PackedTensor &recipe = *recipesBySource.at(matrices.front());
    std::vector<ColumnCosts> costs = measureCosts(
        findInputRows(launch, arguments, recipe.sourceColumns, recipe.experts, tokens));
    CostsByName byName;
    for (llvm::StringRef name : matrices)
      for (auto [expert, own] : llvm::enumerate(costs))
        if (own.isMeasured())
          byName[recipe.experts != 0 ? nameInStack(name, expert) : name.str()] = &own;
    return sink(byName);
  }

  HostModel &model;
  const Checkpoint &checkpoint;
  int64_t tokens;
  CostsSink sink;
  /// Up to the last that observes.
  llvm::SmallVector<plan::LaunchOp> launches;
  llvm::StringMap<const PackedTensor *> recipesByName, recipesBySource;
  ProgressBar bar;
};

} // namespace

llvm::Error calibrate(mlir::ModuleOp imported, const Checkpoint &checkpoint,
                      const runtime::TokenRuns &windows, CostsSink sink) {
  int64_t tokens = 0, longest = 0;
  for (const std::vector<int32_t> &window : windows) {
    tokens += std::ssize(window);
    longest = std::max(longest, std::ssize(window));
  }
  printNote("calibrating on {0} tokens", tokens);
  auto model = HostModel::compile(
      imported, {{.observedTokens = tokens, .context = longest, .batch = std::ssize(windows)}, {}});
  return model ? Calibration(*model, checkpoint, tokens, sink).run(windows) : model.takeError();
}

} // namespace diecast
