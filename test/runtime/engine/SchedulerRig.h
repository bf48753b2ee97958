// A scheduler with no device. Its steps are played on paper: each position of a page remembers the
// prefix that it was computed for, and every read is held to that.
#pragma once

#include "runtime/engine/Scheduler.h"

#include <gtest/gtest.h>
#include <set>

namespace diecast::test {

struct RigSettings {
  int64_t batch = 4;
  int64_t context = 600;
  /// The capacity and the sum order of each entry.
  std::vector<std::pair<uint32_t, uint32_t>> entries = {{1, 0}, {128, 0}};
  /// A pool for each.
  std::vector<int64_t> windows = {0};
  /// Beyond those of one whole sequence.
  int64_t sparePages = 10'000;
  /// How many steps are queued before the oldest one's results are taken.
  size_t lookAhead = 1;
  runtime::SchedulerOptions options = {};

  /// With drafts, entries of these capacities verify. A row costs a tenth of a step.
  uint32_t drafts = 0;
  std::vector<uint32_t> verifying = {8};
  /// If set, the plan has a drafter, which costs a tenth of the model. Otherwise lookup drafts.
  std::optional<uint32_t> drafterLag = {};
  /// The rig decides which drafts are right, whoever made them.
  uint64_t percentRight = 70;
};

class SchedulerRig {
public:
  using Handle = std::shared_ptr<const runtime::Sequence>;
  /// A token that makes the logits NaN, and the cache of all its sequence's tokens in the same
  /// step.
  static constexpr int32_t poison = 999;
  static constexpr int32_t eosId = 17;

  explicit SchedulerRig(RigSettings given);

  /// What the model on paper gives after `ids`.
  static int32_t nextAfter(std::span<const int32_t> ids);

  /// Plays one step, if there is one, and takes in the results that are due.
  std::optional<runtime::Step> advance();
  bool isIdle() const { return scheduler->waitingCount() + scheduler->runningCount() == 0; }
  /// Advances until the sequence has a token or has finished, and returns the steps that this took.
  int stepsToFirstToken(const Handle &sequence);
  void drain();
  /// Another sequence takes the pages that nobody uses, and overwrites them.
  void scribbleOnUnusedPages();
  void expectNoPageInUse();

  const RigSettings settings;
  std::unique_ptr<runtime::Scheduler> scheduler;

private:
  struct Slot {
    std::vector<int32_t> ids;
    /// By window.
    std::map<int64_t, std::map<int64_t, int32_t>> tables;
    /// Of the token that it drew last. During a step, `ids` go on with its drafts.
    int64_t position = 0;
  };

  void checkLimits(const runtime::Step &step) const;
  std::vector<format::StepResult> play(runtime::Step step);
  void takeHeldIds(runtime::Segment &segment);
  void playDrafter(const runtime::Step &step);
  void draw(const runtime::Segment &segment, bool isNumber,
            std::vector<format::StepResult> &results);
  void write(const runtime::Segment &segment, std::set<std::pair<int64_t, int32_t>> &written);
  /// False if the segment sees a NaN.
  bool read(const runtime::Segment &segment);
  uint64_t &cell(int64_t window, int32_t slot, int64_t position);

  format::Manifest manifest;
  format::Plan plan;
  std::vector<format::PoolSize> pools;
  std::vector<Slot> slots;
  /// By window, the hash of the prefix at each position of each page.
  std::map<int64_t, std::vector<uint64_t>> memory;
  /// The same for the drafter's caches.
  std::vector<uint64_t> draftMemory;
  std::deque<std::vector<format::StepResult>> due;
};

} // namespace diecast::test
