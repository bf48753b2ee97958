// Passes steps from the scheduler to the runner, and results back. On a GPU the host keeps one step
// queued ahead, and reads each step's tokens while the next is being computed.
#include "runtime/engine/Engine.h"

#include "runtime/engine/Memory.h"
#include "runtime/support/Text.h"

#include <algorithm>
#include <cassert>
#include <cmath>

namespace diecast::runtime {

using format::BufferKind;

/// The rows of a prompt's logits that the host takes in between two steps.
constexpr size_t scoresPerTurn = 32;

Error explainNotANumber() {
  return fail("the model's logits are NaN: a weight is NaN, or activations overflow; check the "
              "checkpoint, and if it is f16 compile with --dtype bf16");
}

Status checkFinish(const Sequence &sequence) {
  if (sequence.finish == Finish::NotANumber)
    return explainNotANumber();
  return sequence.finish == Finish::Unmatched ? sequence.fault : ok();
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
  for (int32_t id : sampling.stopIds)
    DIECAST_TRY(checkId(manifest, id, "the stop token id "));
  return checkIds(manifest, prompt);
}

Engine::Engine(const format::Manifest &manifest, const format::Plan &plan, Device &device,
               WeightSource &weights, std::span<const format::PoolSize> pools,
               SchedulerOptions options)
    : manifest(manifest), plan(plan), device(device), scheduler(manifest, plan, pools, options),
      runner(plan, device, weights) {}

Result<std::unique_ptr<Engine>> Engine::load(const format::Manifest &manifest,
                                             const format::Plan &plan, Device &device,
                                             WeightSource &weights, EngineOptions options) {
  auto pools = choosePools(manifest, plan, device, options.kvMemory,
                           options.sequences.value_or(manifest.batch));
  DIECAST_TRY(pools);
  std::unique_ptr<Engine> engine(
      new Engine(manifest, plan, device, weights, *pools, options.scheduling));
  DIECAST_TRY(engine->runner.executor.load(*pools));
  return engine;
}

Result<std::shared_ptr<const Sequence>> Engine::submit(std::vector<int32_t> prompt,
                                                       Sampling sampling, Origin origin) {
  DIECAST_TRY(checkRequest(manifest, prompt, sampling));
  return scheduler.submit(std::move(prompt), std::move(sampling), std::move(origin));
}

Result<std::vector<std::shared_ptr<const Sequence>>> Engine::advance() {
  DIECAST_TRY(takeScores());
  std::optional<Step> step = scheduler.next();
  if (step)
    DIECAST_TRY(step->isMasked ? queueMasked(*step) : runner.queue(*step));
  // The CPU runs a step when it is queued, so looking ahead would only delay the token.
  size_t lookAhead = step && !device.isHost() ? 1 : 0;
  if (runner.queuedCount() > lookAhead)
    DIECAST_TRY(takeOldestStep());
  return scheduler.takeChanged();
}

/// The masks depend on the tokens of the step before, but only the head reads them. So the host
/// waits for those tokens and makes the masks while the device runs the layers.
Status Engine::queueMasked(const Step &step) {
  DIECAST_TRY(runner.queueBody(step));
  while (runner.queuedCount() != 0)
    DIECAST_TRY(takeOldestStep());
  auto proposed = runner.collectProposals(step);
  DIECAST_TRY(proposed);
  return runner.queueHead(step, scheduler.masksOf(step, *proposed, runner.maskWords()));
}

Status Engine::takeOldestStep() {
  auto results = runner.collect();
  DIECAST_TRY(results);
  return scheduler.take(*results);
}

Status Engine::takeScores() {
  std::vector<float> logits;
  for (size_t taken = 0; taken < scoresPerTurn; ++taken) {
    std::optional<int64_t> row = scheduler.wantedScores();
    if (!row)
      break;
    logits.resize(manifest.vocabularySize);
    DIECAST_TRY(runner.executor.readRow(BufferKind::Scores, *row, logits));
    scheduler.takeScores(logits);
  }
  return ok();
}

Status Engine::beginScoring(std::span<const int32_t> ids) {
  assert(isIdle() && "scoring takes a slot and all the pages it needs");
  DIECAST_TRY(checkIds(manifest, ids));
  while (runner.queuedCount() != 0)
    DIECAST_TRY(takeOldestStep());
  return ok();
}

/// Runs a step of slot 0, with pages for `length` positions.
Status Engine::runAlone(Step step, KvCache::Lease &lease, int64_t length) {
  if (step.segments.front().position == 0)
    step.starts.emplace_back();
  lease.trim(step.segments.front().position);
  lease.cover(length, 0, step.tableChanges);
  DIECAST_TRY(runner.queue(step));
  DIECAST_TRY(runner.collect());
  return ok();
}

Status Engine::score(std::span<const int32_t> ids, size_t prefillCount, const LogitsSink &sink) {
  DIECAST_TRY(beginScoring(ids));
  const std::vector<StepKind> &kinds = scheduler.stepKinds();
  KvCache::Lease lease(scheduler.kvCache(), {});
  auto prompt = static_cast<int64_t>(std::min(prefillCount, ids.size()));
  for (int64_t position = 0, count = 0; position < std::ssize(ids); position += count) {
    bool decodes = position >= prompt;
    const StepKind &kind = kinds[kinds.size() - (decodes ? 2 : 1)];
    count = decodes ? 1 : std::min(prompt - position, kind.budget());
    std::span piece = ids.subspan(position, count);
    Step step{.entry = &kind.entryFor(decodes ? manifest.batch : count),
              .segments = {{0, position, {piece.begin(), piece.end()}, prompt, decodes}},
              .hasFixedSplits = kind.hasFixedSplits,
              .phase = decodes ? Phase::Decode : Phase::Score};
    DIECAST_TRY(runAlone(std::move(step), lease, position + count));
    DIECAST_TRY(readLogits(decodes ? BufferKind::Logits : BufferKind::Scores, count, sink));
  }
  return ok();
}

Status Engine::scoreDrafter(std::span<const int32_t> ids, size_t prefillCount,
                            const LogitsSink &sink) {
  DIECAST_TRY(beginScoring(ids));
  const format::Entry &drafter = drafterKindOf(plan).entryFor(1);
  KvCache::Lease lease(scheduler.kvCache(), {});
  for (int64_t position = 0; position + drafter.lag < std::ssize(ids); ++position) {
    // A head leaves its features for the next position, unless the model then overwrites them.
    if (drafter.lag > 0 && (position == 0 || std::cmp_less(position, prefillCount)))
      DIECAST_TRY(
          runAlone({&plan.entries.front(), {{0, position, {ids[position]}}}}, lease, position + 1));
    Segment segment{0, position, {idForDrafter(manifest, ids[position + drafter.lag])}, 0, true};
    DIECAST_TRY(runAlone({&drafter, {segment}}, lease, position + 1 + drafter.lag));
    DIECAST_TRY(readLogits(BufferKind::DraftLogits, 1, sink));
  }
  return ok();
}

Status Engine::readLogits(BufferKind kind, size_t rows, const LogitsSink &sink) {
  std::vector<float> logits(kind == BufferKind::DraftLogits ? manifest.draftVocabularySize
                                                            : manifest.vocabularySize);
  for (size_t row = 0; row < rows; ++row) {
    DIECAST_TRY(runner.executor.readRow(kind, row, logits));
    if (std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); }))
      return explainNotANumber();
    DIECAST_TRY(sink(logits));
  }
  return ok();
}

} // namespace diecast::runtime
