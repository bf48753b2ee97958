// Copies and launches share one queue, so a copy never disturbs a step that was queued before it.
#include "runtime/engine/Runner.h"

#include "runtime/engine/WorkList.h"

#include <algorithm>
#include <cstring>

namespace diecast::runtime {

using format::BufferKind;

/// The words of the Tokens or the Outputs.
template <typename Record>
static std::vector<int32_t> tableOf(const std::vector<Record> &records) {
  constexpr size_t width = sizeof(Record) / sizeof(int32_t);
  std::vector<int32_t> words((1 + records.size()) * width);
  words[0] = static_cast<int32_t>(records.size());
  for (size_t index = 0; index < records.size(); ++index)
    std::memcpy(&words[(1 + index) * width], &records[index], sizeof(Record));
  return words;
}

Runner::Runner(const format::Plan &plan, Device &device, WeightSource &weights)
    : executor(plan, device, weights), plan(plan), device(device) {
  for (const format::Entry &entry : plan.entries) {
    slots.resize(std::max<size_t>(slots.size(), entry.sequences));
    workLists[&entry] = workListsOf(plan, entry);
  }
}

Status Runner::queue(const Step &step) {
  DIECAST_TRY(prepare(step));
  DIECAST_TRY(launch(step));
  return expectResults(step);
}

Status Runner::upload(const Step &step) {
  DIECAST_TRY(prepare(step));
  return describe(step);
}

Status Runner::queueBody(const Step &step) {
  DIECAST_TRY(prepare(step));
  if (!step.drafting.empty()) {
    auto end = device.mark();
    DIECAST_TRY(end);
    drafted = *end;
  }
  return launch(step, Executor::Part::Body);
}

Result<std::vector<int32_t>> Runner::collectProposals(const Step &step) {
  if (!step.drafting.empty())
    DIECAST_TRY(device.wait(drafted));
  std::vector<int32_t> proposed;
  for (const Segment &segment : step.segments)
    for (int64_t depth = 0; segment.draws && depth <= segment.drafts; ++depth) {
      int64_t index =
          (slots[segment.slot].resultIndex + depth) % format::resultRingSize(plan.mostDrafts());
      bool isProposed = !step.drafting.empty() && depth < segment.drafts;
      proposed.push_back(isProposed ? executor.result(segment.slot, index).token : 0);
    }
  return proposed;
}

size_t Runner::maskWords() const { return plan.buffers[executor.find(BufferKind::Masks)].columns; }

Status Runner::queueHead(const Step &step, std::span<const Masks> masks) {
  for (const Masks &run : masks)
    DIECAST_TRY(
        executor.write<uint32_t>(executor.find(BufferKind::Masks), run.words, run.firstRow));
  DIECAST_TRY(executor.launch(*step.entry, step.phase, Executor::Part::Head));
  return expectResults(step);
}

/// Queues all that comes before the step's own pass.
Status Runner::prepare(const Step &step) {
  for (const SlotStart &each : step.starts)
    DIECAST_TRY(start(each));
  for (const TableChange &change : step.tableChanges)
    DIECAST_TRY(executor.write<int32_t>(executor.find(BufferKind::PageTables, change.window),
                                        change.pages, change.slot, change.first));
  DIECAST_TRY(prepareDraws(step));
  for (const Step &each : step.drafting)
    DIECAST_TRY(launch(each));
  return ok();
}

Status Runner::expectResults(const Step &step) {
  auto end = device.mark();
  DIECAST_TRY(end);
  Queued &added = queued.emplace_back(Queued{*end, {}});
  for (const Segment &segment : step.segments) {
    if (!segment.draws || step.entry->proposes)
      continue;
    Slot &slot = slots[segment.slot];
    slot.position = segment.position + segment.count() - segment.drafts;
    for (int64_t depth = 0; depth <= segment.drafts; ++depth) {
      added.results.emplace_back(segment.slot, slot.resultIndex);
      slot.resultIndex = (slot.resultIndex + 1) % format::resultRingSize(plan.mostDrafts());
    }
  }
  return ok();
}

Status Runner::prepareDraws(const Step &step) {
  for (const Segment &segment : step.segments) {
    Slot &slot = slots[segment.slot];
    int64_t draw = segment.position + segment.count() - segment.drafts - segment.promptTokens;
    if (segment.draws && changesBiases(slot.sampling, slot.draws, draw)) {
      slot.draws = draw;
      DIECAST_TRY(writeBiases(segment.slot));
    }
    size_t row = segment.slot * size_t{format::draftRingSize};
    if (!segment.guesses.empty())
      guesses.resize(std::max(guesses.size(), row + format::draftRingSize));
    for (int64_t position = segment.position; int32_t id : segment.guesses)
      guesses[row + ++position % format::draftRingSize] = id;
  }
  return update(executor.find(BufferKind::Drafts), guesses);
}

Status Runner::launch(const Step &step, Executor::Part part) {
  DIECAST_TRY(describe(step));
  return executor.launch(*step.entry, step.phase, part);
}

Status Runner::describe(const Step &step) {
  DIECAST_TRY(describeTokens(step));
  for (size_t buffer : workLists[step.entry])
    DIECAST_TRY(
        update(buffer, planWork(*plan.buffers[buffer].workList, step, device.hostThreads())));
  return ok();
}

Status Runner::start(const SlotStart &start) {
  Slot &slot = slots[start.slot];
  slot.position = 0;
  slot.draws = static_cast<int64_t>(start.ids.size() - start.promptTokens);
  slot.sampling = start.sampling;
  format::SequenceState state = stateFor(start.sampling);
  state.draws = static_cast<int32_t>(slot.draws);
  state.resultIndex = slot.resultIndex;
  size_t history = executor.find(BufferKind::History);
  size_t width = plan.buffers[history].columns;
  if (state.hasPenalties)
    DIECAST_TRY(executor.write<int32_t>(history, historyOf(start.ids, start.promptTokens, width),
                                        start.slot));
  if (state.hasBiases)
    DIECAST_TRY(writeBiases(start.slot));
  return executor.write<format::SequenceState>(executor.find(BufferKind::Sequences), {&state, 1},
                                               start.slot);
}

Status Runner::writeBiases(int32_t slot) {
  size_t biases = executor.find(BufferKind::Biases);
  return executor.write<float>(
      biases, biasesOf(slots[slot].sampling, slots[slot].draws, plan.buffers[biases].columns),
      slot);
}

Status Runner::describeTokens(const Step &step) {
  std::vector<format::StepToken> tokens;
  std::vector<format::StepOutput> outputs;
  for (const Segment &segment : step.segments) {
    int64_t offset = segment.position - (step.entry->proposes ? 0 : slots[segment.slot].position);
    if (segment.ids.empty())
      offset = segment.depth - step.entry->lag;
    for (int64_t index = 0; index < segment.count(); ++index)
      tokens.push_back({.slot = segment.slot,
                        .offset = static_cast<int32_t>(offset + index),
                        .id = segment.ids.empty() ? format::heldId : segment.ids[index],
                        .isLast = index + 1 == segment.count()});
    for (int64_t following = segment.drafts; segment.draws && following >= 0; --following)
      outputs.push_back({.token = static_cast<int32_t>(std::ssize(tokens) - 1 - following),
                         .slot = segment.slot,
                         .depth = static_cast<int32_t>(segment.depth + segment.drafts - following),
                         .following = static_cast<int32_t>(following)});
  }
  DIECAST_TRY(update(executor.find(BufferKind::Tokens), tableOf(tokens)));
  // An entry for one sequence computes its first output in any case, from a row that must exist.
  std::vector<int32_t> table = tableOf(outputs);
  table.resize(std::max(table.size(), 2 * sizeof(format::StepOutput) / sizeof(int32_t)));
  return update(executor.find(BufferKind::Outputs), std::move(table));
}

Status Runner::update(size_t buffer, std::vector<int32_t> words) {
  std::vector<int32_t> &last = uploaded[buffer];
  if (words == last)
    return ok();
  last = std::move(words);
  return executor.write<int32_t>(buffer, last);
}

Result<std::vector<format::StepResult>> Runner::collect() {
  Queued oldest = std::move(queued.front());
  queued.pop_front();
  DIECAST_TRY(device.wait(oldest.end));
  std::vector<format::StepResult> results;
  results.reserve(oldest.results.size());
  for (auto [slot, index] : oldest.results)
    results.push_back(executor.result(slot, index));
  return results;
}

} // namespace diecast::runtime
