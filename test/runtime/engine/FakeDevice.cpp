// The toy model's cache holds a hash of each prefix, so a wrong page or position changes its
// output.
#include "test/runtime/engine/FakeDevice.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace diecast::test {

using format::BufferKind;

/// Logits have padding, which the host must skip.
constexpr uint64_t toyColumns = toyVocabulary + 24;
constexpr uint64_t toyPages = 5;

format::Manifest toyManifest() {
  format::Manifest manifest;
  manifest.vocabularySize = manifest.drawnAmong = toyVocabulary;
  manifest.context = toyContext;
  return manifest;
}

format::Plan toyPlan(int32_t window) {
  // Each buffer's index is its kind.
  format::Plan plan;
  auto add = [&](BufferKind kind, uint64_t bytes, uint64_t rows = 0, uint64_t columns = 0) {
    plan.buffers.push_back(
        {kind, "toy", bytes, rows, columns, {format::ElementType::F32}, {}, 0, {}, 0, {}});
  };
  add(BufferKind::Weight, 4096, 4, 256);
  add(BufferKind::Constant, 3);
  plan.buffers.back().content = {0, 128, 255};
  add(BufferKind::Arena, 64);
  add(BufferKind::Cache, format::pageSize * sizeof(int32_t));
  plan.buffers.back().window = window;
  add(BufferKind::Counters, 16);
  auto addWords = [&](BufferKind kind, uint64_t rows, uint64_t columns) {
    add(kind, rows * columns * sizeof(int32_t), rows, columns);
  };
  addWords(BufferKind::Tokens, 1 + 128, sizeof(format::StepToken) / sizeof(int32_t));
  addWords(BufferKind::Outputs, 1 + toySlots, sizeof(format::StepOutput) / sizeof(int32_t));
  addWords(BufferKind::WorkList, 3 + 16 * sizeof(format::WorkItem) / sizeof(int32_t), 1);
  plan.buffers.back().workList = {.window = window, .tileQueries = 64, .workers = 2};
  addWords(BufferKind::Sequences, toySlots, sizeof(format::SequenceState) / sizeof(int32_t));
  addWords(BufferKind::PageTables, toySlots, toyPages);
  plan.buffers.back().window = window;
  addWords(BufferKind::History, toySlots, toyColumns);
  addWords(BufferKind::Biases, toySlots, toyColumns);
  add(BufferKind::Results, sizeof(format::StepResult) * toySlots * format::resultRingSteps);
  addWords(BufferKind::Logits, toySlots, toyColumns);
  add(BufferKind::Scores, 128 * toyColumns * sizeof(float), 128, toyColumns);

  format::TensorMap map{format::ElementType::F16, 4, 250, 1024, 8, 64};
  format::Launch body{
      0,
      {3, 2, 1},
      {{0, uint64_t{1} << 33, map}, {static_cast<uint32_t>(BufferKind::WorkList), 0, {}}}};
  format::Launch scorer{0, {1, 1, 1}, {{static_cast<uint32_t>(BufferKind::Scores), 0, {}}}};
  plan.kernels.push_back({"toy", 128, 200'000});
  uint32_t largest = window == 0 ? 128 : 16;
  for (uint32_t tokens : {1, 4, 16, 64, 128})
    if (tokens <= largest)
      plan.entries.push_back({tokens, std::min<uint32_t>(tokens, toySlots), false, 0, {body}});
  for (uint32_t tokens : {16, 64, 128})
    if (tokens <= largest)
      plan.entries.push_back({tokens, toySlots, true, 0, {body, scorer}});
  return plan;
}

static uint32_t extendHash(uint32_t hash, uint32_t word) { return (hash * 31 + word) % 1'000'003; }

/// The token after `length` positions, from the cached hashes of those in the window.
static int32_t attend(int32_t length, int32_t window, const auto &cached) {
  uint32_t hash = 0;
  for (int32_t position = std::max(length - window, 0); position < length; ++position)
    hash = extendHash(hash, cached(position));
  return static_cast<int32_t>(hash % toyVocabulary);
}

int32_t toyNext(std::span<const int32_t> history, int32_t window) {
  std::vector<uint32_t> hashes;
  for (int32_t id : history)
    hashes.push_back(extendHash(hashes.empty() ? 1 : hashes.back(), id));
  return attend(static_cast<int32_t>(history.size()), window,
                [&](int32_t position) { return hashes[position]; });
}

Result<runtime::DeviceAddress> FakeDevice::allocate(uint64_t bytes) {
  return reinterpret_cast<runtime::DeviceAddress>(allocations.emplace_back(bytes, 0xcd).data());
}

Result<runtime::SharedMemory> FakeDevice::allocateShared(uint64_t bytes) {
  runtime::DeviceAddress address = *allocate(bytes);
  return runtime::SharedMemory{reinterpret_cast<void *>(address), address};
}

Status FakeDevice::upload(runtime::DeviceAddress target, uint64_t bytes,
                          const runtime::UploadSource &source) {
  ++uploads;
  std::vector<uint8_t> staged(bytes);
  DIECAST_TRY(source(0, staged));
  queue.emplace_back([=] { std::ranges::copy(staged, reinterpret_cast<uint8_t *>(target)); });
  return ok();
}

Status FakeDevice::download(runtime::DeviceAddress source, std::span<uint8_t> target) {
  DIECAST_TRY(wait(*mark()));
  std::memcpy(target.data(), reinterpret_cast<void *>(source), target.size());
  return ok();
}

Result<runtime::Device::Program>
FakeDevice::prepare(const format::Plan &, const format::Entry &entry,
                    std::span<const runtime::Placement> placements) {
  programs.push_back({entry, {placements.begin(), placements.end()}});
  return static_cast<Program>(programsPrepared++);
}

Status FakeDevice::launch(Program program, runtime::Phase phase) {
  queue.emplace_back([=, this] { execute(programs[static_cast<size_t>(program)], phase); });
  return ok();
}

Status FakeDevice::wait(Marker marker) {
  for (; done < static_cast<uint64_t>(marker); ++done) {
    queue.front()();
    queue.pop_front();
  }
  drains += queue.empty();
  return ok();
}

template <typename T>
static T *bufferAt(std::span<const runtime::Placement> placements, BufferKind kind) {
  return reinterpret_cast<T *>(placements[static_cast<size_t>(kind)].address);
}

/// The records of the Tokens or the Outputs.
template <typename Record>
static std::span<const Record> tableAt(std::span<const runtime::Placement> placements,
                                       BufferKind kind) {
  return {bufferAt<Record>(placements, kind) + 1,
          static_cast<size_t>(*bufferAt<int32_t>(placements, kind))};
}

void FakeDevice::execute(const Prepared &program, runtime::Phase phase) {
  auto at = [&]<typename T>(BufferKind kind, T) { return bufferAt<T>(program.placements, kind); };
  std::span tokens = tableAt<format::StepToken>(program.placements, BufferKind::Tokens);
  std::span outputs = tableAt<format::StepOutput>(program.placements, BufferKind::Outputs);
  format::SequenceState *states = at(BufferKind::Sequences, format::SequenceState{});
  steps.push_back({phase, program.entry.tokens, static_cast<int32_t>(tokens.size()),
                   static_cast<int32_t>(outputs.size()), states[tokens.front().slot]});

  auto cacheOf = [&](int32_t slot) {
    return [&, slot](int32_t position) -> uint32_t & {
      int32_t page = at(BufferKind::PageTables, 0)[slot * toyPages + position / format::pageSize];
      return at(BufferKind::Cache, 0U)[page * format::pageSize + position % format::pageSize];
    };
  };
  auto positionOf = [&](format::StepToken token) {
    return states[token.slot].position + token.offset;
  };
  for (format::StepToken token : tokens) {
    auto cached = cacheOf(token.slot);
    int32_t position = positionOf(token);
    cached(position) = extendHash(position == 0 ? 1 : cached(position - 1),
                                  token.id < 0 ? states[token.slot].token : token.id);
  }

  // Returns the likeliest token, or -1 for NaN.
  auto writeLogits = [&](BufferKind kind, size_t row, format::StepToken token) {
    float *logits = at(kind, 0.F) + row * toyColumns;
    int32_t length = positionOf(token) + 1;
    int32_t best = attend(length, window, cacheOf(token.slot));
    std::fill_n(logits, toyColumns, NAN);
    std::fill_n(logits, toyVocabulary, length == nanAfter ? NAN : 0);
    logits[best] = 1;
    return length == nanAfter ? -1 : best;
  };
  for (size_t row = 0; row < tokens.size() && program.entry.scores; ++row)
    writeLogits(BufferKind::Scores, row, tokens[row]);
  for (size_t row = 0; row < outputs.size(); ++row) {
    format::StepToken token = tokens[outputs[row].token];
    format::SequenceState &state = states[outputs[row].slot];
    int32_t drawn = writeLogits(BufferKind::Logits, row, token);
    at(BufferKind::Results,
       format::StepResult{})[token.slot * format::resultRingSteps + state.resultIndex]
        .token = drawn;
    state.position = positionOf(token) + 1;
    state.token = std::max(drawn, 0);
    state.resultIndex = (state.resultIndex + 1) % format::resultRingSteps;
    ++state.draws;
  }
}

} // namespace diecast::test
