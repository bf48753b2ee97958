// Serves requests with the real scheduler and no device. Each step moves a clock on by its price.

#include "compiler/support/Failure.h"
#include "runtime/engine/Scheduler.h"
#include "runtime/format/Footprint.h"
#include "tools/counts/estimate/Estimate.h"
#include "tools/counts/estimate/StepClock.h"

namespace diecast::estimates {

/// What the card has beside the model, less the sixteenth that the runtime leaves free.
static llvm::Expected<format::PoolSize> largestPool(const format::Manifest &manifest,
                                                    const format::Plan &plan) {
  std::map<int64_t, uint64_t> pageBytes = pageBytesOf(plan);
  if (pageBytes.size() != 1)
    return makeError("only a model whose layers all have one window can be served here");
  uint64_t room = format::h100MemoryBytes - format::h100MemoryBytes / 16;
  if (leastBytes(manifest, plan) > room)
    return makeError("the model and one sequence do not fit the card");
  auto [window, bytes] = *pageBytes.begin();
  return format::PoolSize{retentionOf(plan, window),
                          static_cast<int64_t>((room - fixedBytes(plan)) / bytes)};
}

/// All arrive at once. A prompt's own tokens are its number, so that no others share a prefix.
static llvm::Error submitAll(llvm::ArrayRef<std::vector<int64_t>> requests, int64_t context,
                             runtime::Scheduler &scheduler) {
  for (auto [index, sizes] : llvm::enumerate(requests)) {
    if (sizes.size() != 3 || sizes[1] < 0 || sizes[0] <= sizes[1] || sizes[2] < 1 ||
        sizes[2] > context - sizes[0])
      return makeError("request {0} is not [prompt, shared, output] within the context of {1}",
                       index, context);
    std::vector<int32_t> prompt(sizes[0], static_cast<int32_t>(index + 1));
    std::fill_n(prompt.begin(), sizes[1], 0);
    scheduler.submit(std::move(prompt), {.maxTokens = sizes[2]});
  }
  return llvm::Error::success();
}

Answer serve(const llvm::json::Value &question) {
  std::vector<std::vector<int64_t>> requests;
  llvm::json::Path::Root root("question");
  if (llvm::json::ObjectMapper fields(question, root); !fields || !fields.map("requests", requests))
    return root.getError();
  StepClock clock;
  DIECAST_CHECK(clock.load(question));
  format::Manifest manifest;
  manifest.context = clock.context;
  manifest.batch = std::ranges::max(clock.plan.entries, {}, &format::Entry::sequences).sequences;
  manifest.drawnAmong = 1;
  format::PoolSize pool;
  DIECAST_CHECK(largestPool(manifest, clock.plan).moveInto(pool));
  runtime::Scheduler scheduler(manifest, clock.plan, {&pool, 1}, {});
  DIECAST_CHECK(submitAll(requests, clock.context, scheduler));

  std::array<double, 3> seconds = {};
  std::deque<int64_t> queuedDraws;
  int64_t outputs = 0;
  while (scheduler.waitingCount() + scheduler.runningCount() != 0) {
    std::optional<runtime::Step> step = scheduler.next();
    if (step) {
      for (const LaunchGroup &group : clock.pricesOf(*step->entry).groups)
        seconds[group.kind] += static_cast<double>(group.launches) * group.secondsOfOne(*step);
      queuedDraws.push_back(llvm::count_if(step->segments, [](auto &one) { return one.draws; }));
    }
    // As the engine does on a GPU, this keeps one step queued ahead.
    if (queuedDraws.size() > (step ? 1 : 0)) {
      Status taken = scheduler.take(std::vector<format::StepResult>(queuedDraws.front()));
      if (!taken)
        return makeError("{0}", taken.error().message);
      queuedDraws.pop_front();
      outputs += std::ssize(scheduler.takeChanged());
    }
  }
  const runtime::SchedulerStats &stats = scheduler.stats();
  return llvm::json::Object{{"seconds", seconds[0] + seconds[1] + seconds[2]},
                            {"matmul_seconds", seconds[LaunchGroup::Matmul]},
                            {"attention_seconds", seconds[LaunchGroup::Attention]},
                            {"output_tokens", outputs},
                            {"steps", stats.steps},
                            {"most_running", stats.mostRunning},
                            {"preemptions", stats.preemptions}};
}

} // namespace diecast::estimates
