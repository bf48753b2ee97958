// The scheduler alone: its properties under random load, its throughput in steps, and its fairness.
#include "test/runtime/engine/SchedulerRig.h"

#include <numeric>
#include <random>

namespace diecast::test {
namespace {

using runtime::Drafting;
using runtime::Finish;
using RigHandle = SchedulerRig::Handle;

/// Prompts of different `kind`s differ from the first token on.
std::vector<int32_t> textOf(size_t length, int32_t kind) {
  std::vector<int32_t> ids(length);
  for (size_t index = 0; index < length; ++index)
    ids[index] = static_cast<int32_t>((index % 2 == 0 ? kind : kind / 900) + index) % 900;
  return ids;
}

runtime::Sampling exactly(int64_t count) { return {.maxTokens = count, .ignoreEos = true}; }

void expectRightAnswer(const runtime::Sequence &sequence) {
  std::span ids(sequence.ids);
  bool isPoisoned = std::ranges::count(ids, SchedulerRig::poison) != 0;
  ASSERT_TRUE(sequence.finish);
  EXPECT_TRUE(sequence.finish != Finish::NotANumber || isPoisoned) << "another's NaN failed it";
  for (size_t length = sequence.promptTokens; length < ids.size(); ++length)
    ASSERT_EQ(ids[length], SchedulerRig::nextAfter(ids.first(length)));
  if (sequence.finish == Finish::Eos)
    EXPECT_EQ(SchedulerRig::nextAfter(ids), SchedulerRig::eosId);
}

RigSettings randomSettings(std::mt19937 &random) {
  const std::vector<int64_t> windows[] = {{0}, {0}, {0, 70}, {2}, {64}, {0, 1, 200}};
  RigSettings settings{.batch = std::array{1, 2, 3, 8}[random() % 4],
                       .context = 400,
                       .entries = {{1, 0}, {8, 1}, {std::array{16, 40, 128}[random() % 3], 2}},
                       .windows = windows[random() % std::size(windows)],
                       .sparePages = std::array{0, 0, 1, 3, 40}[random() % 5],
                       .lookAhead = random() % 2};
  settings.options.reusesPrefixes = random() % 2 == 0;
  settings.options.isBatchInvariant = !settings.options.reusesPrefixes;
  return settings;
}

/// A request that extends, cuts or repeats a recent one, with one or several choices.
void submitAtRandom(SchedulerRig &rig, std::mt19937 &random, std::vector<RigHandle> &all) {
  std::vector<int32_t> prompt;
  if (!all.empty())
    prompt = all[all.size() - 1 - random() % std::min<size_t>(all.size(), 6)]->ids;
  prompt.resize(std::min<size_t>(prompt.size(), random() % 500) % 300);
  std::erase(prompt, SchedulerRig::poison);
  std::ranges::copy(textOf(1 + random() % 80, static_cast<int32_t>(random() % 3)),
                    std::back_inserter(prompt));
  if (random() % 15 == 0)
    prompt.back() = SchedulerRig::poison;
  runtime::Sampling sampling{.scoresPrompt = random() % 25 == 0};
  if (random() % 3 != 0)
    sampling.maxTokens = static_cast<int64_t>(random() % 90);
  runtime::Origin origin{random() % 4 == 0 ? "other" : "", all.size()};
  for (size_t choices = random() % 5 == 0 ? 5 : 1; choices > 0; --choices)
    all.push_back(rig.scheduler->submit(prompt, sampling, origin));
}

void loadAtRandom(SchedulerRig &rig, std::mt19937 &random, std::vector<RigHandle> &all) {
  for (int turn = 0; turn < 600 && !testing::Test::HasFailure(); ++turn) {
    if (rig.scheduler->waitingCount() < 4 && random() % 5 == 0)
      submitAtRandom(rig, random, all);
    if (!all.empty() && random() % 20 == 0)
      rig.scheduler->cancel(*all[all.size() - 1 - random() % std::min<size_t>(all.size(), 9)]);
    if (random() % 30 == 0)
      rig.scribbleOnUnusedPages();
    rig.advance();
  }
  rig.drain();
  rig.expectNoPageInUse();
}

TEST(SchedulerTest, UnderRandomLoadEveryRequestEndsRightAndNoPageLeaksOrIsReadOnceFreed) {
  uint64_t preemptions = 0;
  size_t cached = 0;
  for (uint32_t seed = 0; seed < 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    SchedulerRig rig(randomSettings(random));
    std::vector<RigHandle> all;
    loadAtRandom(rig, random, all);
    for (const RigHandle &sequence : all) {
      expectRightAnswer(*sequence);
      EXPECT_TRUE(rig.settings.options.reusesPrefixes || sequence->cachedTokens == 0);
      cached += sequence->cachedTokens;
    }
    preemptions += rig.scheduler->stats().preemptions;
  }
  EXPECT_GT(preemptions, 500U);
  EXPECT_GT(cached, 50'000U);
}

TEST(SchedulerTest, TheSameHoldsWithEachDrafter) {
  runtime::SchedulerStats totals;
  for (uint32_t seed = 0; seed < 90 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    RigSettings settings = randomSettings(random);
    settings.drafts = 1 + random() % 7;
    settings.verifying = {16};
    settings.percentRight = std::array{20, 80, 100}[random() % 3];
    settings.options.drafting = random() % 4 == 0 ? Drafting::Adaptive : Drafting::Always;
    if (seed % 3 != 0)
      settings.drafterLag = seed % 3 - 1;
    if (settings.drafterLag && settings.windows.front() != 0)
      settings.windows.push_back(0);
    SchedulerRig rig(settings);
    std::vector<RigHandle> all;
    loadAtRandom(rig, random, all);
    for (const RigHandle &sequence : all)
      expectRightAnswer(*sequence);
    totals.preemptions += rig.scheduler->stats().preemptions;
    totals.draftedTokens += rig.scheduler->stats().draftedTokens;
    totals.acceptedTokens += rig.scheduler->stats().acceptedTokens;
  }
  EXPECT_GT(totals.preemptions, 300U);
  EXPECT_GT(totals.acceptedTokens, 20'000U);
  EXPECT_GT(totals.draftedTokens - totals.acceptedTokens, 20'000U);
}

/// What the steps of some sequences cost, the drafter's among them.
double costOfDecoding(int32_t sequences, uint64_t percentRight, Drafting drafting) {
  SchedulerRig rig({.batch = 32,
                    .entries = {{1, 0}, {4, 0}, {32, 0}},
                    .options = {.prefillsFirst = true, .drafting = drafting},
                    .drafts = 7,
                    .verifying = {2, 4, 8, 16},
                    .drafterLag = 0,
                    .percentRight = percentRight});
  for (int32_t kind = 0; kind < sequences; ++kind)
    rig.scheduler->submit(textOf(20, kind), exactly(500));
  uint64_t cost = 0;
  while (!rig.isIdle())
    if (std::optional<runtime::Step> step = rig.advance()) {
      cost += step->entry->cost;
      for (const runtime::Step &each : step->drafting)
        cost += each.entry->cost;
    }
  return static_cast<double>(cost);
}

TEST(SchedulerTest, TheNumberOfDraftsFollowsAcceptanceAndLoad) {
  auto gain = [](int32_t sequences, uint64_t percentRight, Drafting drafting = Drafting::Adaptive) {
    return costOfDecoding(sequences, percentRight, Drafting::Never) /
           costOfDecoding(sequences, percentRight, drafting);
  };
  EXPECT_GT(gain(1, 100), 2.7);
  EXPECT_GT(gain(1, 60), 1.2);
  EXPECT_LT(gain(1, 0, Drafting::Always), 0.5);
  EXPECT_GT(gain(1, 0), 0.97);
  EXPECT_GT(gain(4, 0), 0.97);
  EXPECT_EQ(gain(32, 100), 1);
}

TEST(SchedulerTest, DraftsKeepGeneratedTokensToOneEntryAndToOneRowOfBiases) {
  for (Drafting drafting : {Drafting::Never, Drafting::Always}) {
    SchedulerRig rig({.entries = {{1, 0}, {4, 1}, {64, 2}, {128, 2}},
                      .options = {.drafting = drafting},
                      .drafts = 7,
                      .drafterLag = 0});
    runtime::Sampling sampling = exactly(100);
    sampling.suppressions = {{{}, 30}};
    for (int32_t kind = 0; kind < 3; ++kind)
      rig.scheduler->submit(textOf(5 + 50 * kind, kind), sampling);
    while (!rig.isIdle())
      if (std::optional<runtime::Step> step = rig.advance())
        for (const runtime::Segment &segment : step->segments) {
          ASSERT_TRUE(step->hasFixedSplits);
          ASSERT_EQ(step->entry->verifies(), segment.position >= segment.promptTokens);
          int64_t draw = segment.position + 1 - segment.promptTokens;
          ASSERT_EQ(draw < 30, draw + segment.slack + segment.drafts < 30);
        }
    EXPECT_EQ(rig.scheduler->stats().acceptedTokens > 100, drafting == Drafting::Always);
  }
}

TEST(SchedulerTest, BatchInvarianceKeepsPromptsAndGeneratedTokensToOneSumOrderEach) {
  SchedulerRig rig({.entries = {{1, 0}, {4, 1}, {8, 1}, {32, 2}, {64, 3}, {128, 3}},
                    .sparePages = 0,
                    .options = {.reusesPrefixes = false, .isBatchInvariant = true}});
  for (int32_t kind = 0; kind < 12; ++kind)
    rig.scheduler->submit(textOf(1 + 23 * kind, kind), exactly(300));
  while (!rig.isIdle())
    if (std::optional<runtime::Step> step = rig.advance())
      for (const runtime::Segment &segment : step->segments) {
        ASSERT_TRUE(step->hasFixedSplits);
        for (int64_t position : {segment.position, segment.position + segment.count() - 1})
          ASSERT_EQ(step->entry->sumOrder, position < segment.promptTokens ? 3U : 1U);
      }
  EXPECT_GT(rig.scheduler->stats().preemptions, 0U);
}

TEST(SchedulerTest, ThreeThousandRequestsOf128And128TakeAtMost1650Steps) {
  // The budgets of x86 and of the H100.
  for (auto [budget, lookAhead] : {std::pair(767, 0), {2048, 1}}) {
    SchedulerRig rig({.batch = 256,
                      .context = 256,
                      .entries = {{budget, 0}},
                      .lookAhead = static_cast<size_t>(lookAhead)});
    for (int32_t kind = 0; kind < 3000; ++kind)
      rig.scheduler->submit(textOf(128, kind), exactly(128));
    rig.drain();
    EXPECT_LE(rig.scheduler->stats().steps, 1650U) << budget;
  }
}

TEST(SchedulerTest, ChatsWithNoLimitAllRunInAPoolOfFourContexts) {
  SchedulerRig rig(
      {.batch = 64, .context = 32768, .entries = {{2048, 0}}, .sparePages = int64_t{3} * 512});
  for (int32_t kind = 0; kind < 64; ++kind)
    rig.scheduler->submit(textOf(100, kind), {});
  rig.advance();
  EXPECT_EQ(rig.scheduler->runningCount(), 64U);
}

TEST(SchedulerTest, APoolOfAContextForEachSlotHoldsTheWholeBatch) {
  SchedulerRig rig({.batch = 16, .context = 1024, .sparePages = int64_t{15} * 16});
  for (int32_t kind = 0; kind < 16; ++kind)
    rig.scheduler->submit(textOf(1000, kind), {});
  rig.advance();
  EXPECT_EQ(rig.scheduler->runningCount(), 16U);
}

TEST(SchedulerTest, ChoicesAreNotPreemptedForAPromptThatWouldStillNotFit) {
  SchedulerRig rig({.batch = 8, .context = 2000, .sparePages = 0});
  for (int choice = 0; choice < 4; ++choice)
    rig.scheduler->submit(textOf(30, 1), exactly(20), {.request = 7});
  rig.advance();
  rig.scheduler->submit(textOf(1990, 2), {});
  rig.drain();
  EXPECT_EQ(rig.scheduler->stats().preemptions, 0U);
}

TEST(SchedulerTest, AShortRequestDoesNotWaitForALongPrompt) {
  SchedulerRig rig({.context = 10'000, .lookAhead = 0});
  for (int32_t kind : {1, 2})
    rig.scheduler->submit(textOf(9000, kind), exactly(1));
  rig.advance();
  EXPECT_EQ(rig.stepsToFirstToken(rig.scheduler->submit(textOf(20, 3), {})), 1);
}

TEST(SchedulerTest, AShortRequestDoesNotWaitForALongPromptThatItStartsLike) {
  SchedulerRig rig({.context = 10'000, .lookAhead = 0});
  rig.scheduler->submit(textOf(9000, 1), exactly(1));
  RigHandle brief = rig.scheduler->submit(textOf(140, 1), {});
  EXPECT_EQ(rig.stepsToFirstToken(brief), 2);
  EXPECT_EQ(brief->cachedTokens, 128U);
}

TEST(SchedulerTest, AShortRequestDoesNotWaitForAnothersChoices) {
  for (int choices : {4, 50}) {
    SchedulerRig rig({.lookAhead = 0});
    std::vector<RigHandle> many;
    many.reserve(choices);
    for (int choice = 0; choice < choices; ++choice)
      many.push_back(rig.scheduler->submit(textOf(30, 1), exactly(100), {.request = 7}));
    rig.stepsToFirstToken(many[3]);
    EXPECT_EQ(rig.stepsToFirstToken(rig.scheduler->submit(textOf(20, 3), exactly(5))), 1);
    rig.drain();
    for (const RigHandle &choice : many)
      expectRightAnswer(*choice);
  }
}

TEST(SchedulerTest, AShortRequestPassesALongPromptThatWaitsForPages) {
  SchedulerRig rig({.context = 2000, .sparePages = 0, .lookAhead = 0});
  for (int32_t kind : {1, 2})
    rig.scheduler->submit(textOf(1500, kind), exactly(100));
  EXPECT_EQ(rig.stepsToFirstToken(rig.scheduler->submit(textOf(20, 3), exactly(5))), 1);
}

TEST(SchedulerTest, ALongPromptIsNotStarvedOfTokensOrPagesByEndlessShortOnes) {
  for (int64_t sparePages : {0, 1000}) {
    SchedulerRig rig({.context = 2048, .sparePages = sparePages, .lookAhead = 0});
    RigHandle lengthy;
    int steps = 0;
    for (int32_t kind = 1; (!lengthy || !lengthy->finish) && steps < 1000; ++steps) {
      for (; rig.scheduler->waitingCount() < 8; ++kind)
        rig.scheduler->submit(textOf(60, kind), exactly(1 + kind % 3));
      if (!lengthy)
        lengthy = rig.scheduler->submit(textOf(2040, 0), exactly(1));
      rig.advance();
    }
    // Half of each step would take it 32.
    EXPECT_LE(steps, 48) << sparePages;
  }
}

TEST(SchedulerTest, ChoicesComputeTheirPromptOnce) {
  SchedulerRig rig({});
  std::vector<RigHandle> choices(4);
  for (RigHandle &choice : choices)
    choice = rig.scheduler->submit(textOf(520, 1), exactly(3), {.request = 1});
  int64_t tokens = 0;
  while (!rig.isIdle())
    for (runtime::Step step = rig.advance().value_or(runtime::Step{});
         const runtime::Segment &segment : step.segments)
      tokens += segment.count();
  EXPECT_EQ(tokens, 512 + 4 * (8 + 2));
}

TEST(SchedulerTest, APrefixIsReusedOnlyInItsScope) {
  SchedulerRig rig({});
  auto cachedIn = [&](const char *scope) {
    RigHandle sequence = rig.scheduler->submit(textOf(129, 1), exactly(1), {scope});
    rig.drain();
    return sequence->cachedTokens;
  };
  EXPECT_EQ(cachedIn("a"), 0U);
  EXPECT_EQ(cachedIn("ab"), 0U);
  EXPECT_EQ(cachedIn(""), 0U);
  EXPECT_EQ(cachedIn("a"), 128U);
}

TEST(SchedulerTest, WindowLayersFreeTheirPagesWhileOthersKeepThem) {
  SchedulerRig rig({.context = 4000, .windows = {0, 100}});
  rig.stepsToFirstToken(rig.scheduler->submit(textOf(3000, 1), exactly(20)));
  runtime::KvCache &cache = rig.scheduler->kvCache();
  EXPECT_EQ(cache.pageCount(0) - cache.unusedPages(0), 47);
  EXPECT_EQ(cache.pageCount(1) - cache.unusedPages(1), 3);
}

TEST(SchedulerTest, APreemptedSequenceResumesFromItsOwnPagesEvenWithoutPrefixReuse) {
  SchedulerRig rig({.batch = 2, .lookAhead = 0, .options = {.reusesPrefixes = false}});
  for (int32_t kind : {1, 2})
    rig.scheduler->submit(textOf(60, kind), exactly(200), {.request = 1});
  for (int step = 0; step < 100; ++step)
    rig.advance();
  rig.stepsToFirstToken(rig.scheduler->submit(textOf(5, 3), exactly(1)));
  EXPECT_EQ(rig.scheduler->stats().preemptions, 1U);
  runtime::Step step = rig.advance().value_or(runtime::Step{});
  EXPECT_EQ(step.segments.at(1).position, 159);
}

TEST(SchedulerTest, TheLowestPriorityStartsFirstAndEqualsInTheirOrder) {
  SchedulerRig rig({.batch = 1});
  std::vector<RigHandle> all;
  for (int64_t priority : {3, 0, -2, 0})
    all.push_back(rig.scheduler->submit(textOf(5, 1), exactly(4), {.priority = priority}));
  for (size_t next : {2, 1, 3, 0}) {
    EXPECT_TRUE(all[next]->newIds().empty());
    rig.stepsToFirstToken(all[next]);
  }
}

TEST(SchedulerTest, AStopIdEndsASequenceThatIgnoresEos) {
  SchedulerRig rig({});
  runtime::Sampling sampling = exactly(4);
  sampling.stopIds = {SchedulerRig::nextAfter(textOf(5, 1))};
  RigHandle sequence = rig.scheduler->submit(textOf(5, 1), sampling);
  rig.drain();
  EXPECT_EQ(sequence->finish, Finish::Eos);
  EXPECT_EQ(sequence->stopId, sampling.stopIds[0]);
  EXPECT_TRUE(sequence->newIds().empty());
}

TEST(SchedulerTest, OneRequestsNanFailsNoneThatShareItsPrefix) {
  SchedulerRig rig({});
  std::vector<int32_t> bad = textOf(70, 1);
  bad.push_back(SchedulerRig::poison);
  RigHandle failing = rig.scheduler->submit(bad, exactly(3));
  RigHandle beside = rig.scheduler->submit(textOf(71, 1), exactly(3));
  rig.drain();
  RigHandle after = rig.scheduler->submit(textOf(72, 1), exactly(3));
  rig.drain();
  EXPECT_EQ(failing->finish, Finish::NotANumber);
  for (const RigHandle &sound : {beside, after}) {
    EXPECT_EQ(sound->finish, Finish::Length);
    expectRightAnswer(*sound);
  }
}

} // namespace
} // namespace diecast::test
