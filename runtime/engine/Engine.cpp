// Continuous batching. The device samples and advances each sequence by itself; on a GPU the host
// keeps one step queued ahead, and reads each step's tokens while the next is being computed.
#include "runtime/engine/Engine.h"

#include "runtime/engine/Memory.h"
#include "runtime/support/Text.h"

#include <algorithm>
#include <cassert>
#include <cmath>

namespace diecast::runtime {

using format::BufferKind;
using format::EntryKind;
using format::StepStatus;

/// However short a chunk is, it reads all the weights.
constexpr int64_t leastChunkCost = 32;
/// The rows of a prompt's logits that the host takes in between two decode steps.
constexpr size_t scoresPerTurn = 32;

Error explainNotANumber() {
  return fail("the model's logits are NaN: a weight is NaN, or activations overflow; check the "
              "checkpoint, and if it is f16 compile with --dtype bf16");
}

static Status checkId(const format::Manifest &manifest, int32_t id, std::string_view role) {
  if (id < 0 || id >= manifest.vocabularySize)
    return fail(role, id, " is outside the vocabulary; ids run from 0 to ",
                manifest.vocabularySize - 1);
  return ok();
}

Status checkIds(const format::Manifest &manifest, std::span<const int32_t> ids) {
  if (ids.empty())
    return fail("the prompt is empty; give at least one token");
  if (std::ssize(ids) > manifest.context)
    return fail("the prompt has ", ids.size(), " tokens, but the context holds ", manifest.context,
                "; shorten it, or compile with a larger --context");
  for (int32_t id : ids)
    DIECAST_TRY(checkId(manifest, id, "the id "));
  return ok();
}

Status checkRequest(const format::Manifest &manifest, std::span<const int32_t> prompt,
                    const Sampling &sampling) {
  for (const auto &bias : sampling.biases)
    DIECAST_TRY(checkId(manifest, bias.first, "the logit bias of id "));
  return checkIds(manifest, prompt);
}

Engine::Engine(const format::Manifest &manifest, const format::Plan &plan, Device &device,
               WeightSource &weights, EngineOptions options, size_t pageCount)
    : manifest(manifest), device(device), options(options), slots(plan, device, weights),
      pool(pageCount, reachOf(manifest, plan)) {
  for (auto slot = static_cast<int32_t>(manifest.batch); slot-- > 0;)
    freeSlots.push_back(slot);
}

Result<std::unique_ptr<Engine>> Engine::load(const format::Manifest &manifest,
                                             const format::Plan &plan, Device &device,
                                             WeightSource &weights, EngineOptions options) {
  auto pageCount = choosePageCount(manifest, plan, device, options.kvMemory,
                                   options.sequences.value_or(manifest.batch));
  DIECAST_TRY(pageCount);
  std::unique_ptr<Engine> engine(new Engine(manifest, plan, device, weights, options, *pageCount));
  DIECAST_TRY(engine->slots.executor.load(*pageCount));
  return engine;
}

Result<std::shared_ptr<const Sequence>> Engine::submit(std::vector<int32_t> prompt,
                                                       Sampling sampling) {
  DIECAST_TRY(checkRequest(manifest, prompt, sampling));
  auto job = std::make_shared<Job>();
  job->promptTokens = prompt.size();
  job->drawLimit = std::min(sampling.maxTokens, manifest.context - std::ssize(prompt));
  job->ids = std::move(prompt);
  job->sampling = std::move(sampling);
  if (std::optional<int32_t> &count = job->sampling.logprobs)
    count = static_cast<int32_t>(
        std::min<int64_t>({*count, format::topLogprobsLimit, manifest.drawnAmong}));
  if (job->drawLimit > 0 || job->isScoring())
    waiting.push_back(job);
  else
    job->finish = Finish::Length;
  return std::shared_ptr<const Sequence>(job);
}

void Engine::cancel(const Sequence &sequence) {
  auto isIt = [&](const std::shared_ptr<Job> &job) { return job.get() == &sequence; };
  if (auto found = std::ranges::find_if(running, isIt); found != running.end())
    return finish(**found, Finish::Cancelled);
  if (auto found = std::ranges::find_if(waiting, isIt); found != waiting.end()) {
    (*found)->finish = Finish::Cancelled;
    waiting.erase(found);
  }
}

/// One prompt is prefilled at a time, so the next can already reuse its pages.
void Engine::admit() {
  if (waiting.empty() || freeSlots.empty() || (!running.empty() && running.back()->draws == 0))
    return;
  Job &job = *waiting.front();
  // The prompt's last token has to run for its logits, and the last one drawn never runs.
  size_t reusable = options.reusesPrefixes && !job.isScoring() ? job.promptTokens - 1 : 0;
  job.lease =
      pool.lease(std::span(job.ids).first(reusable), std::ssize(job.ids) + job.drawLimit - 1);
  if (!job.lease)
    return;
  job.position = job.cachedTokens = job.lease->reused();
  job.slot = freeSlots.back();
  freeSlots.pop_back();
  running.push_back(std::move(waiting.front()));
  waiting.pop_front();
}

Status Engine::advance() {
  auto hasQueued = queueStep();
  DIECAST_TRY(hasQueued);
  // The host would run a step that it queued ahead before it showed the token, and might not need
  // it.
  size_t lookAhead = *hasQueued && !device.isHost() ? 1 : 0;
  if (queued.size() <= lookAhead)
    return ok();
  Step step = std::move(queued.front());
  queued.pop_front();
  DIECAST_TRY(device.wait(step.end));
  for (const std::shared_ptr<Job> &job : step.jobs)
    if (!job->finish)
      DIECAST_TRY(takeResult(*job));
  return ok();
}

Result<bool> Engine::queueStep() {
  admit();
  Jobs decoding;
  for (const std::shared_ptr<Job> &job : running)
    if (job->draws > 0 && job->draws < job->drawLimit)
      decoding.push_back(job);
  bool mayPrefill = decoding.empty() || prefillCredit > 0 || !options.interleaves;
  if (running.empty() || running.back()->draws > 0 || !mayPrefill) {
    if (decoding.empty())
      return false;
    DIECAST_TRY(queueDecode(std::move(decoding)));
    return true;
  }
  std::shared_ptr<Job> newest = running.back();
  if (newest->isScoring() && newest->promptLogprobs.size() < newest->position) {
    DIECAST_TRY(takeScores(*newest));
    return false;
  }
  DIECAST_TRY(newest->isScoring() ? queueScores(*newest) : queueChunk(newest));
  return true;
}

/// The prompt's last token predicts none of the prompt, and is left to an ordinary chunk.
Status Engine::queueScores(Job &job) {
  std::span<const int32_t> rest =
      std::span(job.ids).first(job.promptTokens - 1).subspan(job.position);
  const format::Entry &entry = slots.entryFor(EntryKind::Score, rest.size());
  std::span ids = rest.first(std::min<size_t>(entry.tokens, rest.size()));
  format::SequenceState state{.position = static_cast<int32_t>(job.position)};
  job.scoresFrom = job.position;
  job.position += ids.size();
  DIECAST_TRY(slots.cover(job.slot, *job.lease, state.position, state.position + std::ssize(ids)));
  DIECAST_TRY(slots.queueChunk(entry, job.slot, ids, state));
  prefillCredit = 0;
  return recordStep({});
}

/// Decode steps leave the Scores alone, and no other prompt starts before this one is through.
Status Engine::takeScores(Job &job) {
  uint64_t stride = slots.executor.buffer(BufferKind::Scores).columns;
  std::vector<float> logits(manifest.vocabularySize);
  size_t end = std::min(job.position, job.promptLogprobs.size() + scoresPerTurn);
  prefillCredit = 0;
  for (size_t position = job.promptLogprobs.size(); position < end; ++position) {
    DIECAST_TRY(
        slots.executor.read(BufferKind::Scores, (position - job.scoresFrom) * stride, logits));
    if (std::ranges::any_of(logits, [](float logit) { return !std::isfinite(logit); })) {
      finish(job, Finish::NotANumber);
      return ok();
    }
    job.promptLogprobs.push_back(logprobsOf(
        logits, job.ids[position + 1], job.sampling.logprobs.value_or(0), manifest.drawnAmong));
  }
  if (!job.isScoring() && job.drawLimit == 0)
    finish(job, Finish::Length);
  return ok();
}

/// Where a prompt is cut depends on nothing but itself and what it reuses.
Status Engine::queueChunk(const std::shared_ptr<Job> &job) {
  std::span<const int32_t> rest = std::span(job->ids).subspan(job->position);
  const format::Entry &entry = slots.entryFor(EntryKind::Prefill, rest.size());
  std::span ids = rest.first(std::min<size_t>(entry.tokens, rest.size()));

  // Every chunk samples. All but the last do so plainly, and the next state discards that draw.
  bool isLast = ids.size() == rest.size();
  format::SequenceState state;
  if (isLast) {
    state = stateFor(job->sampling);
    state.drawLimit = static_cast<int32_t>(job->drawLimit);
    DIECAST_TRY(slots.prepareSampler(job->slot, job->sampling, job->ids));
    job->draws = 1;
  }
  state.position = static_cast<int32_t>(job->position);
  job->position += ids.size();
  DIECAST_TRY(
      slots.cover(job->slot, *job->lease, state.position, state.position + std::ssize(ids)));
  DIECAST_TRY(slots.queueChunk(entry, job->slot, ids, state));
  publish(*job, /*hasEnded=*/false);
  prefillCredit -= std::max<int64_t>(std::ssize(ids), leastChunkCost);
  return recordStep(isLast ? Jobs{job} : Jobs());
}

Status Engine::queueDecode(Jobs jobs) {
  std::vector<int32_t> roster;
  for (const std::shared_ptr<Job> &job : jobs) {
    auto position = static_cast<int64_t>(job->position++);
    ++job->draws;
    DIECAST_TRY(slots.cover(job->slot, *job->lease, position, position + 1));
    roster.push_back(job->slot);
  }
  DIECAST_TRY(slots.queueDecode(roster));
  prefillCredit = slots.entryFor(EntryKind::Prefill, manifest.context).tokens;
  return recordStep(std::move(jobs));
}

Status Engine::recordStep(Jobs jobs) {
  auto marker = device.mark();
  DIECAST_TRY(marker);
  queued.push_back({*marker, std::move(jobs)});
  return ok();
}

Status Engine::takeResult(Job &job) {
  int64_t draw = std::ssize(job.newIds());
  const format::StepResult &result = slots.executor.result(job.slot, draw);
  auto status = static_cast<StepStatus>(result.status);
  if (status == StepStatus::NotANumber) {
    finish(job, Finish::NotANumber);
    return ok();
  }
  StepStatus expected = draw + 1 < job.drawLimit ? StepStatus::Running : StepStatus::Limit;
  if ((status != expected && status != StepStatus::Eos) || result.token < 0 ||
      result.token >= manifest.drawnAmong)
    return fail("internal error: the sampler gave id ", result.token, " and status ", result.status,
                " for draw ", draw + 1, " of ", job.drawLimit);

  if (job.sampling.logprobs) {
    Logprobs &logprobs = job.logprobs.emplace_back();
    logprobs.id = result.token;
    logprobs.drawn = result.logprob;
    for (int32_t rank = 0; rank < *job.sampling.logprobs; ++rank)
      logprobs.top.emplace_back(result.topTokens[rank], result.topLogprobs[rank]);
  }
  if (status == StepStatus::Eos) {
    finish(job, Finish::Eos);
    return ok();
  }
  job.ids.push_back(result.token);
  if (status == StepStatus::Limit)
    finish(job, Finish::Length);
  else
    publish(job, /*hasEnded=*/false);
  return ok();
}

void Engine::publish(Job &job, bool hasEnded) const {
  if (options.reusesPrefixes)
    job.lease->publish(std::span(job.ids).first(std::min(job.position, job.ids.size())), hasEnded);
}

/// A step that is still queued for the job writes only past the positions that it publishes.
void Engine::finish(Job &job, Finish reason) {
  job.finish = reason;
  if (reason != Finish::NotANumber)
    publish(job, /*hasEnded=*/true);
  job.lease.reset();
  freeSlots.push_back(job.slot);
  std::erase_if(running, [&](const std::shared_ptr<Job> &other) { return other.get() == &job; });
}

Status Engine::score(std::span<const int32_t> ids, size_t prefillCount, const LogitsSink &sink) {
  assert(isIdle() && "scoring takes a slot and all the pages it needs");
  DIECAST_TRY(checkIds(manifest, ids));
  prefillCount = std::min(prefillCount, ids.size());
  std::unique_ptr<PagePool::Lease> lease = pool.lease({}, std::ssize(ids));
  for (size_t position = 0; position < ids.size();) {
    bool prefill = position < prefillCount;
    size_t wanted = prefill ? prefillCount - position : 1;
    const format::Entry &entry =
        slots.entryFor(prefill ? EntryKind::Score : EntryKind::Decode, wanted);
    std::span chunk = ids.subspan(position, std::min<size_t>(entry.tokens, wanted));
    format::SequenceState state{.position = static_cast<int32_t>(position)};
    DIECAST_TRY(slots.cover(0, *lease, state.position, state.position + std::ssize(chunk)));
    DIECAST_TRY(slots.queueChunk(entry, 0, chunk, state));
    DIECAST_TRY(readLogits(prefill ? BufferKind::Scores : BufferKind::Logits, chunk.size(), sink));
    position += chunk.size();
  }
  return ok();
}

Status Engine::readLogits(BufferKind kind, size_t rows, const LogitsSink &sink) {
  uint64_t stride = slots.executor.buffer(kind).columns;
  std::vector<float> logits(manifest.vocabularySize);
  for (size_t row = 0; row < rows; ++row) {
    DIECAST_TRY(slots.executor.read(kind, row * stride, logits));
    if (std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); }))
      return explainNotANumber();
    DIECAST_TRY(sink(logits));
  }
  return ok();
}

} // namespace diecast::runtime
