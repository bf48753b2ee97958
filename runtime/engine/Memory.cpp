// How much device memory a plan takes, and how large the pool of KV pages is made.
#include "runtime/engine/Memory.h"

#include "runtime/support/Text.h"

namespace diecast::runtime {

using format::BufferKind;

uint64_t bytesPerPage(const format::Plan &plan) {
  uint64_t bytes = 0;
  for (const format::Buffer &buffer : plan.buffers)
    if (buffer.kind == BufferKind::Cache)
      bytes += buffer.bytes;
  return bytes;
}

uint64_t fixedBytes(const format::Plan &plan) {
  uint64_t bytes = 0;
  for (const format::Buffer &buffer : plan.buffers)
    if (buffer.kind != BufferKind::Cache && buffer.kind != BufferKind::Scores &&
        buffer.kind != BufferKind::Results)
      bytes += buffer.bytes;
  return bytes;
}

Reach reachOf(const format::Manifest &manifest, const format::Plan &plan) {
  Reach reach{manifest.window};
  for (const format::Entry &entry : plan.entries)
    if (entry.kind != format::EntryKind::Decode)
      reach.chunk = std::max<int64_t>(reach.chunk, entry.tokens);
  return reach;
}

uint64_t pagesPerSequence(const format::Manifest &manifest, const format::Plan &plan) {
  return reachOf(manifest, plan).mostPages(manifest.context);
}

Result<uint64_t> choosePageCount(const format::Manifest &manifest, const format::Plan &plan,
                                 Device &device, std::optional<uint64_t> kvMemory,
                                 uint64_t sequences) {
  uint64_t pageBytes = bytesPerPage(plan);
  uint64_t least = pagesPerSequence(manifest, plan);
  auto available = device.freeMemory();
  DIECAST_TRY(available);
  uint64_t spare = *available - std::min(*available, fixedBytes(plan));

  uint64_t count = least * sequences;
  if (pageBytes != 0 && kvMemory) {
    count = *kvMemory / pageBytes;
  } else if (pageBytes != 0) {
    // The rest is for the driver's graphs and its rounding, or for other programs.
    uint64_t affordable = spare - std::min(spare, *available / 16);
    count = std::clamp(affordable / pageBytes, least, count);
  }
  if (count < least)
    return fail("--kv-memory is ", describeBytes(kvMemory.value_or(0)), ", but one sequence of ",
                manifest.context, " positions takes ", describeBytes(least * pageBytes),
                "; give at least ", least * pageBytes, ", or compile with a smaller --context");
  if (fixedBytes(plan) > *available || count * pageBytes > spare)
    return fail("too little ", device.isHost() ? "" : "device ", "memory: the model takes ",
                describeBytes(fixedBytes(plan)), " and its KV cache ",
                describeBytes(count * pageBytes), ", but ", device.name(), " has ",
                describeBytes(*available), " free; stop other programs that use it, or ",
                count > least ? "lower --kv-memory" : "compile a smaller model or --context");
  return count;
}

} // namespace diecast::runtime
