// The masks of a step, which are made once all the steps before it have been taken in.
#include "runtime/engine/Scheduler.h"

#include <future>

namespace diecast::runtime {

/// A mask takes some tens of microseconds, so it takes this many to pay for a thread.
constexpr size_t sequencesPerThread = 32;

/// The drafts of a segment, now that its position is known.
static std::span<const int32_t> draftsOf(const Job &job, const Segment &segment,
                                         std::span<const int32_t> proposed) {
  if (segment.guesses.empty())
    return proposed.first(segment.drafts);
  return std::span(segment.guesses).subspan(job.ids.size() - 1 - segment.position, segment.drafts);
}

std::vector<Masks> Scheduler::masksOf(const Step &step, std::span<const int32_t> proposed,
                                      size_t words) {
  struct Task {
    Job &job;
    std::span<const int32_t> drafts;
    size_t run, offset;
    Status outcome = ok();
  };
  std::vector<Masks> runs;
  std::vector<Task> tasks;
  auto draw = pending.back().begin();
  size_t row = 0;
  for (const Segment &segment : step.segments) {
    if (!segment.draws)
      continue;
    size_t rows = 1 + segment.drafts;
    if (Job &job = *draw->job; job.guide) {
      if (runs.empty() || runs.back().firstRow + runs.back().words.size() / words != row)
        runs.push_back({row, {}});
      std::vector<uint32_t> &all = runs.back().words;
      if (!job.finish && job.attempt == draw->attempt)
        tasks.push_back(
            {job, draftsOf(job, segment, proposed.subspan(row)), runs.size() - 1, all.size()});
      // A row whose draw will not count allows any token.
      all.resize(all.size() + rows * words, ~0U);
    }
    row += rows;
    ++draw;
  }

  auto fill = [&](std::span<Task> share) {
    for (Task &task : share)
      task.outcome = task.job.guide->fill(
          task.job.newIds(), task.drafts,
          std::span(runs[task.run].words).subspan(task.offset, (1 + task.drafts.size()) * words));
  };
  std::vector<std::future<void>> helpers;
  std::span rest(tasks);
  for (; rest.size() > sequencesPerThread; rest = rest.subspan(sequencesPerThread))
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, fill,
                                 rest.first(sequencesPerThread)));
  fill(rest);
  for (std::future<void> &helper : helpers)
    helper.get();

  for (Task &task : tasks)
    if (!task.outcome) {
      task.job.fault = task.outcome.error();
      changed.push_back(task.job.shared_from_this());
      finish(task.job, Finish::Unmatched);
    }
  return runs;
}

} // namespace diecast::runtime
