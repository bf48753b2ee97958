// A scheduler with no device.
#include "test/runtime/engine/SchedulerRig.h"

namespace diecast::test {

using format::pageSize;

constexpr uint64_t notANumber = 1;

static std::vector<uint64_t> prefixHashes(std::span<const int32_t> ids) {
  std::vector<uint64_t> hashes;
  hashes.reserve(ids.size());
  for (int32_t id : ids)
    hashes.push_back(((hashes.empty() ? 7 : hashes.back()) + id + 1) * 0x9E3779B97F4A7C15);
  return hashes;
}

int32_t SchedulerRig::nextAfter(std::span<const int32_t> ids) {
  return static_cast<int32_t>((prefixHashes(ids).back() >> 32) % poison);
}

SchedulerRig::SchedulerRig(RigSettings given) : settings(std::move(given)), slots(settings.batch) {
  manifest.vocabularySize = manifest.drawnAmong = poison + 1;
  manifest.context = settings.context;
  manifest.batch = settings.batch;
  manifest.eosIds = {eosId};
  for (bool scores : {false, true})
    for (auto [tokens, sumOrder] : settings.entries)
      plan.entries.push_back(
          {tokens, std::min<uint32_t>(tokens, settings.batch), scores, sumOrder, {}});
  auto addDrafting = [&](uint32_t tokens, bool proposes) {
    plan.entries.push_back({tokens,
                            std::min<uint32_t>(tokens, settings.batch),
                            false,
                            0,
                            {},
                            settings.drafts,
                            proposes,
                            proposes ? *settings.drafterLag : 0});
  };
  for (uint32_t tokens : settings.verifying)
    if (settings.drafts > 0)
      addDrafting(tokens, /*proposes=*/false);
  for (uint32_t tokens : {1, 8, 40})
    if (settings.drafterLag)
      addDrafting(tokens, /*proposes=*/true);
  for (format::Entry &entry : plan.entries)
    entry.cost = uint64_t{9 + entry.tokens} * (entry.proposes ? 1 : 10);
  for (int64_t window : settings.windows) {
    format::Retention retention{window, settings.entries.back().first, /*alignment=*/2};
    pools.push_back({retention, retention.mostPages(settings.context) + settings.sparePages});
    memory[window].resize(pools.back().pages * pageSize);
  }
  draftMemory = memory[0];
  scheduler = std::make_unique<runtime::Scheduler>(manifest, plan, pools, settings.options);
}

std::optional<runtime::Step> SchedulerRig::advance() {
  while (scheduler->wantedScores())
    scheduler->takeScores(std::vector<float>(manifest.vocabularySize));
  std::optional<runtime::Step> step = scheduler->next();
  if (step)
    due.push_back(play(*step));
  if (due.size() > (step ? settings.lookAhead : 0)) {
    EXPECT_TRUE(scheduler->take(due.front()));
    due.pop_front();
  }
  scheduler->takeChanged();
  return step;
}

int SchedulerRig::stepsToFirstToken(const Handle &sequence) {
  int steps = 0;
  for (; sequence->newIds().empty() && !sequence->finish && steps < 100'000; ++steps)
    advance();
  return steps;
}

void SchedulerRig::drain() {
  for (int steps = 0; !isIdle() && !testing::Test::HasFailure(); ++steps) {
    ASSERT_LT(steps, 1'000'000) << "a request never ends";
    advance();
  }
}

void SchedulerRig::checkLimits(const runtime::Step &step) const {
  int64_t tokens = 0;
  int64_t generated = 0;
  std::set<int32_t> seen;
  for (const runtime::Segment &segment : step.segments) {
    int64_t end = segment.position + segment.count();
    tokens += segment.count();
    generated += std::clamp<int64_t>(end - segment.promptTokens, 0, segment.count());
    EXPECT_TRUE(seen.insert(segment.slot).second);
    EXPECT_LE(end + segment.slack, settings.context);
    EXPECT_LE(segment.drafts, step.entry->drafts);
    EXPECT_FALSE(segment.draws && step.entry->scores);
  }
  EXPECT_LE(tokens, step.entry->tokens);
  EXPECT_LE(step.segments.size(), step.entry->sequences);
  EXPECT_TRUE(!step.hasFixedSplits || generated <= step.entry->sequences || step.entry->verifies());
}

/// Gives the segment its true position and its ids. Its drafts are right up to a random one.
void SchedulerRig::takeHeldIds(runtime::Segment &segment) {
  Slot &slot = slots[segment.slot];
  EXPECT_GE(slot.position, segment.position);
  EXPECT_LE(slot.position, segment.position + segment.slack);
  EXPECT_TRUE(settings.drafterLag || segment.drafts == 0 ||
              std::ssize(segment.guesses) == segment.slack + segment.drafts);
  for (int64_t index = 0; index < segment.drafts; ++index) {
    bool isRight = (prefixHashes(slot.ids).back() >> 16) % 100 < settings.percentRight;
    slot.ids.push_back((nextAfter(slot.ids) + (isRight ? 0 : 1)) % poison);
  }
  segment.position = slot.position;
  segment.ids.assign(slot.ids.begin() + slot.position, slot.ids.end());
}

/// A head's position is sound only if the model has run there.
void SchedulerRig::playDrafter(const runtime::Step &step) {
  checkLimits(step);
  int64_t lag = step.entry->lag;
  std::map<int32_t, std::set<int32_t>> users;
  std::set<int32_t> written;
  for (const runtime::Segment &segment : step.segments) {
    Slot &slot = slots[segment.slot];
    auto cellAt = [&](int64_t position) -> uint64_t & {
      int32_t page = slot.tables.at(0).at(position / pageSize);
      users[page].insert(segment.slot);
      return draftMemory.at(int64_t{page} * pageSize + position % pageSize);
    };
    std::vector<uint64_t> hashes = prefixHashes(slot.ids);
    int64_t drawnFrom = slot.position + segment.depth - lag;
    int64_t first = segment.ids.empty() ? drawnFrom : segment.position;
    for (int64_t index = 0, position = first; index < segment.count(); ++index, ++position) {
      if (!segment.ids.empty() && segment.ids[index] >= 0)
        EXPECT_EQ(segment.ids[index], slot.ids.at(position + lag));
      bool isSound = position <= (lag == 0 ? drawnFrom : slot.position - 1);
      cellAt(position) = isSound ? hashes.at(position) : 0;
      written.insert(slot.tables.at(0).at(position / pageSize));
    }
    if (!segment.draws)
      continue;
    EXPECT_TRUE(first <= drawnFrom && drawnFrom < first + segment.count());
    int64_t wrong = 0;
    for (int64_t position = 0; position <= std::min(drawnFrom, slot.position - lag); ++position)
      wrong += cellAt(position) != hashes[position];
    EXPECT_EQ(wrong, 0) << "the drafter has missed a position";
  }
  for (int32_t page : written)
    EXPECT_EQ(users[page].size(), 1U) << "another sequence reads a page that the drafter writes";
}

void SchedulerRig::draw(const runtime::Segment &segment, bool isNumber,
                        std::vector<format::StepResult> &results) {
  Slot &slot = slots[segment.slot];
  EXPECT_EQ(segment.position + segment.count(), std::ssize(slot.ids));
  std::vector<int32_t> drafted = slot.ids;
  slot.ids.resize(slot.ids.size() - segment.drafts);
  for (int64_t depth = 0; depth <= segment.drafts; ++depth) {
    bool isKept = depth == 0 ||
                  std::ranges::equal(
                      slot.ids, std::span(drafted).first(drafted.size() - segment.drafts + depth));
    if (isKept)
      slot.ids.push_back(isNumber ? nextAfter(slot.ids) : poison + 1);
    results.emplace_back().token = !isKept    ? format::rejectedToken
                                   : isNumber ? slot.ids.back()
                                              : -1;
  }
  slot.position = std::ssize(slot.ids) - 1;
}

std::vector<format::StepResult> SchedulerRig::play(runtime::Step step) {
  checkLimits(step);
  for (const runtime::SlotStart &start : step.starts)
    slots.at(start.slot) = {start.ids, {}};
  for (const runtime::TableChange &change : step.tableChanges)
    for (int64_t index = change.first; int32_t page : change.pages)
      slots.at(change.slot).tables[change.window][index++] = page;
  for (runtime::Segment &segment : step.segments)
    if (segment.ids.empty())
      takeHeldIds(segment);
  for (const runtime::Step &each : step.drafting)
    playDrafter(each);
  std::set<std::pair<int64_t, int32_t>> written;
  for (const runtime::Segment &segment : step.segments)
    write(segment, written);

  std::vector<format::StepResult> results;
  for (const runtime::Segment &segment : step.segments) {
    Slot &slot = slots[segment.slot];
    // A kernel fetches old pages before the step's own writes are done.
    for (auto &[window, table] : slot.tables)
      for (auto [index, page] : table)
        if (index >= format::Retention{window, 1, 2}.firstPage(segment.position) &&
            index < segment.position / pageSize)
          EXPECT_FALSE(written.contains({window, page})) << "another sequence writes this page";
    bool isNumber = read(segment);
    if (segment.draws)
      draw(segment, isNumber, results);
  }
  return results;
}

uint64_t &SchedulerRig::cell(int64_t window, int32_t slot, int64_t position) {
  int32_t page = slots[slot].tables.at(window).at(position / pageSize);
  return memory[window].at(int64_t{page} * pageSize + position % pageSize);
}

void SchedulerRig::write(const runtime::Segment &segment,
                         std::set<std::pair<int64_t, int32_t>> &written) {
  Slot &slot = slots.at(segment.slot);
  int64_t end = segment.position + segment.count();
  std::span own = std::span(slot.ids).subspan(segment.position, segment.count());
  EXPECT_TRUE(std::ranges::equal(own, segment.ids));
  bool isSpoiled = std::ranges::count(own, poison) != 0;
  std::vector<uint64_t> hashes = prefixHashes(slot.ids);
  for (int64_t window : settings.windows) {
    for (int64_t index = segment.position / pageSize; index < format::pagesFor(end); ++index)
      EXPECT_TRUE(written.insert({window, slot.tables.at(window).at(index)}).second);
    for (int64_t position = segment.position; position < end; ++position)
      cell(window, segment.slot, position) = isSpoiled ? notANumber : hashes[position];
  }
}

bool SchedulerRig::read(const runtime::Segment &segment) {
  std::vector<uint64_t> hashes = prefixHashes(slots[segment.slot].ids);
  bool isNumber = true;
  int64_t wrong = 0;
  for (const format::PoolSize &pool : pools)
    for (int64_t position = pool.retention.firstPage(segment.position) * pageSize;
         position < segment.position + segment.count(); ++position) {
      uint64_t found = cell(pool.retention.window, segment.slot, position);
      isNumber &= found != notANumber;
      wrong += found != notANumber && found != hashes[position];
    }
  EXPECT_EQ(wrong, 0) << "a page does not hold this sequence's keys";
  return isNumber;
}

void SchedulerRig::scribbleOnUnusedPages() {
  runtime::KvCache &cache = scheduler->kvCache();
  int64_t pages = INT64_MAX;
  for (size_t pool = 0; pool < cache.poolCount(); ++pool)
    pages = std::min(pages, cache.unusedPages(pool));
  std::vector<runtime::TableChange> changes;
  ASSERT_TRUE(runtime::KvCache::Lease(cache, {}).cover(pages * pageSize, 0, changes));
  for (const runtime::TableChange &change : changes)
    for (int64_t page : change.pages) {
      std::fill_n(&memory[change.window][page * pageSize], pageSize, 0);
      if (change.window == 0)
        std::fill_n(&draftMemory[page * pageSize], pageSize, 0);
    }
}

void SchedulerRig::expectNoPageInUse() {
  for (size_t pool = 0; pool < pools.size(); ++pool)
    EXPECT_EQ(scheduler->kvCache().unusedPages(pool), pools[pool].pages);
}

} // namespace diecast::test
