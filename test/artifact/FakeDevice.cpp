// The toy model's cache holds the ids themselves, so a wrong page or position changes its output.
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

format::Manifest toyManifest() {
  format::Manifest manifest;
  manifest.vocabularySize = toyVocabulary;
  manifest.context = toyContext;
  return manifest;
}

format::Plan toyPlan() {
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
  add(BufferKind::Sequence, sizeof(format::SequenceState));
  add(BufferKind::Ids, 128 * sizeof(int32_t));
  add(BufferKind::PageTable, 5 * sizeof(int32_t));
  add(BufferKind::Results, format::resultRingSize * sizeof(format::StepResult));
  add(BufferKind::Logits, toyColumns * sizeof(float), 1, toyColumns);
  add(BufferKind::Scores, 128 * toyColumns * sizeof(float), 128, toyColumns);

  format::TensorMap map{format::ElementType::F16, 4, 250, 1024, 8, 64};
  format::Launch body{0, {3, 2, 1}, {{0, uint64_t{1} << 33, map}}};
  format::Launch scorer{0, {1, 1, 1}, {{static_cast<uint32_t>(BufferKind::Scores), 0, {}}}};
  plan.kernels.push_back({"toy", 128, 200'000});
  plan.entries.push_back({EntryKind::Decode, 1, {body}});
  for (uint32_t tokens : {64, 128, 16}) {
    plan.entries.push_back({EntryKind::Prefill, tokens, {body}});
    plan.entries.push_back({EntryKind::Score, tokens, {body, scorer}});
  }
  return plan;
}

int32_t toyNext(std::span<const int32_t> history) {
  uint32_t hash = 1;
  for (int32_t id : history)
    hash = (hash * 31 + id) % 1'000'003;
  return static_cast<int32_t>(hash % toyVocabulary);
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

void FakeDevice::execute(const Prepared &program) {
  auto at = [&]<typename T>(BufferKind kind, T) {
    return reinterpret_cast<T *>(program.placements[static_cast<size_t>(kind)].address);
  };
  format::SequenceState &state = *at(BufferKind::Sequence, format::SequenceState{});
  int32_t *ids = at(BufferKind::Ids, 0);
  auto cached = [&](int32_t position) -> int32_t & {
    int32_t page = at(BufferKind::PageTable, 0)[position / format::pageSize];
    return at(BufferKind::Cache, 0)[page * format::pageSize + position % format::pageSize];
  };

  steps.push_back({program.entry->kind, program.entry->tokens, state});
  if (state.count == 0)
    return;
  for (int32_t token = 0; token < state.count; ++token)
    cached(state.position + token) = ids[token];
  std::vector<int32_t> history(state.position + state.count);
  for (int32_t position = 0; position < std::ssize(history); ++position)
    history[position] = cached(position);

  auto writeLogits = [&](float *row, int32_t length) {
    std::fill_n(row, toyColumns, NAN);
    std::fill_n(row, toyVocabulary, length == nanAfter ? NAN : 0);
    row[toyNext(std::span(history).first(length))] = 1;
  };
  if (program.entry->kind == EntryKind::Score) {
    for (int32_t token = 0; token < state.count; ++token)
      writeLogits(at(BufferKind::Scores, 0.F) + token * toyColumns, state.position + token + 1);
    return;
  }

  state.position += state.count;
  writeLogits(at(BufferKind::Logits, 0.F), state.position);
  ids[0] = toyNext(history);
  StepStatus status = state.position == nanAfter           ? StepStatus::NotANumber
                      : state.stopAtEos && ids[0] == eosId ? StepStatus::Eos
                      : state.draws + 1 == state.drawLimit ? StepStatus::Limit
                                                           : StepStatus::Running;
  at(BufferKind::Results, format::StepResult{})[state.draws++ % format::resultRingSize] = {
      ids[0], static_cast<int32_t>(status)};
  state.count = status == StepStatus::Running;
}

} // namespace diecast::test
