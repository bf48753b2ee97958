// What the pipelines of all targets share.

#include "passes/pipelines/Stages.h"

#include "passes/Passes.h"

#include "mlir/Transforms/Passes.h"

#include <set>

using namespace mlir;

namespace diecast {

/// A step runs in the smallest entry that holds it. Kernels skip the tiles past its last token, so
/// the capacities need only be as close as the best tiles differ; each costs time to compile.
static SpecializeOptions chooseCapacities(const PipelineOptions &options, const StepSizes &sizes) {
  int64_t batch = options.batch;
  if (options.observedTokens != 0)
    return {options.context, options.tokenCount, batch, {options.observedTokens}, {}, 0, {}, {}};
  int64_t budget = std::min(sizes.prefilling.back(), options.context * batch);
  int64_t longestPrompt = sizes.fitsLongestPrompt ? std::min(budget, options.context) : budget;
  std::set<int64_t> steps = {batch, longestPrompt, budget};
  std::set<int64_t> scores = {longestPrompt, budget};
  for (int64_t tokens : sizes.decoding)
    if (tokens < batch)
      steps.insert(tokens);
  for (int64_t tokens : sizes.prefilling)
    if (tokens < std::max(longestPrompt, batch))
      steps.insert(tokens);
  for (int64_t tokens : sizes.scoring)
    if (tokens < longestPrompt)
      scores.insert(tokens);
  SpecializeOptions chosen{
      options.context,         options.tokenCount, batch, llvm::to_vector(steps),
      llvm::to_vector(scores), options.drafts,     {},    {}};
  if (options.drafts > 0) {
    chosen.verifying = sizes.verifying;
    chosen.proposing = sizes.proposing;
  }
  return chosen;
}

Stages sharedStages(const PipelineOptions &options, const StepSizes &sizes,
                    std::unique_ptr<Pass> prologueFusion) {
  Stages stages;
  stages.push_back({.pass = createNormalize(), .needsCleanup = true});
  stages.push_back({.pass = createRecompose(), .needsCleanup = true});
  stages.push_back({createQuantize(
      {std::string(nameOf(options.quantType)), options.groupSize, options.mixesFormats})});
  if (options.observedTokens != 0)
    stages.push_back({createObserve()});
  if (options.gpus > 1)
    stages.push_back({createShard({options.gpus})});
  stages.push_back({createSpecialize(chooseCapacities(options, sizes))});
  if (options.gpus > 1)
    stages.push_back({createExpandCollectives()});
  stages.push_back({createOutline()});
  stages.push_back({createFuseElementwise(), "elementwise"});
  stages.push_back({createFuseEpilogue(), "epilogue"});
  stages.push_back({createFuseSiblings(), "siblings"});
  stages.push_back({.pass = std::move(prologueFusion), .fusion = "prologue", .needsCleanup = true});
  stages.push_back({createNarrow()});
  return stages;
}

LogicalResult addStages(OpPassManager &manager, Stages stages, const PipelineOptions &options) {
  manager.setNesting(OpPassManager::Nesting::Implicit);
  for (Stage &stage : stages) {
    bool isLast = stage.pass->getArgument() == options.stopAfter;
    if (!llvm::is_contained(options.disabledFusions, stage.fusion))
      manager.addPass(std::move(stage.pass));
    if (stage.needsCleanup) {
      manager.addPass(createCanonicalizerPass());
      manager.addPass(createCSEPass());
    }
    if (isLast)
      return success();
  }
  return success(options.stopAfter.empty());
}

} // namespace diecast
