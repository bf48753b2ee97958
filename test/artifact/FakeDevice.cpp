// The toy model's cache holds a hash of each prefix, so a wrong page or position changes its
// output.
#include "test/artifact/FakeDevice.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace diecast::test {

using format::BufferKind;
using format::EntryKind;
using format::StepStatus;

/// Logits have padding, which the host must skip.
constexpr uint64_t toyColumns = toyVocabulary + 24;
constexpr uint64_t toyPages = 5;

format::Manifest toyManifest() {
  format::Manifest manifest;
  manifest.vocabularySize = manifest.drawnAmong = toyVocabulary;
  manifest.context = toyContext;
  return manifest;
}

format::Plan toyPlan(bool onlySmallChunks) {
  // Each buffer's index is its kind.
  format::Plan plan;
  auto add = [&](BufferKind kind, uint64_t bytes, uint64_t rows = 0, uint64_t columns = 0) {
    plan.buffers.push_back(
        {kind, "toy", bytes, format::ElementType::F32, rows, columns, {}, 0, {}});
  };
  add(BufferKind::Weight, 4096, 4, 256);
  add(BufferKind::Constant, 3);
  plan.buffers.back().content = {0, 128, 255};
  add(BufferKind::Arena, 64);
  add(BufferKind::Cache, format::pageSize * sizeof(int32_t));
  add(BufferKind::Counters, 16);
  auto addWords = [&](BufferKind kind, uint64_t rows, uint64_t columns) {
    add(kind, rows * columns * sizeof(int32_t), rows, columns);
  };
  addWords(BufferKind::Roster, 1, format::rosterSlotsWord + toySlots);
  addWords(BufferKind::Ids, 128, 1);
  addWords(BufferKind::Sequences, toySlots, sizeof(format::SequenceState) / sizeof(int32_t));
  addWords(BufferKind::PageTables, toySlots, toyPages);
  addWords(BufferKind::History, toySlots, toyColumns);
  addWords(BufferKind::Biases, toySlots, toyColumns);
  add(BufferKind::Results, sizeof(format::StepResult) * toySlots * format::resultRingSize);
  addWords(BufferKind::Logits, toySlots, toyColumns);
  add(BufferKind::Scores, 128 * toyColumns * sizeof(float), 128, toyColumns);

  format::TensorMap map{format::ElementType::F16, 4, 250, 1024, 8, 64};
  format::Launch body{0, {3, 2, 1}, {{0, uint64_t{1} << 33, map}}};
  format::Launch scorer{0, {1, 1, 1}, {{static_cast<uint32_t>(BufferKind::Scores), 0, {}}}};
  plan.kernels.push_back({"toy", 128, 200'000});
  plan.entries.push_back({EntryKind::Decode, 1, {body}});
  plan.entries.push_back({EntryKind::Decode, toySlots, {body}});
  for (uint32_t tokens : {64, 128, 16}) {
    if (onlySmallChunks && tokens > 16)
      continue;
    plan.entries.push_back({EntryKind::Prefill, tokens, {body}});
    plan.entries.push_back({EntryKind::Score, tokens, {body, scorer}});
  }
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
  programs.push_back({&entry, {placements.begin(), placements.end()}});
  return static_cast<Program>(programsPrepared++);
}

Status FakeDevice::launch(Program program) {
  queue.emplace_back([this, program] { execute(programs[static_cast<size_t>(program)]); });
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

void FakeDevice::execute(const Prepared &program) {
  const int32_t *roster = bufferAt<int32_t>(program.placements, BufferKind::Roster);
  const int32_t *slots = roster + format::rosterSlotsWord;
  int32_t count = roster[format::rosterCountWord];
  steps.push_back(
      {program.entry->kind, program.entry->tokens, count,
       bufferAt<format::SequenceState>(program.placements, BufferKind::Sequences)[*slots]});
  for (int32_t row = 0; row < count; ++row)
    advance(program, row, slots[row]);
}

void FakeDevice::advance(const Prepared &program, int32_t row, int32_t slot) const {
  auto at = [&]<typename T>(BufferKind kind, T) { return bufferAt<T>(program.placements, kind); };
  format::SequenceState &state = at(BufferKind::Sequences, format::SequenceState{})[slot];
  auto cached = [&](int32_t position) -> uint32_t & {
    int32_t page = at(BufferKind::PageTables, 0)[slot * toyPages + position / format::pageSize];
    return at(BufferKind::Cache, 0U)[page * format::pageSize + position % format::pageSize];
  };
  if (state.count == 0)
    return;
  const int32_t *ids =
      program.entry->kind == EntryKind::Decode ? &state.token : at(BufferKind::Ids, 0);
  for (int32_t token = 0, position = state.position; token < state.count; ++token, ++position)
    cached(position) = extendHash(position == 0 ? 1 : cached(position - 1), ids[token]);

  auto writeLogits = [&](float *logits, int32_t length) {
    std::fill_n(logits, toyColumns, NAN);
    std::fill_n(logits, toyVocabulary, length == nanAfter ? NAN : 0);
    logits[attend(length, window, cached)] = 1;
  };
  if (program.entry->kind == EntryKind::Score) {
    for (int32_t token = 0; token < state.count; ++token)
      writeLogits(at(BufferKind::Scores, 0.F) + token * toyColumns, state.position + token + 1);
    return;
  }

  state.position += state.count;
  writeLogits(at(BufferKind::Logits, 0.F) + row * toyColumns, state.position);
  state.token = attend(state.position, window, cached);
  StepStatus status = state.position == nanAfter                ? StepStatus::NotANumber
                      : state.stopAtEos && state.token == eosId ? StepStatus::Eos
                      : state.draws + 1 == state.drawLimit      ? StepStatus::Limit
                                                                : StepStatus::Running;
  int32_t place = slot * format::resultRingSize + state.draws++ % format::resultRingSize;
  format::StepResult &result = at(BufferKind::Results, format::StepResult{})[place];
  result.token = state.token;
  result.status = static_cast<int32_t>(status);
  state.count = status == StepStatus::Running;
}

} // namespace diecast::test
