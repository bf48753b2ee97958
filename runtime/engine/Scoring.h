// The arithmetic of perplexity, and of comparing two models' logits.
#pragma once

#include <cstddef>
#include <span>

namespace diecast::runtime {

/// What a row of logits says as a distribution.
struct Distribution {
  /// A logit less this is its log probability. It is not finite unless all logits are.
  double logTotal = 0;
  /// The lowest id among the most likely.
  size_t best = 0;
};

Distribution summarizeLogits(std::span<const float> logits);

/// KL(reference || other) in nats. Each Distribution is that of the logits beside it.
double klDivergence(std::span<const float> referenceLogits, Distribution reference,
                    std::span<const float> otherLogits, Distribution other);

} // namespace diecast::runtime
