// Times the real generation loop.
#pragma once

#include "runtime/engine/Engine.h"

namespace diecast::runtime {

struct BenchmarkRun {
  /// From the requests to the first token, as a mean over the sequences.
  double firstTokenSeconds = 0;
  /// From the requests until every sequence has its first token.
  double prefillSeconds = 0;
  /// From then to the last token.
  double decodeSeconds = 0;
  /// Of all sequences together.
  size_t cachedTokens = 0;
};

/// Runs the prompts together, on an engine that does not interleave. `clock` gives seconds.
Result<BenchmarkRun> benchmark(Engine &engine, std::span<const std::vector<int32_t>> prompts,
                               Sampling sampling, const std::function<double()> &clock);

} // namespace diecast::runtime
