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
  if (arguments.concurrency > manifest.batch)
    return fail("--concurrency ", *arguments.concurrency, " exceeds this program's batch of ",
                manifest.batch);

  auto device = session.device();
  DIECAST_TRY(device);
  if ((*device)->isSimulated())
    return fail("bench prints no speeds under diecast-sim, which says nothing about time; run it "
                "on an H100");
  auto engine = session.engine();
  DIECAST_TRY(engine);

  std::minstd_rand random;
  std::vector<int32_t> prompt(promptTokens);
  for (int32_t &id : prompt)
    id = static_cast<int32_t>(random() % manifest.vocabularySize);
  Sampling sampling;
  sampling.maxTokens = newTokens;
  sampling.temperature = arguments.settings.temperature.value_or(manifest.sampling.temperature);
  // A processor has no graphs to build, and only needs the weights in memory.
  size_t warmUpTokens = (*device)->isHost() ? 16 : prompt.size();
  auto run = benchmark(**engine, prompt, sampling, arguments.repeats.value_or(5), steadySeconds,
                       warmUpTokens);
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
      {"concurrency", manifest.batch},
      {"temperature", sampling.temperature},
      {"prefill_tokens_per_s", static_cast<double>(promptTokens) / run->firstTokenSeconds},
      decodeField("decode_tokens_per_s", steps / run->decodeSeconds),
      {"time_to_first_token_s", run->firstTokenSeconds},
      decodeField("inter_token_s", run->decodeSeconds / steps),
      {"weight_bytes_per_token", manifest.weightBytesPerToken},
  };
  return print(arguments.json ? toJson(record) : toTable(record));
}

} // namespace diecast::runtime
