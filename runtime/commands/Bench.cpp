// The bench command: the speed of prefill and decode, or of serving, on prompts of random ids.
#include "runtime/commands/Record.h"
#include "runtime/commands/Session.h"
#include "runtime/engine/Benchmark.h"
#include "runtime/support/Text.h"

#include <chrono>
#include <numeric>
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

namespace {

class BenchCommand {
public:
  BenchCommand(Session &session, Engine &engine, Sampling sampling, int64_t promptTokens,
               int64_t concurrency)
      : session(session), engine(engine), sampling(std::move(sampling)), promptTokens(promptTokens),
        concurrency(concurrency) {}

  /// Builds the graphs, and brings the weights into memory.
  Status warmUp(bool isHost);
  /// These return the figures, from `cached_tokens` on.
  Result<Record> timePhases();
  Result<Record> timeServing(int64_t requests);

private:
  std::vector<int32_t> randomPrompt() {
    std::vector<int32_t> prompt(promptTokens);
    for (int32_t &id : prompt)
      id = static_cast<int32_t>(random() % session.manifest.vocabularySize);
    return prompt;
  }
  Prompts randomPrompts() {
    Prompts prompts(concurrency);
    std::ranges::generate(prompts, [&] { return randomPrompt(); });
    return prompts;
  }

  /// With one new token there is no decode step, and its figures are null.
  Field decodeField(std::string name, double value) const {
    return sampling.maxTokens > 1 ? Field{std::move(name), value}
                                  : Field{std::move(name), JsonText{}};
  }
  Record commonFigures(size_t cachedTokens, double prefillRate, double firstToken,
                       double interToken) const {
    return {{"cached_tokens", cachedTokens},
            {"concurrency", concurrency},
            {"temperature", sampling.temperature},
            {"prefill_tokens_per_s", prefillRate},
            decodeField("decode_tokens_per_s", static_cast<double>(concurrency) / interToken),
            {"time_to_first_token_s", firstToken},
            decodeField("inter_token_s", interToken),
            {"weight_bytes_per_token", session.manifest.weightBytesPerToken}};
  }

  Session &session;
  Engine &engine;
  Sampling sampling;
  int64_t promptTokens;
  int64_t concurrency;
  std::minstd_rand random;
};

Status BenchCommand::warmUp(bool isHost) {
  // A processor has no graphs to build, and only needs the weights in memory.
  size_t length = isHost ? 16 : SIZE_MAX;
  if (session.arguments.requests) {
    Sampling brief = sampling;
    brief.maxTokens = std::min<int64_t>(brief.maxTokens, 4);
    auto nextPrompt = [&] { return prefixesOf({randomPrompt()}, length).front(); };
    DIECAST_TRY(
        benchmarkServing(engine, concurrency, concurrency, nextPrompt, brief, steadySeconds));
  } else {
    DIECAST_TRY(benchmark(engine, prefixesOf(randomPrompts(), length), sampling, steadySeconds));
  }
  if (session.profile)
    session.profile->clear();
  return ok();
}

/// The medians of several runs.
Result<Record> BenchCommand::timePhases() {
  std::vector<BenchmarkRun> runs;
  while (std::ssize(runs) < session.arguments.repeats.value_or(5)) {
    Prompts prompts = randomPrompts();
    if (std::optional<int64_t> cached = session.arguments.cachedTokens)
      DIECAST_TRY(benchmark(engine, prefixesOf(prompts, *cached), {.maxTokens = 1}, steadySeconds));
    auto run = benchmark(engine, prompts, sampling, steadySeconds);
    DIECAST_TRY(run);
    runs.push_back(*run);
  }
  auto median = [&](auto member) {
    std::ranges::sort(runs, {}, member);
    return runs[runs.size() / 2].*member;
  };
  size_t cached = median(&BenchmarkRun::cachedTokens);
  return commonFigures(cached / concurrency,
                       static_cast<double>(concurrency * promptTokens - cached) /
                           median(&BenchmarkRun::prefillSeconds),
                       median(&BenchmarkRun::firstTokenSeconds),
                       median(&BenchmarkRun::decodeSeconds) /
                           static_cast<double>(sampling.maxTokens - 1));
}

Result<Record> BenchCommand::timeServing(int64_t requests) {
  auto run = benchmarkServing(
      engine, requests, concurrency, [&] { return randomPrompt(); }, sampling, steadySeconds);
  DIECAST_TRY(run);
  auto mean = [](const std::vector<double> &times) {
    return std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
  };
  auto rate = [&](int64_t tokens) { return static_cast<double>(requests * tokens) / run->seconds; };
  Record record =
      commonFigures(0, rate(promptTokens), mean(run->firstToken), mean(run->interToken));
  record.insert(record.end(), {{"requests", requests},
                               {"steps", run->steps},
                               {"preemptions", run->preemptions},
                               {"output_tokens_per_s", rate(sampling.maxTokens)}});
  auto addPercentiles = [&](std::string_view name, const std::vector<double> &sorted) {
    for (size_t percent : {50, 90, 99}) {
      Field &field = record.emplace_back(Field{concat(name, "_p", percent, "_s"), JsonText{}});
      if (!sorted.empty())
        field.value = sorted[(sorted.size() * percent - 1) / 100];
    }
  };
  addPercentiles("time_to_first_token", run->firstToken);
  addPercentiles("inter_token", run->interToken);
  addPercentiles("latency", run->lastToken);
  return record;
}

} // namespace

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
  Sampling sampling = applyDefaults(arguments.settings, manifest);
  sampling.maxTokens = newTokens;
  sampling.maxLength.reset();
  auto engine = session.engine();
  DIECAST_TRY(engine);
  BenchCommand bench(session, **engine, sampling, promptTokens, concurrency);
  DIECAST_TRY(bench.warmUp((*device)->isHost()));
  SchedulerStats before = (*engine)->stats();
  auto figures = arguments.requests ? bench.timeServing(*arguments.requests) : bench.timePhases();
  DIECAST_TRY(figures);

  Record record = {{"model", manifest.name},
                   {"device", (*device)->name()},
                   {"prompt_tokens", promptTokens},
                   {"new_tokens", newTokens}};
  record.insert(record.end(), figures->begin(), figures->end());
  if (const SchedulerStats &after = (*engine)->stats(); !manifest.drafter.empty())
    record.insert(record.end(),
                  {{"drafted_tokens", after.draftedTokens - before.draftedTokens},
                   {"accepted_tokens", after.acceptedTokens - before.acceptedTokens}});
  return print(arguments.json ? toJson(record) : toTable(record));
}

} // namespace diecast::runtime
