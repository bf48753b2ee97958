// Several sequences in one engine: slots, the pool of pages, and the reuse of prefixes.
#include "runtime/engine/Memory.h"
#include "test/runtime/engine/EngineFixture.h"

#include <cmath>
#include <random>
#include <utility>

namespace diecast::test {
namespace {

constexpr uint64_t toyPageBytes = format::pageSize * sizeof(int32_t);

Ids joined(Ids first, const Ids &second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class BatchingTest : public EngineFixture {
protected:
  BatchingTest() { manifest.batch = toySlots; }

  void useWindow(int32_t window) {
    device.window = window;
    plan = toyPlan(window);
  }

  size_t cachedTokensOf(const Ids &prompt) {
    Handle sequence = submit(prompt, {.maxTokens = 5});
    drain();
    EXPECT_EQ(outcomeOf(sequence).first, continuationOf(prompt, 5, device.window));
    return sequence->cachedTokens;
  }

  /// Requests that extend, cut and repeat one another, arriving and leaving at any time.
  size_t serveAtRandom(uint32_t seed) {
    std::mt19937 random(seed);
    constexpr int32_t eosId = 17;
    manifest.eosIds = {eosId};
    std::vector<Handle> all;
    for (int turn = 0; turn < 4000; ++turn) {
      if (engine->unfinishedCount() <= toySlots && random() % 4 == 0) {
        Ids prompt = all.empty()
                         ? Ids()
                         : all[all.size() - 1 - random() % std::min<size_t>(all.size(), 6)]->ids;
        prompt.resize(std::min<size_t>(prompt.size(), random() % 400) % 220);
        prompt = joined(prompt, promptOf(1 + random() % 70, static_cast<int32_t>(random() % 3)));
        all.push_back(submit(prompt, {.maxTokens = static_cast<int64_t>(random() % 90)}));
      }
      if (!all.empty() && random() % 40 == 0)
        engine->cancel(*all[all.size() - 1 - random() % std::min<size_t>(all.size(), 5)]);
      advance();
    }
    drain();
    size_t cached = 0;
    for (const Handle &sequence : all) {
      Ids prompt(sequence->ids.begin(), sequence->ids.begin() + sequence->promptTokens);
      EXPECT_EQ(outcomeOf(sequence).first,
                continuationOf(prompt, sequence->newIds().size(), device.window));
      EXPECT_EQ(sequence->finish == Finish::Eos && toyNext(sequence->ids, device.window) != eosId,
                false);
      cached += sequence->cachedTokens;
    }
    return cached;
  }
};

TEST_F(BatchingTest, APromptIsScoredWhileOthersRun) {
  start();
  Ids prompt = continuationOf(promptOf(3), 280);
  Handle other = submit(promptOf(5), {.maxTokens = 200});
  Handle scored = submit(prompt, {.maxTokens = 3, .logprobs = 1, .scoresPrompt = true});
  for (size_t rows = 0, tokens = 0; scored->promptLogprobs.size() + 1 < prompt.size(); advance()) {
    if (std::exchange(tokens, other->ids.size()) < other->ids.size())
      rows = scored->promptLogprobs.size();
    ASSERT_LE(scored->promptLogprobs.size() - rows, 64U);
  }
  drain();
  EXPECT_EQ(outcomeOf(other).first, continuationOf(promptOf(5), 200));
  EXPECT_EQ(outcomeOf(scored).first, continuationOf(prompt, 3));
  // The toy's logit is 1 for its next token, and 0 for the others.
  double logTotal = std::log(toyVocabulary - 1 + std::exp(1));
  for (size_t position = 1; position < prompt.size(); ++position) {
    const runtime::Logprobs &logprobs = scored->promptLogprobs[position - 1];
    int32_t best = toyNext(std::span(prompt).first(position));
    EXPECT_EQ(logprobs.top.at(0).first, best);
    EXPECT_NEAR(logprobs.drawn, (best == prompt[position]) - logTotal, 1e-5);
  }
}

TEST_F(BatchingTest, EverySequenceEqualsItsSoloRunWhateverThePoolAndTheWindow) {
  for (int32_t window : {0, 2, 64, 100})
    for (uint64_t sparePages : {0, 2, 30})
      for (bool reuses : {false, true}) {
        SCOPED_TRACE(testing::Message() << window << " " << sparePages << " " << reuses);
        engine.reset();
        ASSERT_TRUE(device.wait(*device.mark()));
        if (window != 0)
          useWindow(window);
        start({.kvMemory = format::bytesPerSequence(manifest, plan) + sparePages * toyPageBytes,
               .scheduling = {.reusesPrefixes = reuses}});
        EXPECT_EQ(serveAtRandom(window + sparePages) > 0, reuses);
      }
}

TEST_F(BatchingTest, AFullBatchTakesOneLaunchAStepAndAFreedSlotIsRefilledAtOnce) {
  start(withoutReuse);
  for (int64_t limit : {30, 10, 30, 30, 19})
    submit(promptOf(3), {.maxTokens = limit});
  drain();
  // The host hears of an end a step late.
  EXPECT_EQ(device.steps.size(), 30U);
  EXPECT_EQ(std::ranges::count(device.steps, toySlots, &FakeDevice::Step::outputs), 29);
  EXPECT_EQ(device.drains, 1);
}

TEST_F(BatchingTest, ALongPromptSharesItsStepsWithSequencesThatDecode) {
  start();
  Handle first = submit(promptOf(3), {.maxTokens = 50});
  while (first->newIds().size() < 5)
    advance();
  submit(promptOf(290, 100), {.maxTokens = 1});
  drain();
  EXPECT_EQ(device.steps.size(), 50U);
  EXPECT_EQ(std::ranges::count(device.steps, 128, &FakeDevice::Step::tokens), 2);
}

TEST_F(BatchingTest, AShortageOfPagesPreemptsTheNewestAndStallsNoOther) {
  start({.kvMemory = 5 * toyPageBytes});
  Handle first = submit(promptOf(10), {.maxTokens = 280});
  Handle second = submit(promptOf(10, 100), {.maxTokens = 200});
  while (!first->finish)
    advance();
  EXPECT_EQ(device.steps.size(), 280U);
  EXPECT_EQ(second->newIds().size(), 2U * format::pageSize - 9);
  drain();
  EXPECT_EQ(engine->stats().preemptions, 1U);
  EXPECT_EQ(outcomeOf(second).first, continuationOf(promptOf(10, 100), 200));
  EXPECT_EQ(device.steps.back().state.draws, 199);
}

TEST_F(BatchingTest, SequencesThatShareAPrefixNeedItsPagesOnce) {
  start({.kvMemory = 7 * toyPageBytes});
  for (int32_t last = 0; last < toySlots; ++last)
    submit(joined(promptOf(192), {last}), {.maxTokens = 20});
  drain();
  EXPECT_TRUE(std::ranges::count(device.steps, toySlots, &FakeDevice::Step::outputs) > 10);
}

TEST_F(BatchingTest, ASecondTurnPrefillsOnlyWhatIsNew) {
  start();
  Ids turn = joined(promptOf(100), generate(promptOf(100), {.maxTokens = 50}).first);
  // The last token that was drawn has not run.
  EXPECT_EQ(cachedTokensOf(joined(turn, promptOf(20))), 149U);
  // An earlier turn that is rewritten keeps only its whole pages before the change.
  turn[90] = 0;
  EXPECT_EQ(cachedTokensOf(turn), 64U);
  EXPECT_EQ(cachedTokensOf(turn), 149U);
}

TEST_F(BatchingTest, AWindowFreesOldPagesAndStillReusesTheLatest) {
  useWindow(40);
  ASSERT_EQ(format::bytesPerSequence(manifest, plan), 2 * toyPageBytes);
  start({.kvMemory = 2 * toyPageBytes});
  EXPECT_EQ(cachedTokensOf(promptOf(250)), 0U);
  EXPECT_EQ(cachedTokensOf(promptOf(280)), 250U);
  EXPECT_EQ(cachedTokensOf(promptOf(100)), 0U);
}

TEST_F(BatchingTest, NanLogitsEndOnlyTheirOwnSequence) {
  start();
  device.nanAfter = 6;
  Handle broken = submit(promptOf(4), {});
  Handle sound = submit(promptOf(10), {.maxTokens = 9});
  drain();
  EXPECT_EQ(broken->finish, Finish::NotANumber);
  EXPECT_EQ(outcomeOf(sound), Outcome(continuationOf(promptOf(10), 9), Finish::Length));
}

TEST_F(BatchingTest, TheDefaultPoolIsWhatFitsUpToTheBatch) {
  auto pages = [&] {
    return runtime::choosePools(manifest, plan, device, {}, toySlots)->front().pages;
  };
  manifest.cpu.emplace();
  EXPECT_EQ(pages(), 20);
  device.capacity = (format::fixedBytes(plan) + 12 * toyPageBytes + 100) * 16 / 15;
  EXPECT_EQ(pages(), 12);
  device.capacity = format::fixedBytes(plan) + 5 * toyPageBytes;
  EXPECT_EQ(pages(), 5);
}

TEST_F(BatchingTest, PoolsShareTheMemorySoThatEachHoldsAWholeSequence) {
  useWindow(40);
  plan.buffers.push_back(plan.buffers[static_cast<size_t>(format::BufferKind::Cache)]);
  plan.buffers.back().window = 0;
  auto pages = [&](uint64_t total) {
    auto pools = *runtime::choosePools(manifest, plan, device, total * toyPageBytes, toySlots);
    return std::pair(pools.front().pages, pools.back().pages);
  };
  // Those of the window, and those of the whole context.
  EXPECT_EQ(pages(7), std::pair(2L, 5L));
  EXPECT_EQ(pages(14), std::pair(4L, 10L));
  EXPECT_EQ(pages(21), std::pair(7L, 14L));
  EXPECT_EQ(pages(28), std::pair(8L, 20L));
  EXPECT_EQ(pages(70), std::pair(20L, 50L));
}

TEST(KvCacheTest, RemembersNoMorePrefixesThanItsPagesNeed) {
  format::PoolSize size{{}, 8};
  runtime::KvCache cache({&size, 1});
  for (int32_t first = 0; first < 1000; ++first) {
    runtime::KvCache::Lease lease(cache, {});
    std::vector<runtime::TableChange> changes;
    ASSERT_TRUE(lease.cover(100, 0, changes));
    lease.publish(promptOf(100, first), /*hasEnded=*/true);
  }
  // And the root of the scope.
  EXPECT_EQ(cache.prefixCount(), 8U + 1);
}

} // namespace
} // namespace diecast::test
