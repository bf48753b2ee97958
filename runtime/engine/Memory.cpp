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

uint64_t leastBytes(const format::Manifest &manifest, const format::Plan &plan) {
  return fixedBytes(plan) + pagesPerSequence(manifest, plan) * bytesPerPage(plan);
}

/// The weights that quantizing is sure to shrink: all but the embedding and the head.
static uint64_t layerWeightBytes(const format::Manifest &manifest, const format::Plan &plan) {
  uint64_t bytes = 0;
  for (const format::Buffer &buffer : plan.buffers) {
    uint64_t rows = buffer.rows * (buffer.panels ? buffer.panels->rowsInPanel() : 1);
    if (buffer.kind == BufferKind::Weight && rows > 1 &&
        (rows < static_cast<uint64_t>(manifest.vocabularySize) ||
         rows >= static_cast<uint64_t>(manifest.vocabularySize) + 64))
      bytes += buffer.bytes;
  }
  return bytes;
}

std::string adviseToFit(const format::Manifest &manifest, const format::Plan &plan,
                        uint64_t available) {
  std::string options;
  auto offer = [&](const auto &...words) {
    options += concat(options.empty() ? "" : " or ", words...);
  };
  uint64_t spare = available - std::min(available, fixedBytes(plan));
  if (uint64_t pageBytes = bytesPerPage(plan); pageBytes != 0 && spare >= pageBytes)
    offer("--context ", spare / pageBytes * format::pageSize);

  // A scale for each 32 weights adds half a bit.
  auto bits = static_cast<double>(manifest.weightBits ? manifest.weightBits
                                                      : 8 * byteWidth(manifest.dtype));
  auto fitsIn = [&](double newBits) {
    double saved =
        static_cast<double>(layerWeightBytes(manifest, plan)) * (1 - (newBits + 0.5) / bits);
    return saved > 0 && leastBytes(manifest, plan) - static_cast<uint64_t>(saved) <= available;
  };
  if (fitsIn(8))
    offer(manifest.cpu ? "--quant int8" : "--quant fp8");
  if (fitsIn(4))
    offer("--quant int4");
  return options.empty() ? "compile a smaller model, or combine --quant with a smaller --context"
                         : "compile it with " + options;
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
                leastBytes(manifest, plan) <= *available ? "lower --kv-memory"
                                                         : adviseToFit(manifest, plan, *available));
  return count;
}

} // namespace diecast::runtime
