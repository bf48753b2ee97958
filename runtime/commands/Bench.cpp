// The bench command: prefill and decode speed on a prompt of random ids.
#include "runtime/commands/Record.h"
#include "runtime/commands/Session.h"
#include "runtime/engine/Benchmark.h"
#include "runtime/support/Text.h"

#include <chrono>
#include <random>

namespace diecast::runtime {

static double steadySeconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

using Prompts = std::vector<std::vector<int32_t>>;

static Prompts prefixesOf(Prompts prompts, size_t length) {
  for (std::vector<int32_t> &prompt : prompts)
    prompt.resize(std::min(prompt.size(), length));
  return prompts;
}

/// The medians of the timed runs, which follow one that builds the graphs and warms the device.
static Result<BenchmarkRun> timeRuns(Session &session, const Sampling &sampling, Prompts prompts) {
  auto device = session.device();
  DIECAST_TRY(device);
  auto engine = session.engine();
  DIECAST_TRY(engine);
  std::minstd_rand random;
  auto renew = [&] {
    for (std::vector<int32_t> &prompt : prompts)
      for (int32_t &id : prompt)
        id = static_cast<int32_t>(random() % session.manifest.vocabularySize);
  };

  // A processor has no graphs to build, and only needs the weights in memory.
  renew();
  DIECAST_TRY(benchmark(**engine, prefixesOf(prompts, (*device)->isHost() ? 16 : SIZE_MAX),
                        sampling, steadySeconds));
  if (session.profile)
    for (auto &[kind, times] : *session.profile)
      for (auto &[name, time] : times)
        time = {};

  std::vector<BenchmarkRun> runs;
  while (std::ssize(runs) < session.arguments.repeats.value_or(5)) {
    renew();
    if (std::optional<int64_t> cached = session.arguments.cachedTokens)
      DIECAST_TRY(
          benchmark(**engine, prefixesOf(prompts, *cached), {.maxTokens = 1}, steadySeconds));
    auto run = benchmark(**engine, prompts, sampling, steadySeconds);
    DIECAST_TRY(run);
    runs.push_back(*run);
  }
  auto median = [&](auto member) {
    std::ranges::sort(runs, {}, member);
    return runs[runs.size() / 2].*member;
  };
  return BenchmarkRun{median(&BenchmarkRun::firstTokenSeconds),
                      median(&BenchmarkRun::prefillSeconds), median(&BenchmarkRun::decodeSeconds),
                      median(&BenchmarkRun::cachedTokens)};
}

Status runBench(Session &session) {
  const Arguments &arguments = session.arguments;
  const format::Manifest &manifest = session.manifest;
  auto whatFits = [&](int64_t wanted, int64_t taken) {
    return std::clamp<int64_t>(manifest.context - taken, 1, wanted);
  };
  int64_t promptTokens = arguments.promptTokens.value_or(
      whatFits(512, arguments.newTokens.value_or(manifest.context / 2)));
  int64_t newTokens = arguments.newTokens.value_or(whatFits(128, promptTokens));
  if (promptTokens + newTokens > manifest.context)
    return fail(promptTokens, " prompt tokens and ", newTokens, " new ones exceed the context of ",
                manifest.context, "; ask for fewer, or compile with a larger --context");
  if (arguments.cachedTokens >= promptTokens)
    return fail("--cached-tokens must be fewer than the ", promptTokens, " of the prompt");
  int64_t concurrency = arguments.concurrency.value_or(manifest.batch);
  if (concurrency > manifest.batch)
    return fail("--concurrency ", concurrency, " exceeds this program's batch of ", manifest.batch);

  auto device = session.device();
  DIECAST_TRY(device);
  if ((*device)->isSimulated())
    return fail("bench prints no speeds under diecast-sim, which says nothing about time; run it "
                "on an H100");
  Sampling sampling = applyDefaults(arguments.settings, manifest.sampling);
  sampling.maxTokens = newTokens;
  auto run = timeRuns(session, sampling, Prompts(concurrency, std::vector<int32_t>(promptTokens)));
  DIECAST_TRY(run);

  // With one new token there is no decode step, and its figures are null.
  auto steps = static_cast<double>(newTokens - 1);
  auto decodeField = [&](const char *name, double value) {
    return steps > 0 ? Field{name, value} : Field{name, JsonText{}};
  };
  Record record = {
      {"model", manifest.name},
      {"device", (*device)->name()},
      {"prompt_tokens", promptTokens},
      {"new_tokens", newTokens},
      {"cached_tokens", run->cachedTokens / concurrency},
      {"concurrency", concurrency},
      {"temperature", sampling.temperature},
      {"prefill_tokens_per_s",
       static_cast<double>(concurrency * promptTokens - run->cachedTokens) / run->prefillSeconds},
      decodeField("decode_tokens_per_s",
                  static_cast<double>(concurrency) * steps / run->decodeSeconds),
      {"time_to_first_token_s", run->firstTokenSeconds},
      decodeField("inter_token_s", run->decodeSeconds / steps),
      {"weight_bytes_per_token", manifest.weightBytesPerToken},
  };
  return print(arguments.json ? toJson(record) : toTable(record));
}

} // namespace diecast::runtime
