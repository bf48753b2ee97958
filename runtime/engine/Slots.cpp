// Copies and launches share one queue, so a copy never disturbs a step that was queued before it.
#include "runtime/engine/Slots.h"

#include <algorithm>

namespace diecast::runtime {

using format::BufferKind;

const format::Entry &Slots::entryFor(format::EntryKind kind, size_t tokens) const {
  return *std::ranges::min_element(plan.entries, {}, [&](const format::Entry &entry) {
    int64_t spare = static_cast<int64_t>(entry.tokens) - static_cast<int64_t>(tokens);
    return std::tuple(entry.kind != kind, spare < 0, std::abs(spare));
  });
}

Status Slots::cover(int32_t slot, PagePool::Lease &lease, int64_t begin, int64_t end) {
  auto [first, pages] = lease.cover(begin, end);
  return executor.write(BufferKind::PageTables, pages, slot, first);
}

Status Slots::prepareSampler(int32_t slot, const Sampling &sampling,
                             std::span<const int32_t> prompt) {
  format::SequenceState state = stateFor(sampling);
  size_t width = executor.buffer(BufferKind::History).columns;
  if (state.hasPenalties)
    DIECAST_TRY(executor.write<int32_t>(BufferKind::History, historyOf(prompt, width), slot));
  if (state.hasBiases)
    DIECAST_TRY(executor.write<float>(BufferKind::Biases, biasesOf(sampling, width), slot));
  return ok();
}

Status Slots::queueChunk(const format::Entry &entry, int32_t slot, std::span<const int32_t> ids,
                         format::SequenceState state) {
  state.count = static_cast<int32_t>(ids.size());
  if (entry.kind == format::EntryKind::Decode)
    state.token = ids.front();
  else
    DIECAST_TRY(executor.write(BufferKind::Ids, ids));
  DIECAST_TRY(executor.write<format::SequenceState>(BufferKind::Sequences, {&state, 1}, slot));
  return launch(entry, {&slot, 1});
}

Status Slots::queueDecode(std::span<const int32_t> slots) {
  return launch(entryFor(format::EntryKind::Decode, slots.size()), slots);
}

Status Slots::launch(const format::Entry &entry, std::span<const int32_t> slots) {
  static_assert(format::rosterCountWord == 0 && format::rosterSlotsWord == 1);
  if (roster.empty() || !std::ranges::equal(std::span(roster).subspan(1), slots)) {
    roster.assign(1, static_cast<int32_t>(slots.size()));
    roster.insert(roster.end(), slots.begin(), slots.end());
    DIECAST_TRY(executor.write<int32_t>(BufferKind::Roster, roster));
  }
  return executor.launch(entry);
}

} // namespace diecast::runtime
