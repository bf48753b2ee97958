// The cost of attention: that of the busiest SM's items, together with that of reading the cache.

#include "passes/h100/schedule/Cost.h"

using llvm::divideCeilSigned;

namespace diecast {
namespace {

class ItemPricer {
public:
  ItemPricer(const AttentionShape &shape, tile::AttentionScheduleAttr schedule,
             const card::Fitted &card)
      : shape(shape), card(card), queries(static_cast<double>(schedule.getQueries())),
        keys(static_cast<double>(schedule.getKeys())), width(static_cast<double>(shape.width())),
        stages(static_cast<double>(schedule.getStages())), isStaggered(schedule.getStaggered()) {}

  double iterationsOf(const format::WorkItem &item) const {
    return std::ceil(item.pageCount * format::pageSize / keys);
  }

  /// What an iteration takes of an SM that has this many blocks.
  double iterationSeconds(int64_t residents) const {
    double warpgroups = queries / tile::warpgroupRows;
    // The part of the softmax that the tensor cores do not hide, by FlashAttention-3's ablations.
    // Two blocks hide each other's as two staggered warpgroups do.
    double exposed = residents > 1 ? 0.5 : (warpgroups == 1 ? 1 : 0.8) - (isStaggered ? 0.3 : 0);
    // Each slice of the values takes the product with all slices of the keys again.
    auto slices = static_cast<double>(shape.slices());
    double arithmetic = slices * (card.tensorClocks((1 + slices) * queries * keys * width) +
                                  exposed * scalarClocks());
    // An e4m3 cache moves as much: its values are widened there, and its queries are two terms.
    double sharedBytes = (1 + warpgroups) * 4 * keys * width + 2 * queries * width;
    double clocks = std::max(arithmetic, sharedBytes / card::sharedBytesPerClock);
    return std::max({clocks / card::clocksPerSecond,
                     card::copySeconds / stages / static_cast<double>(residents),
                     keys * positionBytes() / card.cacheBytesPerSecond});
  }

  /// A split ends with a fence and an atomic. The last then loads the partial results, of a query
  /// for each warp and of 16 splits at a time.
  double waitSeconds(const format::WorkItem &item) const {
    if (item.splitCount == 1)
      return card.itemSeconds;
    double warps = queries / tile::warpgroupRows * tile::warpgroupWarps;
    double merging = item.split + 1 < item.splitCount
                         ? 0
                         : std::ceil(item.queryCount / warps) * std::ceil(item.splitCount / 16.0);
    return card.itemSeconds + card::fenceSeconds + (1 + merging) * card::roundTripSeconds;
  }

  /// A sequence's last tile reads all its pages, so those of the other tiles come from L2.
  double memoryBytes(const format::WorkItem &item) const {
    bool isLast = item.firstQuery + item.queryCount == item.tokenCount * shape.groupSize;
    return (isLast ? item.pageCount * format::pageSize * positionBytes() : 0) +
           static_cast<double>(4 * shape.headSize * item.queryCount);
  }

private:
  double positionBytes() const { return static_cast<double>(shape.positionBytes()); }

  double scalarClocks() const {
    if (!shape.hasE4M3Cache)
      return card.softmaxFactor * queries * keys / card::exponentialsPerClock;
    // Of a thread for a page, as counted in the machine code for heads of 128 and 256.
    double instructions = 120 + 3.2 * width;
    return instructions * 2 * queries / card::instructionsPerClock;
  }

  const AttentionShape &shape;
  const card::Fitted &card;
  double queries, keys, width, stages;
  bool isStaggered;
};

/// The runtime cuts the real list. This one is like it for a step whose sequences are all alike: a
/// tile is split where it is longer than an SM's share, and the longest items are dealt first.
DealtItems dealEvenly(const AttentionShape &shape, tile::AttentionScheduleAttr schedule,
                      int64_t longest, int64_t blockCount) {
  int64_t queries = shape.tokens * shape.groupSize;
  int64_t iterations = divideCeilSigned(longest, schedule.getKeys());
  int64_t share =
      std::max({divideCeilSigned(iterations * shape.queryTiles(schedule.getQueries()), blockCount),
                divideCeilSigned(iterations, schedule.getSplits()),
                schedule.getLeastIterations()}) *
      (schedule.getKeys() / format::pageSize);
  DealtItems blocks(blockCount);
  int64_t dealt = 0;
  for (int64_t tile = divideCeilSigned(queries, schedule.getQueries()); tile-- > 0;) {
    int64_t first = tile * schedule.getQueries();
    int64_t count = std::min(schedule.getQueries(), queries - first);
    int64_t seen = shape.tokens == 1 ? longest : divideCeilSigned(first + count, shape.groupSize);
    int64_t pages = divideCeilSigned(std::min(seen, longest), format::pageSize);
    int64_t splits = divideCeilSigned(pages, share);
    for (int64_t index = 0; index < shape.sequences * shape.kvHeadCount * splits; ++index) {
      // Back and forth, so that the block with the longest item of a round gets the next shortest.
      int64_t place = dealt++ % (2 * blockCount);
      int64_t split = index % splits;
      blocks[std::min(place, 2 * blockCount - 1 - place)].push_back(
          {.tokenCount = static_cast<int32_t>(shape.tokens),
           .firstQuery = static_cast<int32_t>(first),
           .queryCount = static_cast<int32_t>(count),
           .pageCount = static_cast<int32_t>(std::min(share, pages - split * share)),
           .splitCount = static_cast<int32_t>(splits),
           .split = static_cast<int32_t>(split)});
    }
  }
  return blocks;
}

} // namespace

double attentionSeconds(const AttentionShape &shape, tile::AttentionScheduleAttr schedule,
                        const DealtItems &blocks, int64_t smCount, const card::Fitted &card) {
  ItemPricer pricer(shape, schedule, card);
  int64_t residents = divideCeilSigned(std::ssize(blocks), smCount);
  double alone = pricer.iterationSeconds(1);
  double shared = pricer.iterationSeconds(residents);
  std::vector<double> busy(smCount);
  double longestBlock = 0;
  double bytes = 0;
  for (auto [index, items] : llvm::enumerate(blocks)) {
    double iterations = 0;
    double waits = 0;
    for (const format::WorkItem &item : items) {
      bytes += pricer.memoryBytes(item);
      iterations += pricer.iterationsOf(item);
      waits += pricer.waitSeconds(item);
    }
    busy[index % smCount] += iterations * shared + waits / static_cast<double>(residents);
    longestBlock = std::max(longestBlock, iterations * alone + waits);
  }
  return card.together(bytes / card.bytesPerSecond,
                       std::max(longestBlock, *llvm::max_element(busy)));
}

Cost estimate(const AttentionShape &shape, tile::AttentionScheduleAttr schedule, int64_t smCount) {
  bool isDecode = shape.tokens == 1;
  int64_t longest = std::min(shape.context, isDecode ? estimatedPosition : shape.tokens);
  // The queries of a chunk see ever more keys, until the window is full.
  int64_t pairs = isDecode ? longest : longest * shape.tokens - longest * (longest - 1) / 2;
  int64_t heads = shape.sequences * shape.kvHeadCount;
  int64_t headBytes = std::max(longest, shape.tokens) * shape.positionBytes() +
                      shape.tokens * shape.groupSize * shape.headSize * 6;
  DealtItems blocks =
      dealEvenly(shape, schedule, longest, smCount * shape.residentBlocks(schedule.getQueries()));
  int64_t tiles = 0;
  for (const auto &items : blocks)
    tiles += std::ssize(items);
  return {tiles, heads * headBytes, 4 * heads * shape.groupSize * pairs * shape.headSize,
          attentionSeconds(shape, schedule, blocks, smCount)};
}

} // namespace diecast
