// The generation loop on a fake device, against a plain loop with no cache and no look-ahead.
#include "runtime/engine/Engine.h"
#include "runtime/engine/Benchmark.h"
#include "test/artifact/FakeDevice.h"

#include <algorithm>
#include <gtest/gtest.h>
#include <numeric>

namespace diecast::test {
namespace {

using runtime::Engine;
using runtime::Finish;
using Ids = std::vector<int32_t>;

Ids promptOf(size_t length) {
  Ids ids(length);
  std::iota(ids.begin(), ids.end(), 7);
  return ids;
}

Ids continuationOf(Ids history, size_t count) {
  for (size_t step = 0; step < count; ++step)
    history.push_back(toyNext(history));
  return {history.end() - count, history.end()};
}

template <typename T>
bool failsWith(const Result<T> &result, std::string_view words) {
  return !result && result.error().message.find(words) != std::string::npos;
}

class EngineTest : public testing::Test {
protected:
  Result<Engine> load(std::optional<uint64_t> kvMemory = std::nullopt) {
    return Engine::load(manifest, plan, device, *weights, kvMemory);
  }

  using Outcome = std::pair<Ids, Finish>;
  Outcome generate(const Ids &prompt, runtime::Sampling sampling, size_t cancelAfter = SIZE_MAX) {
    Ids ids;
    auto finish = engine->generate(prompt, sampling, [&](int32_t token) {
      ids.push_back(token);
      return ids.size() < cancelAfter;
    });
    return {ids, *finish};
  }

  std::vector<uint8_t> &memory(format::BufferKind kind) {
    return device.allocations[static_cast<size_t>(kind)];
  }

  format::Manifest manifest = toyManifest();
  format::Plan plan = toyPlan();
  std::unique_ptr<runtime::WeightSource> weights = runtime::makeRandomWeights(1);
  FakeDevice device;
  Result<Engine> engine = load();
};

TEST_F(EngineTest, MatchesAPlainLoopAtEveryPromptLength) {
  for (size_t length = 1; length <= toyContext - 20; ++length)
    ASSERT_EQ(generate(promptOf(length), {.maxTokens = 20}),
              Outcome(continuationOf(promptOf(length), 20), Finish::Length))
        << length;
  EXPECT_EQ(device.programsPrepared, 4);
}

TEST_F(EngineTest, PrefillsWithTheLargestBucketThenTheSmallestThatFits) {
  auto buckets = [&](size_t length) {
    device.steps.clear();
    generate(promptOf(length), {.maxTokens = 1});
    std::vector<uint32_t> used;
    used.reserve(device.steps.size());
    for (const FakeDevice::Step &step : device.steps)
      used.push_back(step.bucket);
    return used;
  };
  EXPECT_EQ(buckets(1), std::vector<uint32_t>({16}));
  EXPECT_EQ(buckets(16), std::vector<uint32_t>({16}));
  EXPECT_EQ(buckets(17), std::vector<uint32_t>({64}));
  EXPECT_EQ(buckets(129), std::vector<uint32_t>({128, 16}));
  EXPECT_EQ(buckets(290), std::vector<uint32_t>({128, 128, 64}));
}

TEST_F(EngineTest, DecodesWithOneLaunchATokenAndNoCopyOrDrain) {
  int uploadsBefore = device.uploads;
  generate(promptOf(5), {.maxTokens = 200});
  EXPECT_EQ(device.steps.size(), 200U);
  // The page table, the ids and the state; and the wait for the last token.
  EXPECT_EQ(device.uploads - uploadsBefore, 3);
  EXPECT_EQ(device.drains, 1);
}

TEST_F(EngineTest, StopsAtEosInAnyPlaceAndThenServesAnotherPrompt) {
  Ids prompt = promptOf(toyContext - 9);
  Ids expected = continuationOf(prompt, 9);
  for (size_t place = 0; place < expected.size(); ++place) {
    device.eosId = expected[place];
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
  for (size_t count = 1; count <= format::resultRingSize + 1; ++count) {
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
  int tokens = 0;
  EXPECT_TRUE(
      failsWith(engine->generate(promptOf(4), {}, [&](int32_t) { return ++tokens > 0; }), "NaN"));
  EXPECT_EQ(tokens, 2);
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
    EXPECT_EQ(std::ranges::count(device.steps, format::EntryKind::Decode, &FakeDevice::Step::kind),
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
  EXPECT_TRUE(failsWith(load(1279), "at least 1280"));
  device.capacity = runtime::fixedBytes(plan) + 1280;
  EXPECT_TRUE(load(1280));
  EXPECT_TRUE(failsWith(load(1536), "lower --kv-memory"));
  --device.capacity;
  EXPECT_TRUE(failsWith(load(), "too little device memory"));
}

TEST_F(EngineTest, TheBenchmarkTimesPrefillAndDecodeApart) {
  // Each step takes one second, and building a program takes long.
  auto clock = [&] {
    return static_cast<double>(device.steps.size()) + 100.0 * device.programsPrepared;
  };
  device.eosId = toyNext(promptOf(200));
  auto run = runtime::benchmark(*engine, promptOf(200), {.maxTokens = 10}, 1, clock);
  EXPECT_EQ(run->firstTokenSeconds, 2);
  EXPECT_EQ(run->decodeSeconds, 9);
}

} // namespace
} // namespace diecast::test
