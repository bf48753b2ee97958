// Allocates and fills the plan's buffers, and keeps one prepared program for each entry.
#include "runtime/engine/Executor.h"

#include "runtime/support/Text.h"
#include "runtime/weights/Shards.h"

#include <algorithm>
#include <cstring>
#include <future>

namespace diecast::runtime {

using format::BufferKind;

/// One thread copies out of the page cache at a fraction of the speed of the bus, so several share
/// a large part.
static Status readInParallel(const WeightSource &weights, const format::Buffer &weight,
                             uint32_t rank, uint64_t offset, std::span<uint8_t> part) {
  constexpr size_t shareBytes = size_t{4} << 20;
  std::vector<std::future<Status>> helpers;
  for (; part.size() > shareBytes; offset += shareBytes, part = part.subspan(shareBytes))
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, [&, offset, part] {
      return readShard(weights, weight, rank, offset, part.first(shareBytes));
    }));
  DIECAST_TRY(readShard(weights, weight, rank, offset, part));
  for (std::future<Status> &helper : helpers)
    DIECAST_TRY(helper.get());
  return ok();
}

Status Executor::load(std::span<const format::PoolSize> pools) {
  // Allocating comes first, so that a lack of memory shows before the long upload.
  std::vector<size_t> allocated;
  for (size_t index = 0; index < plan.buffers.size(); ++index) {
    const format::Buffer &buffer = plan.buffers[index];
    indexOfKind[{buffer.kind, buffer.window}] = index;
    if (buffer.kind == BufferKind::Weight && device.isHost()) {
      auto mapped = weights.map(buffer);
      DIECAST_TRY(mapped);
      placements[index].address = reinterpret_cast<DeviceAddress>(*mapped);
    }
    if (placements[index].address == 0 && !isAllocatedOnFirstUse(buffer.kind)) {
      auto pool =
          std::ranges::find(pools, buffer.window, [](auto &each) { return each.retention.window; });
      DIECAST_TRY(
          place(index, buffer.kind == BufferKind::Cache && pool != pools.end() ? pool->pages : 1));
      allocated.push_back(index);
    }
  }
  for (size_t index : allocated)
    DIECAST_TRY(fill(index));
  return ok();
}

Status Executor::place(size_t index, uint64_t pages) {
  const format::Buffer &buffer = plan.buffers[index];
  if (buffer.kind == BufferKind::Results) {
    auto shared = device.allocateShared(buffer.bytes);
    DIECAST_TRY(shared);
    results = static_cast<const format::StepResult *>(shared->host);
    placements[index] = {shared->address};
    return ok();
  }
  auto address = buffer.kind == BufferKind::Cache ? device.allocateCache(buffer.bytes * pages)
                                                  : device.allocate(buffer.bytes);
  DIECAST_TRY(address);
  placements[index] = {*address, pages};
  return ok();
}

Status Executor::fill(size_t index) {
  const format::Buffer &buffer = plan.buffers[index];
  switch (buffer.kind) {
  case BufferKind::Weight:
    for (uint32_t rank = 0; rank < plan.gpus; ++rank)
      DIECAST_TRY(device.uploadToRank(rank, placements[index].address, tensorBytes(buffer),
                                      [&](uint64_t offset, std::span<uint8_t> part) {
                                        return readInParallel(weights, buffer, rank, offset, part);
                                      }));
    return ok();
  case BufferKind::Rank:
    for (uint32_t rank = 0; rank < plan.gpus; ++rank)
      DIECAST_TRY(device.uploadToRank(rank, placements[index].address, sizeof(rank),
                                      [&](uint64_t, std::span<uint8_t> part) {
                                        std::memcpy(part.data(), &rank, sizeof(rank));
                                        return ok();
                                      }));
    return ok();
  case BufferKind::Constant:
    return writeBytes(index, buffer.content.data(), buffer.content.size());
  // Past the end of a short step, these must still name ids, slots and pages.
  case BufferKind::Tokens:
  case BufferKind::Outputs:
  case BufferKind::Sequences:
  case BufferKind::Drafts:
  case BufferKind::PageTables:
  case BufferKind::Counters:
  case BufferKind::Masks:
  case BufferKind::Flags:
    return writeBytes(index, std::vector<uint8_t>(buffer.bytes).data(), buffer.bytes);
  default:
    return ok();
  }
}

format::Entry Executor::partOf(format::Entry entry, Part part) const {
  std::vector<format::Launch> &launches = entry.launches;
  auto head = std::ranges::find_if(launches, [&](const format::Launch &launch) {
    return std::ranges::count(launch.arguments, find(BufferKind::Masks),
                              &format::Argument::buffer) != 0;
  });
  if (part == Part::Body)
    launches.erase(head, launches.end());
  else if (part == Part::Head)
    launches.erase(launches.begin(), head);
  return entry;
}

Status Executor::launch(const format::Entry &entry, Phase phase, Part part) {
  auto found = programs.find({&entry, part});
  if (found == programs.end()) {
    for (const format::Launch &launch : entry.launches)
      for (const format::Argument &argument : launch.arguments)
        if (placements[argument.buffer].address == 0)
          DIECAST_TRY(place(argument.buffer, 1));
    auto program = device.prepare(plan, partOf(entry, part), placements);
    DIECAST_TRY(program);
    found = programs.emplace(std::pair(&entry, part), *program).first;
  }
  DIECAST_TRY(device.launch(found->second, phase));
  return weights.checkUnchanged();
}

Status Executor::readRow(BufferKind kind, uint64_t row, std::span<float> values) {
  size_t index = find(kind);
  return device.download(placements[index].address +
                             row * plan.buffers[index].columns * sizeof(float),
                         {reinterpret_cast<uint8_t *>(values.data()), values.size_bytes()});
}

size_t Executor::find(BufferKind kind, int64_t window) const {
  auto found = indexOfKind.find({kind, window});
  return found == indexOfKind.end() ? plan.buffers.size() : found->second;
}

Status Executor::writeBytes(size_t index, const void *data, size_t bytes, uint64_t offset) {
  if (offset + bytes > plan.buffers[index].bytes)
    return fail("internal error: a step overruns the buffer ", plan.buffers[index].name);
  return device.upload(
      placements[index].address + offset, bytes, [&](uint64_t done, std::span<uint8_t> part) {
        std::memcpy(part.data(), static_cast<const uint8_t *>(data) + done, part.size());
        return ok();
      });
}

} // namespace diecast::runtime
