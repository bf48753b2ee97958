// Runs x86 kernels inside the compiler, which calibrates with them. This is all that the compiler
// sees of the engine.
#pragma once

#include "runtime/format/Manifest.h"
#include "runtime/support/Result.h"

#include <functional>
#include <span>

namespace diecast::runtime {

using TokenRuns = std::vector<std::vector<int32_t>>;

/// Continues each prompt to the end of the context, with draws at temperature 1 from fixed seeds.
/// `onStep` takes the number of tokens that there are so far.
Result<TokenRuns> continuePrompts(const format::Manifest &manifest, const format::Plan &plan,
                                  const format::CpuKernel *kernels, const std::string &weightsPath,
                                  const TokenRuns &prompts,
                                  const std::function<void(size_t tokens)> &onStep);

struct ProbeHooks {
  /// Fills the zeroed memory of a weight, just before its first use.
  std::function<Status(const format::Buffer &weight, uint8_t *memory)> load;
  /// Takes the address of each argument of a launch that has just run.
  std::function<Status(size_t launch, std::span<const void *const> arguments)> inspect;
};

/// Takes all the prompts as one step through the first `launchCount` launches of the plan's only
/// entry. Weights and caches hold memory only from their first use to their last.
Status probeLayers(const format::Plan &plan, const format::CpuKernel *kernels,
                   const TokenRuns &prompts, size_t launchCount, const ProbeHooks &hooks);

} // namespace diecast::runtime
