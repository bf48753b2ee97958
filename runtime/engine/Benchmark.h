// Times the real generation loop.
#pragma once

#include "runtime/engine/Engine.h"

namespace diecast::runtime {

struct BenchmarkRun {
  /// From the request to the first token.
  double firstTokenSeconds = 0;
  /// From the first token to the last.
  double decodeSeconds = 0;
};

/// The medians of `repeats` runs, after one more that builds the graphs and warms the device.
/// That one takes at most `warmUpTokens` of the prompt. `clock` gives seconds.
Result<BenchmarkRun> benchmark(Engine &engine, std::span<const int32_t> prompt, Sampling sampling,
                               size_t repeats, const std::function<double()> &clock,
                               size_t warmUpTokens = SIZE_MAX);

} // namespace diecast::runtime
