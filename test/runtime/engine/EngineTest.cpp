// The generation loop on a fake device, against a plain loop with no cache and no look-ahead.
#include "runtime/engine/Benchmark.h"
#include "runtime/engine/Memory.h"
#include "test/runtime/engine/EngineFixture.h"

namespace diecast::test {
namespace {

template <typename T>
bool failsWith(const Result<T> &result, std::string_view words) {
  return !result && result.error().message.find(words) != std::string::npos;
}

class EngineTest : public EngineFixture {
protected:
  EngineTest() { start(withoutReuse); }

  std::vector<uint8_t> &memory(format::BufferKind kind) {
    return device.allocations[static_cast<size_t>(kind)];
  }
};

TEST_F(EngineTest, MatchesAPlainLoopAtEveryPromptLength) {
  for (size_t length = 1; length <= toyContext - 20; ++length)
    ASSERT_EQ(generate(promptOf(length), {.maxTokens = 20}),
              Outcome(continuationOf(promptOf(length), 20), Finish::Length))
        << length;
  EXPECT_EQ(device.programsPrepared, 5);
}

TEST_F(EngineTest, PrefillsWithTheLargestBucketThenTheSmallestThatFits) {
  auto buckets = [&](size_t length) {
    device.steps.clear();
    generate(promptOf(length), {.maxTokens = 1});
    std::vector<uint32_t> used;
    used.reserve(device.steps.size());
    for (const FakeDevice::Step &step : device.steps)
      used.push_back(step.capacity);
    return used;
  };
  EXPECT_EQ(buckets(1), std::vector<uint32_t>({1}));
  EXPECT_EQ(buckets(16), std::vector<uint32_t>({16}));
  EXPECT_EQ(buckets(17), std::vector<uint32_t>({64}));
  EXPECT_EQ(buckets(129), std::vector<uint32_t>({128, 1}));
  EXPECT_EQ(buckets(290), std::vector<uint32_t>({128, 128, 64}));
}

TEST_F(EngineTest, DecodesWithOneLaunchATokenAndNoDrain) {
  int uploadsBefore = device.uploads;
  generate(promptOf(5), {.maxTokens = 200});
  EXPECT_EQ(device.steps.size(), 200U);
  // The state; the tokens, outputs and work list of the prompt and of the first decode step; and
  // the first page. Each of three more pages takes an entry of the table and a new work list.
  EXPECT_EQ(device.uploads - uploadsBefore, 1 + 2 * 3 + 1 + 3 * 2);
  // The wait for the last token.
  EXPECT_EQ(device.drains, 1);
}

TEST_F(EngineTest, StopsAtEosInAnyPlaceAndThenServesAnotherPrompt) {
  Ids prompt = promptOf(toyContext - 9);
  Ids expected = continuationOf(prompt, 9);
  for (size_t place = 0; place < expected.size(); ++place) {
    manifest.eosIds = {expected[place]};
    EXPECT_EQ(generate(prompt, {}), Outcome(continuationOf(prompt, place), Finish::Eos));
    EXPECT_EQ(generate(prompt, {.ignoreEos = true}), Outcome(expected, Finish::Length));
  }
}

TEST_F(EngineTest, KeepsToTheTokenLimitAndTheContext) {
  EXPECT_EQ(generate(promptOf(3), {.maxTokens = 0}), Outcome({}, Finish::Length));
  EXPECT_EQ(generate(promptOf(toyContext), {}), Outcome({}, Finish::Length));
  EXPECT_TRUE(device.steps.empty());
  EXPECT_EQ(generate(promptOf(3), {.maxTokens = 1}).first, continuationOf(promptOf(3), 1));
  EXPECT_EQ(generate(promptOf(3), {}).first, continuationOf(promptOf(3), toyContext - 3));
}

TEST_F(EngineTest, AStepQueuedBeforeACancelDoesNotReachTheNextPrompt) {
  for (size_t count = 1; count <= format::resultRingSteps + 1; ++count) {
    EXPECT_EQ(generate(promptOf(60), {}, count),
              Outcome(continuationOf(promptOf(60), count), Finish::Cancelled));
    EXPECT_EQ(generate(promptOf(70), {.maxTokens = 3}).first, continuationOf(promptOf(70), 3));
  }
}

TEST_F(EngineTest, PassesTheSamplerItsSettings) {
  generate(promptOf(200), {.maxTokens = 1, .temperature = 0.5, .seed = 0x1'0000'0002});
  format::SequenceState state = device.steps.back().state;
  EXPECT_EQ(std::tuple(state.draws, state.temperature, state.seedHigh, state.seedLow),
            std::tuple(0, 0.5F, 1U, 2U));
  generate(promptOf(1), {.maxTokens = 1, .temperature = 1e-40});
  EXPECT_EQ(device.steps.back().state.temperature, 0);
}

TEST_F(EngineTest, NanLogitsAreAnError) {
  device.nanAfter = 6;
  EXPECT_EQ(generate(promptOf(4), {}), Outcome(continuationOf(promptOf(4), 2), Finish::NotANumber));
  for (size_t prefill : {0, 10})
    EXPECT_TRUE(failsWith(engine->score(promptOf(10), prefill, [](auto) { return ok(); }), "NaN"));
}

TEST_F(EngineTest, ScoresEachPositionWhereverPrefillEnds) {
  Ids ids = promptOf(toyContext);
  Ids expected;
  for (size_t length = 1; length <= ids.size(); ++length)
    expected.push_back(toyNext(std::span(ids).first(length)));
  for (size_t prefill : {0, 1, 64, 129, toyContext}) {
    device.steps.clear();
    Ids best;
    ASSERT_TRUE(engine->score(ids, prefill, [&](std::span<const float> logits) {
      best.push_back(std::ranges::max_element(logits) - logits.begin());
      return ok();
    }));
    EXPECT_EQ(best, expected) << prefill;
    EXPECT_EQ(std::ranges::count(device.steps, runtime::Phase::Decode, &FakeDevice::Step::phase),
              static_cast<int64_t>(toyContext - prefill));
  }
}

TEST_F(EngineTest, FillsBuffersAtStartAndLeavesScoresForLater) {
  generate(promptOf(1), {.maxTokens = 1});
  EXPECT_EQ(memory(format::BufferKind::Constant), std::vector<uint8_t>({0, 128, 255}));
  EXPECT_EQ(memory(format::BufferKind::Counters), std::vector<uint8_t>(16));
  EXPECT_EQ(device.allocations.size(), plan.buffers.size() - 1);
}

TEST_F(EngineTest, UploadsALargeWeightInOrder) {
  format::Buffer &weight = plan.buffers.front();
  weight.rows = 10'001;
  weight.bytes = runtime::tensorBytes(weight);
  size_t index = device.allocations.size();
  ASSERT_TRUE(load());
  ASSERT_TRUE(device.wait(*device.mark()));
  std::vector<uint8_t> expected(weight.bytes);
  ASSERT_TRUE(weights->read(weight, 0, expected));
  EXPECT_TRUE(device.allocations[index] == expected);
}

TEST_F(EngineTest, RefusesWhatDoesNotFit) {
  EXPECT_TRUE(failsWith(runtime::checkIds(manifest, promptOf(301)),
                        "301 tokens, but the context holds 300"));
  EXPECT_TRUE(failsWith(runtime::checkIds(manifest, Ids{toyVocabulary}), "0 to 999"));
  EXPECT_TRUE(failsWith(runtime::checkIds(manifest, Ids{}), "empty"));
  EXPECT_TRUE(failsWith(engine->submit({1}, {.biases = {{1000, 1}}}), "logit bias of id 1000"));
  EXPECT_TRUE(failsWith(load({.kvMemory = 1279}), "at least 1280"));
  manifest.cpu.emplace();
  device.capacity = format::fixedBytes(plan) + 1280;
  EXPECT_TRUE(load({.kvMemory = 1280}));
  EXPECT_TRUE(failsWith(load({.kvMemory = 1536}), "lower --kv-memory"));
  --device.capacity;
  EXPECT_TRUE(failsWith(load(), "too little device memory"));
}

TEST_F(EngineTest, TheBenchmarkTimesPrefillAndDecodeApart) {
  auto countSteps = [&] { return static_cast<double>(device.steps.size()); };
  manifest.batch = 2;
  runtime::SchedulerOptions apart{.reusesPrefixes = false, .prefillsFirst = true};
  start({.scheduling = apart});
  manifest.eosIds = {toyNext(promptOf(200))};
  std::vector<Ids> prompts(2, promptOf(200));
  auto run = runtime::benchmark(*engine, prompts, {.maxTokens = 10}, countSteps);
  EXPECT_EQ(std::tuple(run->firstTokenSeconds, run->prefillSeconds, run->decodeSeconds),
            std::tuple(3, 4, 9));
  start({.kvMemory = 1280, .scheduling = apart});
  EXPECT_TRUE(failsWith(runtime::benchmark(*engine, prompts, {.maxTokens = 10}, countSteps),
                        "--kv-memory"));
}

TEST_F(EngineTest, TheServingBenchmarkKeepsItsClientsBusyAndTimesEachToken) {
  auto countSteps = [&] { return static_cast<double>(device.steps.size()); };
  manifest.batch = toySlots;
  start(withoutReuse);
  auto run = runtime::benchmarkServing(
      *engine, 6, 2, [] { return promptOf(20); }, {.maxTokens = 10}, countSteps);
  EXPECT_EQ(std::tuple(run->steps, run->seconds, engine->stats().mostRunning),
            std::tuple(30U, 30, 2U));
  EXPECT_EQ(run->firstToken, std::vector<double>(6, 1));
  EXPECT_EQ(run->interToken, std::vector<double>(54, 1));
  EXPECT_EQ(run->lastToken, std::vector<double>(6, 10));
}

} // namespace
} // namespace diecast::test
