// Continuous batching with chunked prefill and preemption. The scheduler has no device: it packs
// steps, and is later given their results.
#pragma once

#include "runtime/engine/Speculator.h"
#include "runtime/engine/WaitQueue.h"
#include "runtime/format/Manifest.h"
#include "runtime/support/Result.h"

#include <deque>

namespace diecast::runtime {

struct SchedulerOptions {
  bool reusesPrefixes = true;
  /// Whether a sequence's bits must not depend on what else runs.
  bool isBatchInvariant = false;
  /// Whether nothing decodes while a running sequence has a prompt left, as a benchmark wants.
  bool prefillsFirst = false;
  Drafting drafting = Drafting::Adaptive;
};

struct SchedulerStats {
  uint64_t steps = 0;
  size_t mostRunning = 0;
  uint64_t preemptions = 0;
  uint64_t draftedTokens = 0;
  uint64_t acceptedTokens = 0;
};

class Scheduler {
public:
  /// The manifest and the plan must outlive it. Each pool must hold one sequence of the context.
  Scheduler(const format::Manifest &manifest, const format::Plan &plan,
            std::span<const format::PoolSize> pools, SchedulerOptions options);

  /// The request must have passed `checkRequest`.
  std::shared_ptr<const Sequence> submit(std::vector<int32_t> prompt, Sampling sampling,
                                         Origin origin = {});
  /// Does nothing to a sequence that has finished.
  void cancel(const Sequence &sequence);

  /// The next step, which need not wait for the results of those before it. There is none while all
  /// that could run waits for a result.
  std::optional<Step> next();
  /// Takes in the oldest step whose results are due: one for each of its segments that draws, and
  /// one for each draft. It fails if they cannot be the sampler's.
  Status take(std::span<const format::StepResult> results);

  /// For the last step, once the results of all before it are in. `proposed` has a place for each
  /// output, where the drafts that the device has made stand from their segment's first output on.
  /// A mask has `words` words. A sequence whose grammar fails is finished.
  std::vector<Masks> masksOf(const Step &step, std::span<const int32_t> proposed, size_t words);

  /// The row of the last scoring step that `takeScores` wants next. No other step scores until all
  /// have been taken.
  std::optional<int64_t> wantedScores() const;
  void takeScores(std::span<const float> logits);

  /// The sequences that have gained a token or finished since the last call, other than in `submit`
  /// or `cancel`.
  std::vector<std::shared_ptr<const Sequence>> takeChanged() { return std::exchange(changed, {}); }

  size_t waitingCount() const { return waiting.size(); }
  size_t runningCount() const { return running.size(); }
  const SchedulerStats &stats() const { return totals; }
  const std::vector<StepKind> &stepKinds() const { return kinds; }
  KvCache &kvCache() { return cache; }
  const KvCache &kvCache() const { return cache; }

private:
  /// How many tokens each running job gets in a step.
  using Grants = std::vector<int64_t>;

  /// The pages of a pool that jobs have yet to take: before their next draw, and before their end.
  struct Demand {
    int64_t beforeDraw = 0;
    int64_t atMost = 0;
  };

  struct PendingDraw {
    std::shared_ptr<Job> job;
    int64_t attempt;
    int64_t drafts = 0;
  };

  // Admission.cpp
  void admit();
  bool tryToStart(Job &job, bool mayReuse);
  bool preemptForFairness(const Job &job);
  bool overtake(const Job &blocked);
  static Demand demandOf(const Job &job, const KvCache::Lease &lease, size_t pool);
  void addDemand(const Job &job);
  void countDemand();

  // Packing.cpp
  Grants grant(const StepKind &kind);
  void grantPrompts(const StepKind &kind, int64_t budget, int64_t generated, Grants &grants);
  Grants grantScoring(const StepKind &kind) const;
  Step pack(const StepKind &kind, const Grants &grants);
  void addDrafts(const StepKind &kind, Step &step, std::vector<PendingDraw> &draws);
  void addSegment(Job &job, int64_t count, Step &step);

  // Scheduler.cpp
  void skipCached(Job &job, int64_t position);
  Status takeDraws(Job &job, std::span<const format::StepResult> results);
  void takeResult(Job &job, const format::StepResult &result);
  void takeNotANumber(Job &job, bool hadDrafts = false);
  void publish(Job &job, bool hasEnded);
  void preempt(Job &job);
  void vacate(Job &job);
  void finish(Job &job, Finish reason);

  const format::Manifest &manifest;
  SchedulerOptions options;
  std::vector<StepKind> kinds;
  /// The kind whose turn it is.
  size_t turn = 0;
  KvCache cache;
  Speculator speculator;
  std::vector<int32_t> freeSlots;
  WaitQueue waiting;
  /// In the order of their start.
  std::vector<std::shared_ptr<Job>> running;
  /// Of the running jobs, for each pool. It is current only during admission.
  std::vector<Demand> demands;
  /// The job that last found too few pages, and how many have started ahead of it.
  uint64_t blockedSerial = 0;
  int64_t overtakers = 0;

  /// For each step whose results are due.
  std::deque<std::vector<PendingDraw>> pending;
  /// The job whose logits are in the Scores, and the position of their first row.
  Job *scored = nullptr;
  int64_t scoresFrom = 0;

  std::vector<std::shared_ptr<const Sequence>> changed;
  uint64_t lastSerial = 0;
  SchedulerStats totals;
};

} // namespace diecast::runtime
