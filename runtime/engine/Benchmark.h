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

/// Runs the prompts together, on an engine that prefills first. `clock` gives seconds.
Result<BenchmarkRun> benchmark(Engine &engine, std::span<const std::vector<int32_t>> prompts,
                               Sampling sampling, const std::function<double()> &clock);

struct ServingRun {
  /// From the first request to the last token.
  double seconds = 0;
  uint64_t steps = 0;
  uint64_t preemptions = 0;
  /// In seconds and sorted: from each request to its first token and to its last, and between any
  /// two tokens of a request.
  std::vector<double> firstToken, lastToken, interToken;
};

/// A closed loop: each of `concurrency` clients sends its next request when its last has ended.
Result<ServingRun> benchmarkServing(Engine &engine, int64_t requests, int64_t concurrency,
                                    const std::function<std::vector<int32_t>()> &nextPrompt,
                                    Sampling sampling, const std::function<double()> &clock);

} // namespace diecast::runtime
