// Reads the clock as each token reaches the host, which is when a user would get it.
#include "runtime/engine/Benchmark.h"

#include "runtime/support/Text.h"

namespace diecast::runtime {

Result<BenchmarkRun> benchmark(Engine &engine, std::span<const std::vector<int32_t>> prompts,
                               Sampling sampling, const std::function<double()> &clock) {
  sampling.ignoreEos = true;
  double start = clock();
  std::vector<std::shared_ptr<const Sequence>> sequences;
  for (const std::vector<int32_t> &prompt : prompts) {
    auto sequence = engine.submit(prompt, sampling);
    DIECAST_TRY(sequence);
    sequences.push_back(*sequence);
  }

  BenchmarkRun run;
  for (const std::shared_ptr<const Sequence> &sequence : sequences) {
    while (sequence->newIds().empty() && !sequence->finish)
      DIECAST_TRY(engine.advance());
    run.prefillSeconds = clock() - start;
    run.firstTokenSeconds += run.prefillSeconds / static_cast<double>(sequences.size());
    run.cachedTokens += sequence->cachedTokens;
  }
  if (sequences.front()->newIds().size() > 1)
    return fail("the KV cache does not hold ", sequences.size(),
                " such sequences at once; raise --kv-memory, or lower --concurrency");
  while (!engine.isIdle())
    DIECAST_TRY(engine.advance());
  run.decodeSeconds = clock() - start - run.prefillSeconds;
  for (const std::shared_ptr<const Sequence> &sequence : sequences)
    if (sequence->finish == Finish::NotANumber)
      return explainNotANumber();
  return run;
}

} // namespace diecast::runtime
