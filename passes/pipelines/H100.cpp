// The H100's pipeline.

#include "passes/Passes.h"
#include "passes/pipelines/Stages.h"

namespace diecast {

Stages h100Stages(const PipelineOptions &options, int64_t smCount) {
  StepSizes sizes{.decoding = {1, 8, 16, 32, 64, 128, 256, 512},
                  .prefilling = {32, 64, 128, 160, 256, 384, 512, 1024, 2048},
                  .scoring = {32, 128, 512},
                  .fitsLongestPrompt = true};
  // Every generated token runs in one entry, drafted or not, so that drafts change no sum. Up to 64
  // tokens, the weights take longer to arrive than to multiply.
  int64_t verified = std::max(
      options.batch,
      std::clamp<int64_t>(llvm::PowerOf2Ceil(options.batch * (1 + options.drafts)), 8, 64));
  sizes.verifying = {verified};
  sizes.proposing = {1, verified, std::max<int64_t>(512, 2 * verified)};
  Stages stages = sharedStages(options, sizes, createFusePrologueH100());
  stages.push_back({createFoldNorms(), "norms"});
  stages.push_back({createNarrowOperands()});
  stages.push_back({createFuseTails(), "tails"});
  stages.push_back({createSchedule({options.context, smCount, options.candidate})});
  stages.push_back({.pass = createConvertToTile({options.context, smCount}), .needsCleanup = true});
  stages.push_back({createPlanMemory()});
  stages.push_back({.pass = createPipeline(), .needsCleanup = true});
  stages.push_back({createConvertToNVVM()});
  stages.push_back({createConvertToLLVM()});
  return stages;
}

} // namespace diecast
