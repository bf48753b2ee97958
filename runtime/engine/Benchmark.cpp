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
  bool hasWaited = sequences.front()->newIds().size() > 1;
  while (!engine.isIdle() && !hasWaited && engine.stats().preemptions == 0)
    DIECAST_TRY(engine.advance());
  if (hasWaited || engine.stats().preemptions != 0)
    return fail("the KV cache does not hold ", sequences.size(),
                " such sequences at once; raise --kv-memory, or lower --concurrency");
  run.decodeSeconds = clock() - start - run.prefillSeconds;
  for (const std::shared_ptr<const Sequence> &sequence : sequences)
    if (sequence->finish == Finish::NotANumber)
      return explainNotANumber();
  return run;
}

Result<ServingRun> benchmarkServing(Engine &engine, int64_t requests, int64_t concurrency,
                                    const std::function<std::vector<int32_t>()> &nextPrompt,
                                    Sampling sampling, const std::function<double()> &clock) {
  struct Client {
    double sent;
    double lastToken = 0;
    size_t tokens = 0;
  };
  sampling.ignoreEos = true;
  std::map<std::shared_ptr<const Sequence>, Client> clients;
  SchedulerStats before = engine.stats();
  ServingRun run;
  double start = clock();
  while (requests > 0 || !clients.empty()) {
    for (; requests > 0 && std::ssize(clients) < concurrency; --requests) {
      auto sequence = engine.submit(nextPrompt(), sampling);
      DIECAST_TRY(sequence);
      clients.emplace(*sequence, Client{clock()});
    }
    auto changed = engine.advance();
    DIECAST_TRY(changed);
    double now = clock();
    for (const std::shared_ptr<const Sequence> &sequence : *changed) {
      if (sequence->finish == Finish::NotANumber)
        return explainNotANumber();
      Client &client = clients.at(sequence);
      for (; client.tokens < sequence->newIds().size(); ++client.tokens) {
        if (client.tokens == 0)
          run.firstToken.push_back(now - client.sent);
        else
          run.interToken.push_back(now - client.lastToken);
        client.lastToken = now;
      }
      if (sequence->finish) {
        run.lastToken.push_back(now - client.sent);
        clients.erase(sequence);
      }
    }
  }
  run.seconds = clock() - start;
  run.steps = engine.stats().steps - before.steps;
  run.preemptions = engine.stats().preemptions - before.preemptions;
  for (std::vector<double> *times : {&run.firstToken, &run.lastToken, &run.interToken})
    std::ranges::sort(*times);
  return run;
}

} // namespace diecast::runtime
