// The arithmetic of log-probabilities, and of comparing two models' logits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace diecast::runtime {

/// What a row of logits says as a distribution.
struct Distribution {
  /// A logit less this is its log probability. It is not finite unless all logits are.
  double logTotal = 0;
  /// The lowest id among the most likely.
  size_t best = 0;
};

Distribution summarizeLogits(std::span<const float> logits);

/// Under the model's own distribution, before any setting of the sampler.
struct Logprobs {
  int32_t id = 0;
  float drawn = 0;
  /// Ids and their log-probabilities, the likeliest first.
  std::vector<std::pair<int32_t, float>> top;
};

/// Of `id` and of the `count` likeliest, in the distribution over the first `among` ids, as the
/// sampler reports them. Lower ids come first among equals.
Logprobs logprobsOf(std::span<const float> logits, int32_t id, size_t count, size_t among);

/// KL(reference || other) in nats. Each Distribution is that of the logits beside it.
double klDivergence(std::span<const float> referenceLogits, Distribution reference,
                    std::span<const float> otherLogits, Distribution other);

} // namespace diecast::runtime
