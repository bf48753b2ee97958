// Adds up the buffers of a plan.
#include "runtime/format/Footprint.h"

#include "runtime/support/Text.h"

namespace diecast::format {

std::map<int64_t, uint64_t> pageBytesOf(const Plan &plan) {
  std::map<int64_t, uint64_t> bytes;
  for (const Buffer &buffer : plan.buffers)
    if (buffer.kind == BufferKind::Cache)
      bytes[buffer.window] += buffer.bytes;
  return bytes;
}

uint64_t bytesPerPage(const Plan &plan) {
  uint64_t total = 0;
  for (auto [window, bytes] : pageBytesOf(plan))
    total += bytes;
  return total;
}

static bool isFixed(const Buffer &buffer) {
  return buffer.kind != BufferKind::Cache && !isAllocatedOnFirstUse(buffer.kind) &&
         buffer.kind != BufferKind::Results;
}

uint64_t fixedBytes(const Plan &plan) {
  uint64_t bytes = 0;
  for (const Buffer &buffer : plan.buffers)
    if (isFixed(buffer))
      bytes += buffer.bytes;
  return bytes;
}

Retention retentionOf(const Plan &plan, int64_t window) {
  Retention retention{window};
  for (const Entry &entry : plan.entries)
    retention.stepTokens = std::max<int64_t>(retention.stepTokens, entry.tokens);
  for (const Buffer &buffer : plan.buffers)
    if (buffer.workList && buffer.workList->window != 0 && !buffer.workList->foldsRanges)
      retention.alignment = std::max(retention.alignment, buffer.workList->rangePages);
  return retention;
}

uint64_t bytesPerSequence(const Manifest &manifest, const Plan &plan) {
  uint64_t total = 0;
  for (auto [window, bytes] : pageBytesOf(plan))
    total += bytes * retentionOf(plan, window).mostPages(manifest.context);
  return total;
}

/// NVIDIA's driver hands memory out in blocks of 2 MiB. Allocations of up to half a block share
/// blocks, in units of 512 bytes.
uint64_t allocatedBytes(const Manifest &manifest, const Plan &plan,
                        std::span<const PoolSize> pools) {
  uint64_t block = manifest.cpu ? 1 : 2 << 20;
  auto roundUp = [](uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit * unit; };
  uint64_t large = 0;
  uint64_t small = 0;
  for (const Buffer &buffer : plan.buffers) {
    uint64_t bytes = isFixed(buffer) ? buffer.bytes : 0;
    for (const PoolSize &pool : pools)
      if (buffer.kind == BufferKind::Cache && pool.retention.window == buffer.window)
        bytes = buffer.bytes * pool.pages;
    if (bytes > block / 2)
      large += roundUp(bytes, block);
    else
      small += roundUp(bytes, 512);
  }
  return large + roundUp(small, block);
}

static std::vector<PoolSize> poolsFor(const Plan &plan, int64_t sequences, int64_t positions) {
  std::vector<PoolSize> pools;
  for (auto [window, bytes] : pageBytesOf(plan)) {
    Retention retention = retentionOf(plan, window);
    pools.push_back({retention, sequences * retention.mostPages(positions)});
  }
  return pools;
}

uint64_t allocatedBytes(const Manifest &manifest, const Plan &plan, int64_t sequences) {
  return allocatedBytes(manifest, plan, poolsFor(plan, sequences, manifest.context));
}

uint64_t leastBytes(const Manifest &manifest, const Plan &plan) {
  return allocatedBytes(manifest, plan, 1);
}

/// The longest context of whole pages that fits, or 0.
static int64_t longestContext(const Manifest &manifest, const Plan &plan, uint64_t available) {
  auto fits = [&](int64_t pages) {
    return allocatedBytes(manifest, plan, poolsFor(plan, 1, pages * pageSize)) <= available;
  };
  int64_t most = 0;
  for (int64_t step = int64_t{1} << 30; step > 0; step /= 2)
    if (most + step < pagesFor(manifest.context) && fits(most + step))
      most += step;
  return most * pageSize;
}

std::string adviseToFit(const Manifest &manifest, const Plan &plan, uint64_t available) {
  std::string options;
  auto offer = [&](const auto &...words) {
    options += concat(options.empty() ? "" : " or ", words...);
  };
  if (int64_t context = longestContext(manifest, plan, available); context > 0)
    offer("--context ", context);
  uint64_t ownLayerBytes = manifest.layerWeightBytes / plan.gpus;
  // The head and the cache shrink too, which leaves room for what the exchanges take.
  for (uint64_t gpus = 2 * uint64_t{plan.gpus}; !manifest.cpu && gpus <= 8; gpus *= 2)
    if (leastBytes(manifest, plan) + manifest.layerWeightBytes / gpus <=
        available + ownLayerBytes) {
      offer("--gpus ", gpus);
      break;
    }

  // A scale for each 32 weights adds half a bit, and int4's finer matrices a quarter.
  auto bits = static_cast<double>(manifest.matrices.bits());
  auto fitsIn = [&](double newBits) {
    double saved = static_cast<double>(ownLayerBytes) * (1 - (newBits + 0.5) / bits);
    return saved > 0 && leastBytes(manifest, plan) - static_cast<uint64_t>(saved) <= available;
  };
  if (fitsIn(8))
    offer(manifest.cpu ? "--quant int8" : "--quant fp8");
  if (fitsIn(4.25))
    offer("--quant int4");
  // The scales of an fp8 cache add at most a sixteenth to a head of 64 or more.
  uint64_t cacheSaved = bytesPerSequence(manifest, plan) / 32 * 15;
  if (!manifest.cpu && !manifest.hasFp8Cache &&
      leastBytes(manifest, plan) - cacheSaved <= available)
    offer("--kv-dtype fp8");
  return options.empty() ? "compile a smaller model, or combine --quant with a smaller --context"
                         : "compile it with " + options;
}

std::string describeShortfall(const Manifest &manifest, const Plan &plan, uint64_t available) {
  if (uint64_t least = leastBytes(manifest, plan); least > available)
    return concat("the model does not fit: its weights and one sequence take ",
                  describeBytes(least), "; ", adviseToFit(manifest, plan, available));
  int64_t sequences = manifest.batch;
  while (allocatedBytes(manifest, plan, sequences) > available)
    --sequences;
  if (sequences == manifest.batch)
    return "";
  return concat("the model fits, with a smaller KV cache: at most ", sequences, " of the ",
                manifest.batch,
                " sequences can fill the context at once, and others wait their turn");
}

} // namespace diecast::format
