// The generation loop. The device samples and advances the sequence by itself; on a GPU the host
// keeps one step queued ahead, and reads each token while the next is being computed.
#include "runtime/engine/Engine.h"

#include "runtime/support/Text.h"

#include <algorithm>
#include <cmath>

namespace diecast::runtime {

using format::BufferKind;
using format::EntryKind;
using format::StepStatus;

/// Below this, dividing a logit by the temperature could overflow. The draw is the greedy one.
constexpr double smallestTemperature = 1e-30;

static Error notANumber() {
  return fail("the model's logits are NaN: a weight is NaN, or activations overflow; check the "
              "checkpoint, and if it is f16 compile with --dtype bf16");
}

Status checkIds(const format::Manifest &manifest, std::span<const int32_t> ids) {
  if (ids.empty())
    return fail("the prompt is empty; give at least one token");
  if (std::ssize(ids) > manifest.context)
    return fail("the prompt has ", ids.size(), " tokens, but the context holds ", manifest.context,
                "; shorten it, or compile with a larger --context");
  for (int32_t id : ids)
    if (id < 0 || id >= manifest.vocabularySize)
      return fail("the id ", id, " is outside the vocabulary; ids run from 0 to ",
                  manifest.vocabularySize - 1);
  return ok();
}

Result<Engine> Engine::load(const format::Manifest &manifest, const format::Plan &plan,
                            Device &device, WeightSource &weights,
                            std::optional<uint64_t> kvMemory) {
  uint64_t pageBytes = bytesPerPage(plan);
  uint64_t sequencePages = pagesFor(manifest.context);
  uint64_t pageCount = kvMemory && pageBytes != 0 ? *kvMemory / pageBytes : sequencePages;
  if (pageCount < sequencePages)
    return fail("--kv-memory is ", describeBytes(*kvMemory), ", but one sequence of ",
                manifest.context, " positions takes ", describeBytes(sequencePages * pageBytes),
                "; give at least ", sequencePages * pageBytes,
                ", or compile with a smaller --context");

  auto available = device.freeMemory();
  DIECAST_TRY(available);
  uint64_t cacheBytes = pageCount * pageBytes;
  if (cacheBytes > *available || fixedBytes(plan) > *available - cacheBytes)
    return fail("too little ", device.isHost() ? "" : "device ", "memory: the model takes ",
                describeBytes(fixedBytes(plan)), " and its KV cache ", describeBytes(cacheBytes),
                ", but ", device.name(), " has ", describeBytes(*available),
                " free; stop other programs that use it, or ",
                pageCount > sequencePages ? "lower --kv-memory"
                                          : "compile a smaller model or --context");

  Engine engine(manifest, plan, device, weights, pageCount);
  DIECAST_TRY(engine.executor.load(pageCount));
  return engine;
}

/// The smallest bucket that holds `tokens`, or else the largest.
const format::Entry &Engine::chooseEntry(EntryKind kind, size_t tokens) const {
  return *std::ranges::min_element(plan.entries, {}, [&](const format::Entry &entry) {
    int64_t spare = static_cast<int64_t>(entry.tokens) - static_cast<int64_t>(tokens);
    return std::tuple(entry.kind != kind, spare < 0, std::abs(spare));
  });
}

Status Engine::writePageTable(const PagePool::Lease &lease) {
  // A model without attention has no cache, and so no table.
  if (bytesPerPage(plan) == 0)
    return ok();
  // A tile of attention may reach past the last position, so the whole table names real pages.
  std::vector<int32_t> table = lease.pages();
  table.resize(executor.buffer(BufferKind::PageTable).bytes / sizeof(int32_t),
               lease.pages().back());
  return executor.write<int32_t>(BufferKind::PageTable, table);
}

Result<size_t> Engine::queueChunk(EntryKind kind, std::span<const int32_t> ids, size_t position,
                                  format::SequenceState state) {
  const format::Entry &entry = chooseEntry(kind, ids.size() - position);
  size_t count = std::min<size_t>(entry.tokens, ids.size() - position);
  state.position = static_cast<int32_t>(position);
  state.count = static_cast<int32_t>(count);
  DIECAST_TRY(executor.write(BufferKind::Ids, ids.subspan(position, count)));
  DIECAST_TRY(executor.write<format::SequenceState>(BufferKind::Sequence, {&state, 1}));
  DIECAST_TRY(executor.launch(entry));
  return count;
}

Result<Finish> Engine::generate(std::span<const int32_t> prompt, const Sampling &sampling,
                                const TokenSink &sink) {
  DIECAST_TRY(checkIds(manifest, prompt));
  int64_t drawLimit = std::min(sampling.maxTokens, manifest.context - std::ssize(prompt));
  if (drawLimit <= 0)
    return Finish::Length;

  PagePool::Lease lease(pool, pagesFor(std::ssize(prompt) + drawLimit));
  DIECAST_TRY(writePageTable(lease));

  format::SequenceState state{};
  state.drawLimit = static_cast<int32_t>(drawLimit);
  state.stopAtEos = !sampling.ignoreEos;
  if (sampling.temperature >= smallestTemperature)
    state.temperature =
        static_cast<float>(std::min<double>(sampling.temperature, 1 / smallestTemperature));
  state.seedLow = static_cast<uint32_t>(sampling.seed);
  state.seedHigh = static_cast<uint32_t>(sampling.seed >> 32);

  // Every chunk samples. Writing the state anew for each one discards all draws but the last.
  for (size_t position = 0; position < prompt.size();) {
    auto count = queueChunk(EntryKind::Prefill, prompt, position, state);
    DIECAST_TRY(count);
    position += *count;
  }
  return decode(state.drawLimit, sink);
}

Result<Finish> Engine::decode(int32_t drawLimit, const TokenSink &sink) {
  const format::Entry &step = chooseEntry(EntryKind::Decode, 1);
  // The host would run a step that it queued ahead before it showed the token, and might not need
  // it.
  int32_t lookAhead = device.isHost() ? 0 : 1;
  std::array<Device::Marker, 2> drawn{};
  for (int32_t draw = 0, queued = 0; draw < drawLimit; ++draw) {
    for (; queued <= draw + lookAhead && queued < drawLimit; ++queued) {
      // Prefill has made the first draw.
      if (queued > 0)
        DIECAST_TRY(executor.launch(step));
      auto marker = device.mark();
      DIECAST_TRY(marker);
      drawn[queued % drawn.size()] = *marker;
    }
    DIECAST_TRY(device.wait(drawn[draw % drawn.size()]));

    auto [token, status] = executor.result(draw);
    if (status == static_cast<int32_t>(StepStatus::NotANumber))
      return notANumber();
    if (status == static_cast<int32_t>(StepStatus::Eos))
      return Finish::Eos;
    StepStatus expected = draw + 1 < drawLimit ? StepStatus::Running : StepStatus::Limit;
    if (status != static_cast<int32_t>(expected) || token < 0 || token >= manifest.vocabularySize)
      return fail("internal error: the sampler gave id ", token, " and status ", status,
                  " for draw ", draw + 1, " of ", drawLimit);

    auto proceed = sink(token);
    DIECAST_TRY(proceed);
    if (!*proceed)
      return Finish::Cancelled;
  }
  return Finish::Length;
}

Status Engine::score(std::span<const int32_t> ids, size_t prefillCount, const LogitsSink &sink) {
  DIECAST_TRY(checkIds(manifest, ids));
  prefillCount = std::min(prefillCount, ids.size());
  PagePool::Lease lease(pool, pagesFor(std::ssize(ids)));
  DIECAST_TRY(writePageTable(lease));

  format::SequenceState state{};
  state.drawLimit = 1;
  for (size_t position = 0; position < ids.size();) {
    bool prefill = position < prefillCount;
    auto count = prefill ? queueChunk(EntryKind::Score, ids.first(prefillCount), position, state)
                         : queueChunk(EntryKind::Decode, ids, position, state);
    DIECAST_TRY(count);
    DIECAST_TRY(readLogits(prefill ? BufferKind::Scores : BufferKind::Logits, *count, sink));
    position += *count;
  }
  return ok();
}

Status Engine::readLogits(BufferKind kind, size_t rows, const LogitsSink &sink) {
  uint64_t stride = executor.buffer(kind).columns;
  std::vector<float> logits(manifest.vocabularySize);
  for (size_t row = 0; row < rows; ++row) {
    DIECAST_TRY(executor.read(kind, row * stride, logits));
    if (std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); }))
      return notANumber();
    DIECAST_TRY(sink(logits));
  }
  return ok();
}

} // namespace diecast::runtime
