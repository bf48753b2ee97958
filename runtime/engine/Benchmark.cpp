// Reads the clock as each token reaches the host, which is when a user would get it.
#include "runtime/engine/Benchmark.h"

#include <algorithm>

namespace diecast::runtime {

static double medianAfterWarmUp(std::vector<double> values) {
  std::sort(values.begin() + 1, values.end());
  return values[1 + (values.size() - 1) / 2];
}

Result<BenchmarkRun> benchmark(Engine &engine, std::span<const int32_t> prompt, Sampling sampling,
                               size_t repeats, const std::function<double()> &clock,
                               size_t warmUpTokens) {
  sampling.ignoreEos = true;
  std::vector<double> firstTokenSeconds;
  std::vector<double> decodeSeconds;
  for (size_t run = 0; run <= repeats; ++run) {
    std::optional<double> first;
    double last = 0;
    double start = clock();
    size_t length = run == 0 ? std::min(prompt.size(), warmUpTokens) : prompt.size();
    DIECAST_TRY(engine.generate(prompt.first(length), sampling, [&](int32_t) {
      last = clock();
      first = first.value_or(last);
      return true;
    }));
    firstTokenSeconds.push_back(*first - start);
    decodeSeconds.push_back(last - *first);
  }
  return BenchmarkRun{medianAfterWarmUp(firstTokenSeconds), medianAfterWarmUp(decodeSeconds)};
}

} // namespace diecast::runtime
