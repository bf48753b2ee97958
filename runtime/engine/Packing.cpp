// What goes into a step. Each sequence that decodes gets its token, and prompts share the rest of
// the budget: half goes to the oldest, so that none starves, and the rest to the shortest first.
#include "runtime/engine/Scheduler.h"

namespace diecast::runtime {

std::optional<Step> Scheduler::next() {
  for (const std::shared_ptr<Job> &job : running)
    job->lease->trim(job->position);
  admit();
  // Tokens that cannot share a step take turns.
  for (size_t tried = 0; tried < kinds.size(); ++tried) {
    const StepKind &kind = kinds[turn];
    turn = (turn + 1) % kinds.size();
    Step step = pack(kind, kind.scores() ? grantScoring(kind) : grant(kind));
    if (!step.segments.empty())
      return step;
  }
  return std::nullopt;
}

static bool isPrefilling(const Job &job) { return !job.isDecoding && !job.isScoring(); }

Scheduler::Grants Scheduler::grant(const StepKind &kind) {
  Grants grants(running.size());
  int64_t rows = 0;
  bool holdsBack = options.prefillsFirst &&
                   std::ranges::any_of(running, [](const auto &job) { return isPrefilling(*job); });
  for (size_t index = 0; index < running.size() && !holdsBack; ++index)
    if (running[index]->isDecoding && running[index]->wantsDraw() && rows < kind.generatedTokens &&
        !speculator.mustWait(*running[index], kind))
      rows += grants[index] = 1;
  grantPrompts(kind, kind.budget() - rows, kind.generatedTokens - rows, grants);
  return grants;
}

/// A job that resumes after preemption runs the tokens that it has generated here too, and up to
/// `generated` of those fit.
void Scheduler::grantPrompts(const StepKind &kind, int64_t budget, int64_t generated,
                             Grants &grants) {
  std::vector<size_t> candidates;
  for (size_t index = 0; index < running.size(); ++index) {
    Job &job = *running[index];
    if (!isPrefilling(job))
      continue;
    // Another job may have computed its next pages meanwhile.
    if (job.scope)
      skipCached(job, job.lease->adoptFullPages(job.reusableIds(), job.position));
    if (std::cmp_less(job.position, job.promptTokens) ? kind.takesPrompts : generated > 0)
      candidates.push_back(index);
  }

  std::vector<const Job *> chosen;
  auto offer = [&](size_t index, int64_t most) {
    const Job &job = *running[index];
    // Of the jobs that need the same page, one computes it, and the others adopt it a step later.
    auto isTwin = [&](const Job *other) {
      return job.lease->sharesNextPage(job.reusableIds(), *other->lease, other->ids);
    };
    if (most == 0 || (grants[index] == 0 && job.scope && std::ranges::any_of(chosen, isTwin)))
      return;
    int64_t position = job.position + grants[index];
    int64_t ofPrompt =
        std::clamp<int64_t>(static_cast<int64_t>(job.promptTokens) - position, 0, most);
    int64_t ofRest = std::min({job.length() - position - ofPrompt, most - ofPrompt, generated});
    if (grants[index] == 0 && ofPrompt + ofRest > 0)
      chosen.push_back(&job);
    grants[index] += ofPrompt + ofRest;
    budget -= ofPrompt + ofRest;
    generated -= ofRest;
  };
  if (candidates.empty())
    return;
  offer(candidates.front(), (budget + 1) / 2);
  std::ranges::stable_sort(candidates, {}, [&](size_t index) {
    return running[index]->length() - running[index]->position - grants[index];
  });
  for (size_t index : candidates)
    offer(index, budget);
}

/// One prompt is scored at a time, so that where it is cut depends on nothing else. Its last token
/// predicts none of the prompt, and is left to a step that draws.
Scheduler::Grants Scheduler::grantScoring(const StepKind &kind) const {
  Grants grants(running.size());
  auto next = std::ranges::min_element(running, {}, [](const std::shared_ptr<Job> &job) {
    return std::pair(!job->isScoring(), job->lastStep);
  });
  if (!scored && next != running.end() && (*next)->isScoring())
    grants[next - running.begin()] = std::min(
        kind.budget(), static_cast<int64_t>((*next)->promptTokens) - 1 - (*next)->position);
  return grants;
}

/// Pages go to the oldest jobs first. When they run short the newest job is preempted, so the
/// oldest always goes on.
Step Scheduler::pack(const StepKind &kind, const Grants &grants) {
  Step step{.hasFixedSplits = kind.hasFixedSplits,
            .phase = kind.scores() ? Phase::Score : Phase::Decode};
  std::vector<PendingDraw> draws;
  int64_t tokens = 0;
  for (size_t index = 0; index < running.size(); ++index) {
    if (grants[index] == 0)
      continue;
    Job &job = *running[index];
    while (job.lease && !job.lease->cover(job.position + job.pendingDrafts + grants[index],
                                          job.slot, step.tableChanges))
      preempt(*running.back());
    if (!job.lease)
      break;
    if (kind.scores()) {
      scored = &job;
      scoresFrom = job.position;
    } else if (!job.isDecoding) {
      step.phase = Phase::Prefill;
    }
    addSegment(job, grants[index], step);
    if (step.segments.back().draws)
      draws.push_back({running[index], job.attempt});
    tokens += grants[index];
  }
  if (tokens != 0) {
    step.entry = &kind.entryFor(tokens);
    if (step.phase == Phase::Decode)
      addDrafts(kind, step, draws);
    pending.push_back(std::move(draws));
    ++totals.steps;
  }
  return step;
}

/// In a step that only decodes, each segment draws.
void Scheduler::addDrafts(const StepKind &kind, Step &step, std::vector<PendingDraw> &draws) {
  std::vector<Decoding> all;
  all.reserve(draws.size());
  for (size_t index = 0; index < draws.size(); ++index)
    all.push_back({*draws[index].job, step.segments[index]});
  speculator.addDrafts(all, kind, step);
  for (size_t index = 0; index < draws.size(); ++index)
    draws[index].drafts = step.segments[index].drafts;
}

void Scheduler::addSegment(Job &job, int64_t count, Step &step) {
  if (std::exchange(job.lastStep, totals.steps + 1) == 0)
    step.starts.push_back({job.slot, job.sampling, job.ids, job.promptTokens});
  Segment &segment =
      step.segments.emplace_back(Segment{.slot = job.slot,
                                         .position = job.position,
                                         .promptTokens = static_cast<int64_t>(job.promptTokens),
                                         .draws = job.position + count == job.length(),
                                         .slack = job.pendingDrafts});
  if (!job.isDecoding)
    segment.ids.assign(job.ids.begin() + job.position, job.ids.begin() + job.position + count);
  step.isMasked |= segment.draws && job.guide;
  job.position += count;
  job.pendingDraws += segment.draws;
  job.isDecoding = segment.draws;
  publish(job, /*hasEnded=*/false);
}

} // namespace diecast::runtime
