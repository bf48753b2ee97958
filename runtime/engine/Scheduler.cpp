// A job's life: it is submitted, gains tokens, may be preempted, and finishes. `ids` holds what is
// confirmed, while `position` and `pendingDraws` run ahead by the steps that are queued.
#include "runtime/engine/Scheduler.h"

#include "runtime/support/Text.h"

#include <cmath>

namespace diecast::runtime {

Scheduler::Scheduler(const format::Manifest &manifest, const format::Plan &plan,
                     std::span<const format::PoolSize> pools, SchedulerOptions options)
    : manifest(manifest), options(options), kinds(stepKindsOf(plan, options.isBatchInvariant)),
      cache(pools), speculator(manifest, plan, options.drafting) {
  for (auto slot = static_cast<int32_t>(manifest.batch); slot-- > 0;)
    freeSlots.push_back(slot);
}

std::shared_ptr<const Sequence> Scheduler::submit(std::vector<int32_t> prompt, Sampling sampling,
                                                  Origin origin) {
  auto job = std::make_shared<Job>();
  job->promptTokens = prompt.size();
  job->drawLimit = std::min(sampling.maxTokens, manifest.context - std::ssize(prompt));
  if (sampling.maxLength > std::ssize(prompt))
    job->drawLimit = std::min(job->drawLimit, *sampling.maxLength - std::ssize(prompt));
  job->ids = std::move(prompt);
  job->sampling = std::move(sampling);
  if (job->sampling.grammar)
    job->guide = std::make_unique<Guide>(job->sampling, manifest.eosIds);
  if (std::optional<int32_t> &count = job->sampling.logprobs)
    count = static_cast<int32_t>(
        std::min<int64_t>({*count, format::topLogprobsLimit, manifest.drawnAmong}));
  job->serial = ++lastSerial;
  job->request = {origin.request.has_value(), origin.request.value_or(job->serial)};
  job->priority = origin.priority;
  if (options.reusesPrefixes)
    job->scope = std::move(origin.scope);
  if (job->wantsDraw() || job->isScoring())
    waiting.add(job);
  else
    job->finish = Finish::Length;
  return job;
}

void Scheduler::cancel(const Sequence &sequence) {
  if (!sequence.finish)
    finish(const_cast<Job &>(static_cast<const Job &>(sequence)), Finish::Cancelled);
}

void Scheduler::skipCached(Job &job, int64_t position) {
  int64_t skipped = position - std::exchange(job.position, position);
  job.lease->trim(position);
  job.hasBorrowed |= job.scope && skipped > 0;
  if (!job.wasPreempted)
    job.cachedTokens += skipped;
}

Status Scheduler::take(std::span<const format::StepResult> results) {
  std::vector<PendingDraw> draws = std::move(pending.front());
  pending.pop_front();
  for (const PendingDraw &draw : draws) {
    std::span own = results.first(1 + draw.drafts);
    results = results.subspan(own.size());
    if (draw.job->finish || draw.job->attempt != draw.attempt)
      continue;
    changed.push_back(draw.job);
    DIECAST_TRY(takeDraws(*draw.job, own));
  }
  return ok();
}

/// Each result but the first follows a draft, and counts if that was accepted.
Status Scheduler::takeDraws(Job &job, std::span<const format::StepResult> results) {
  int64_t drafts = std::ssize(results) - 1;
  --job.pendingDraws;
  job.pendingDrafts -= drafts;
  job.draftedTokens += drafts;
  totals.draftedTokens += drafts;
  int64_t depth = 0;
  for (; depth <= drafts && !job.finish; ++depth) {
    int32_t token = results[depth].token;
    if (depth > 0 && token == format::rejectedToken)
      break;
    if (token < -1 || token >= manifest.drawnAmong)
      return fail("internal error: the sampler gave the id ", token);
    if (token < 0) {
      takeNotANumber(job, drafts > 0);
      return ok();
    }
    job.position += depth > 0;
    job.acceptedTokens += depth > 0;
    totals.acceptedTokens += depth > 0;
    takeResult(job, results[depth]);
  }
  if (drafts > 0 && job.lease)
    speculator.learn(job, drafts, depth - 1);
  return ok();
}

void Scheduler::takeResult(Job &job, const format::StepResult &result) {
  if (job.sampling.logprobs) {
    Logprobs &logprobs = job.logprobs.emplace_back();
    logprobs.id = result.token;
    logprobs.drawn = result.logprob;
    for (int32_t rank = 0; rank < *job.sampling.logprobs; ++rank)
      logprobs.top.emplace_back(result.topTokens[rank], result.topLogprobs[rank]);
  }
  if (std::ranges::count(job.sampling.stopIds, result.token) != 0)
    job.stopId = result.token;
  if (job.stopId ||
      (!job.sampling.ignoreEos && std::ranges::count(manifest.eosIds, result.token) != 0))
    return finish(job, Finish::Eos);
  job.ids.push_back(result.token);
  if (std::ssize(job.newIds()) == job.drawLimit)
    finish(job, Finish::Length);
  else if (job.lease)
    publish(job, /*hasEnded=*/false);
}

/// Attention weighs a later token's values by 0, which does not hide a NaN, so one bad token spoils
/// the pages before it that ran in the same step. Those may have been shared already. A job that
/// has reused another's pages therefore runs again by itself, and only then is the NaN its own.
/// The bad token may also be a draft that the job would never have drawn.
void Scheduler::takeNotANumber(Job &job, bool hadDrafts) {
  if (job.lease)
    job.lease->withdraw();
  job.scope.reset();
  job.mayDraft = false;
  if (!std::exchange(job.hasBorrowed, false) && !hadDrafts)
    return finish(job, Finish::NotANumber);
  ++job.attempt;
  job.pendingDraws = job.pendingDrafts = 0;
  job.cachedTokens = 0;
  if (job.lease) {
    waiting.putBack(job);
    vacate(job);
  }
}

std::optional<int64_t> Scheduler::wantedScores() const {
  if (!scored)
    return std::nullopt;
  return std::ssize(scored->promptLogprobs) - scoresFrom;
}

void Scheduler::takeScores(std::span<const float> logits) {
  Job &job = *scored;
  bool isNumber = std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); });
  if (isNumber)
    job.promptLogprobs.push_back(logprobsOf(logits, job.ids[job.promptLogprobs.size() + 1],
                                            job.sampling.logprobs.value_or(0),
                                            manifest.drawnAmong));
  if (std::ssize(job.promptLogprobs) == job.position)
    scored = nullptr;
  if (isNumber && (job.isScoring() || job.wantsDraw()))
    return;
  changed.push_back(job.shared_from_this());
  if (isNumber)
    finish(job, Finish::Length);
  else
    takeNotANumber(job);
}

/// A step that is still queued for the job writes only past the positions that it publishes. A last
/// token may have run as a draft, but what can be reused must not depend on drafts.
static KvCache::Ids computedIds(const Job &job) {
  int64_t lastToken = static_cast<int64_t>(job.promptTokens) + job.drawLimit - 1;
  return std::span(job.ids).first(std::min({job.position, std::ssize(job.ids), lastToken}));
}

void Scheduler::publish(Job &job, bool hasEnded) {
  if (job.scope)
    job.lease->publish(computedIds(job), hasEnded);
}

/// Its pages stay cached until they are needed, so it may have little to compute again.
void Scheduler::preempt(Job &job) {
  job.lease->publish(computedIds(job), /*hasEnded=*/true);
  if (job.isScoring())
    job.promptLogprobs.clear();
  job.wasPreempted = true;
  ++totals.preemptions;
  waiting.putBack(job);
  vacate(job);
}

void Scheduler::vacate(Job &job) {
  if (scored == &job)
    scored = nullptr;
  job.lease.reset();
  job.draftedPositions = 0;
  job.lookup = {};
  freeSlots.push_back(job.slot);
  running.erase(std::ranges::find(running, &job, &std::shared_ptr<Job>::get));
}

void Scheduler::finish(Job &job, Finish reason) {
  job.finish = reason;
  if (!job.lease)
    return waiting.remove(job);
  publish(job, /*hasEnded=*/true);
  waiting.end(job);
  vacate(job);
}

} // namespace diecast::runtime
