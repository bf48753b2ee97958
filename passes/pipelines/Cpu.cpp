// The pipeline for x86.

#include "passes/Passes.h"
#include "passes/pipelines/Stages.h"

namespace diecast {

Stages cpuStages(const PipelineOptions &options, format::CpuFeatures features) {
  // An x86 kernel loops over the tokens there are, so one entry serves all prompts. It has room for
  // a chunk beside a token of each other sequence.
  StepSizes sizes{
      .decoding = {1, 2, 4, 8, 32, 128}, .prefilling = {511 + options.batch}, .scoring = {}};
  // A tile computes all of its rows, so the capacities are close. Past the last, arithmetic is the
  // limit, and a draft would cost as much as a token.
  for (int64_t tokens : {2, 4, 6, 8, 12, 16})
    if (sizes.verifying.empty() || sizes.verifying.back() < options.batch * (1 + options.drafts))
      sizes.verifying.push_back(tokens);
  sizes.proposing = {1, 2, 6, 256};
  Stages stages = sharedStages(options, sizes, createFusePrologueCpu());
  stages.push_back(
      {createScheduleCpu({features.avx512, features.vnni, features.bf16, options.candidate})});
  stages.push_back({.pass = createConvertToVector({options.context}), .needsCleanup = true});
  stages.push_back({createPlanMemory()});
  stages.push_back({createConvertVectorToLLVM()});
  return stages;
}

} // namespace diecast
