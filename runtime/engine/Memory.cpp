// How much device memory a plan takes, and how large the pools of KV pages are made.
#include "runtime/engine/Memory.h"

#include "runtime/support/Text.h"

#include <map>

namespace diecast::runtime {

using format::BufferKind;

/// The bytes of one page in all the caches of each pool, by the pool's window.
static std::map<int64_t, uint64_t> pageBytesOf(const format::Plan &plan) {
  std::map<int64_t, uint64_t> bytes;
  for (const format::Buffer &buffer : plan.buffers)
    if (buffer.kind == BufferKind::Cache)
      bytes[buffer.window] += buffer.bytes;
  return bytes;
}

/// Of one page in every pool.
static uint64_t bytesPerPage(const format::Plan &plan) {
  uint64_t total = 0;
  for (auto [window, bytes] : pageBytesOf(plan))
    total += bytes;
  return total;
}

uint64_t fixedBytes(const format::Plan &plan) {
  uint64_t bytes = 0;
  for (const format::Buffer &buffer : plan.buffers)
    if (buffer.kind != BufferKind::Cache && buffer.kind != BufferKind::Scores &&
        buffer.kind != BufferKind::Results)
      bytes += buffer.bytes;
  return bytes;
}

Retention retentionOf(const format::Plan &plan, int64_t window) {
  Retention retention{window};
  for (const format::Entry &entry : plan.entries)
    retention.stepTokens = std::max<int64_t>(retention.stepTokens, entry.tokens);
  for (const format::Buffer &buffer : plan.buffers)
    if (buffer.workList && buffer.workList->window != 0 && !buffer.workList->foldsRanges)
      retention.alignment = std::max(retention.alignment, buffer.workList->rangePages);
  return retention;
}

uint64_t bytesPerSequence(const format::Manifest &manifest, const format::Plan &plan) {
  uint64_t total = 0;
  for (auto [window, bytes] : pageBytesOf(plan))
    total += bytes * retentionOf(plan, window).mostPages(manifest.context);
  return total;
}

uint64_t leastBytes(const format::Manifest &manifest, const format::Plan &plan) {
  return fixedBytes(plan) + bytesPerSequence(manifest, plan);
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

/// Each pool holds one whole sequence. Long sequences need more pages of some pools than of others,
/// and short ones as many of each, so half of the rest is shared out in either way. What a pool
/// cannot use for `sequences` goes to the one with the longest window.
static std::vector<PoolSize> shareOut(const format::Manifest &manifest, const format::Plan &plan,
                                      uint64_t total, uint64_t sequences) {
  std::map<int64_t, uint64_t> pageBytes = pageBytesOf(plan);
  std::vector<PoolSize> pools;
  for (auto [window, bytes] : pageBytes) {
    Retention retention = retentionOf(plan, window);
    pools.push_back({retention, retention.mostPages(manifest.context)});
  }
  if (pools.empty())
    return pools;
  std::ranges::stable_sort(pools, {}, &PoolSize::pages);
  uint64_t least = bytesPerSequence(manifest, plan);
  uint64_t rest = total - least;
  uint64_t mostSequences = std::max(sequences, total / least);
  for (PoolSize &pool : std::span(pools).first(pools.size() - 1)) {
    uint64_t pages = pool.pages;
    uint64_t more = (pages * rest / least + rest / bytesPerPage(plan)) / 2;
    pool.pages = static_cast<int64_t>(std::min(pages + more, pages * mostSequences));
    total -= pool.pages * pageBytes[pool.retention.window];
  }
  pools.back().pages = static_cast<int64_t>(total / pageBytes[pools.back().retention.window]);
  return pools;
}

Result<std::vector<PoolSize>> choosePools(const format::Manifest &manifest,
                                          const format::Plan &plan, Device &device,
                                          std::optional<uint64_t> kvMemory, uint64_t sequences) {
  uint64_t least = bytesPerSequence(manifest, plan);
  auto available = device.freeMemory();
  DIECAST_TRY(available);
  uint64_t spare = *available - std::min(*available, fixedBytes(plan));

  // The rest is for the driver's graphs and its rounding, or for other programs.
  uint64_t affordable = spare - std::min(spare, *available / 16);
  uint64_t total =
      kvMemory && least != 0 ? *kvMemory : std::clamp(affordable, least, least * sequences);
  if (total < least)
    return fail("--kv-memory is ", describeBytes(total), ", but one sequence of ", manifest.context,
                " positions takes ", describeBytes(least), "; give at least ", least,
                ", or compile with a smaller --context");
  if (fixedBytes(plan) > *available || total > spare)
    return fail("too little ", device.isHost() ? "" : "device ", "memory: the model takes ",
                describeBytes(fixedBytes(plan)), " and its KV cache ", describeBytes(total),
                ", but ", device.name(), " has ", describeBytes(*available),
                " free; stop other programs that use it, or ",
                leastBytes(manifest, plan) <= *available ? "lower --kv-memory"
                                                         : adviseToFit(manifest, plan, *available));
  return shareOut(manifest, plan, total, sequences);
}

} // namespace diecast::runtime
