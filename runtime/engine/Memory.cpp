// Shares the memory that a model leaves free among its pools.
#include "runtime/engine/Memory.h"

#include "runtime/support/Text.h"

namespace diecast::runtime {

/// Each pool holds one whole sequence. Long sequences need more pages of some pools than of others,
/// and short ones as many of each, so half of the rest is shared out in either way. What a pool
/// cannot use for `sequences` goes to the one with the longest window.
static std::vector<format::PoolSize> shareOut(const format::Manifest &manifest,
                                              const format::Plan &plan, uint64_t total,
                                              uint64_t sequences) {
  std::map<int64_t, uint64_t> pageBytes = pageBytesOf(plan);
  std::vector<format::PoolSize> pools;
  for (auto [window, bytes] : pageBytes) {
    format::Retention retention = retentionOf(plan, window);
    pools.push_back({retention, retention.mostPages(manifest.context)});
  }
  if (pools.empty())
    return pools;
  std::ranges::stable_sort(pools, {}, &format::PoolSize::pages);
  uint64_t least = bytesPerSequence(manifest, plan);
  uint64_t rest = total - least;
  uint64_t mostSequences = std::max(sequences, total / least);
  for (format::PoolSize &pool : std::span(pools).first(pools.size() - 1)) {
    uint64_t pages = pool.pages;
    uint64_t more = (pages * rest / least + rest / bytesPerPage(plan)) / 2;
    pool.pages = static_cast<int64_t>(std::min(pages + more, pages * mostSequences));
    total -= pool.pages * pageBytes[pool.retention.window];
  }
  pools.back().pages = static_cast<int64_t>(total / pageBytes[pools.back().retention.window]);
  return pools;
}

Result<std::vector<format::PoolSize>> choosePools(const format::Manifest &manifest,
                                                  const format::Plan &plan, Device &device,
                                                  std::optional<uint64_t> kvMemory,
                                                  uint64_t sequences) {
  uint64_t least = bytesPerSequence(manifest, plan);
  auto available = device.freeMemory();
  DIECAST_TRY(available);
  uint64_t spare = *available - std::min(*available, fixedBytes(plan));
  auto allocated = [&](uint64_t total) {
    return allocatedBytes(manifest, plan, shareOut(manifest, plan, total, sequences));
  };
  auto fits = [&](uint64_t total) { return total <= spare && allocated(total) <= *available; };

  // The rest is for the driver's graphs and its rounding, or for other programs.
  uint64_t affordable = spare - std::min(spare, *available / 16);
  uint64_t total =
      kvMemory && least != 0 ? *kvMemory : std::clamp(affordable, least, least * sequences);
  if (total < least)
    return fail("--kv-memory is ", describeBytes(total), ", but one sequence of ", manifest.context,
                " positions takes ", describeBytes(least), "; give at least ", least,
                ", or compile with a smaller --context");
  if (!kvMemory && !fits(total))
    total = least;
  if (!fits(total))
    return fail("too little ", device.isHost() ? "" : "device ", "memory: the model takes ",
                describeBytes(fixedBytes(plan)), " and its KV cache ", describeBytes(total),
                manifest.cpu || total > spare ? ""
                                              : concat(", or ", describeBytes(allocated(total)),
                                                       " in all as the driver rounds them up"),
                ", but ", device.name(), " has ", describeBytes(*available),
                " free; stop other programs that use it, or ",
                leastBytes(manifest, plan) <= *available ? "lower --kv-memory"
                                                         : adviseToFit(manifest, plan, *available));
  return shareOut(manifest, plan, total, sequences);
}

} // namespace diecast::runtime
