// Which waiting jobs start. A job needs a slot and the pages of its prompt; what it generates later
// is not set aside, since most clients name no limit.
#include "runtime/engine/Scheduler.h"

namespace diecast::runtime {

/// The name of a job's scope in the prefix tree. One that shares nothing has a scope of its own.
static std::vector<int32_t> scopeOf(const Job &job) {
  if (job.scope)
    return {job.scope->begin(), job.scope->end()};
  return {INT32_MIN, static_cast<int32_t>(job.serial), static_cast<int32_t>(job.serial >> 32)};
}

Scheduler::Demand Scheduler::demandOf(const Job &job, const KvCache::Lease &lease, size_t pool) {
  if (!job.wantsDraw() && !job.isScoring())
    return {};
  return {lease.missingPages(pool, job.length()),
          lease.missingPages(pool, static_cast<int64_t>(job.promptTokens) + job.drawLimit)};
}

void Scheduler::addDemand(const Job &job) {
  for (size_t pool = 0; pool < demands.size(); ++pool) {
    Demand more = demandOf(job, *job.lease, pool);
    demands[pool].beforeDraw += more.beforeDraw;
    demands[pool].atMost += more.atMost;
  }
}

void Scheduler::countDemand() {
  demands.assign(cache.poolCount(), {});
  for (const std::shared_ptr<Job> &job : running)
    addDemand(*job);
}

void Scheduler::admit() {
  if (waiting.size() == 0)
    return;
  countDemand();
  // A job that was preempted with a draw queued needs that token before it can resume.
  while (waiting.size() != 0 && waiting.front().pendingDraws == 0) {
    Job &job = waiting.front();
    if (!tryToStart(job, /*mayReuse=*/true) && !preemptForFairness(job) && !overtake(job))
      break;
  }
  totals.mostRunning = std::max(totals.mostRunning, running.size());
}

/// Without `mayReuse`, the job must fit even if nothing of it is cached, which is quick to tell.
bool Scheduler::tryToStart(Job &job, bool mayReuse) {
  if (freeSlots.empty())
    return false;
  auto lease = std::make_unique<KvCache::Lease>(cache, scopeOf(job));
  int64_t position = mayReuse ? lease->adoptFullPages(job.reusableIds(), 0) : 0;
  for (size_t pool = 0; pool < demands.size() && !running.empty(); ++pool) {
    // The margin keeps a job from being preempted as soon as its prompt has run.
    int64_t margin = cache.pageCount(pool) / 100;
    Demand own = demandOf(job, *lease, pool);
    if (std::min(demands[pool].beforeDraw + own.beforeDraw + margin,
                 demands[pool].atMost + own.atMost) > cache.unusedPages(pool))
      return false;
  }
  if (!job.admitted)
    job.admitted = std::chrono::steady_clock::now();
  job.lease = std::move(lease);
  job.slot = freeSlots.back();
  freeSlots.pop_back();
  job.position = 0;
  job.lastStep = 0;
  job.isDecoding = false;
  position = job.lease->adoptFullPages(job.reusableIds(), position);
  skipCached(job, job.lease->adoptLastPage(job.reusableIds(), position));
  addDemand(job);
  running.push_back(job.shared_from_this());
  waiting.start(job);
  return true;
}

/// A request with nothing running takes the place of the newest job of the one with the most. If it
/// lacks only pages, that must promise enough of them.
bool Scheduler::preemptForFairness(const Job &job) {
  if (waiting.runningBeside(job) != 0)
    return false;
  Job *victim = nullptr;
  size_t most = 2;
  size_t obtainable = 0;
  for (const std::shared_ptr<Job> &other : running) {
    size_t count = waiting.runningBeside(*other);
    // Each request keeps one job.
    obtainable += format::pagesFor(other->length()) * format::pageSize * (count - 1) / count;
    if (count >= most) {
      victim = other.get();
      most = count;
    }
  }
  if (!victim || (!freeSlots.empty() && obtainable < job.ids.size()))
    return false;
  preempt(*victim);
  countDemand();
  return true;
}

/// While a long prompt waits for pages, a batch's worth of shorter ones may start ahead of it.
bool Scheduler::overtake(const Job &blocked) {
  constexpr size_t candidates = 16;
  if (freeSlots.empty() || blocked.wasPreempted)
    return false;
  if (std::exchange(blockedSerial, blocked.serial) != blocked.serial)
    overtakers = 0;
  if (overtakers >= manifest.batch)
    return false;
  for (Job &job : waiting.unservedJobs() | std::views::take(candidates))
    if (job.pendingDraws == 0 && tryToStart(job, /*mayReuse=*/false)) {
      ++overtakers;
      return true;
    }
  return false;
}

} // namespace diecast::runtime
