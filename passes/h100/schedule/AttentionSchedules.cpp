// Attention's time depends on the positions, which are not known when compiling. So its candidates
// come from rules, and not from the cost model.

#include "passes/h100/schedule/Fit.h"
#include "passes/h100/schedule/Schedules.h"
#include "runtime/format/DeviceState.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace diecast {
namespace {

/// Enough for one token's tiles to reach every SM, in splits of at least `leastPages`.
int64_t attentionSplits(const AttentionShape &shape, int64_t leastPages, int64_t smCount) {
  return std::min(divideCeilSigned(shape.context, leastPages * format::pageSize),
                  std::clamp<int64_t>(smCount / shape.kvHeadCount, 16, attentionSplitLimit));
}

/// Of one head's keys and values in shared memory.
int64_t pageTileBytes(const AttentionShape &shape) {
  return format::pageSize * shape.width() * (shape.hasE4M3Cache ? 2 : 4);
}

/// Over an e4m3 cache, the queries are two terms, with tiles for few and for many of them. The
/// values of a page are widened, and a stage has a tile of scales.
int64_t sharedTileBytes(const AttentionShape &shape, tile::AttentionScheduleAttr schedule) {
  int64_t stageBytes = schedule.getKeys() / format::pageSize * pageTileBytes(shape);
  // A stage has all slices of the keys, and one of the values.
  if (!shape.hasE4M3Cache)
    return schedule.getQueries() * shape.width() * 2 * shape.slices() +
           schedule.getStages() * stageBytes / 2 * (shape.slices() + 1);
  constexpr int64_t scaleBytes = tile::boxStride(format::E4M3Page::scaleLines) * 128;
  int64_t queryTiles = 4 * shape.groupSize > schedule.getQueries() ? 2 : 4;
  return queryTiles * schedule.getQueries() *
             static_cast<int64_t>(llvm::alignTo(shape.width(), 128)) +
         pageTileBytes(shape) + schedule.getStages() * (stageBytes + scaleBytes);
}

/// Merging costs about as much as a few pages do, and reads every split's partial result.
constexpr int64_t usualLeastPages = 4;

SmallVector<tile::AttentionScheduleAttr>
decodeCandidates(MLIRContext *context, const AttentionShape &shape, int64_t smCount) {
  // A group of more heads than a warpgroup has rows still shares one read of the cache.
  int64_t queries = (shape.groupSize > tile::warpgroupRows ? 2 : 1) * tile::warpgroupRows;
  // At most 96 KiB on an SM, which leaves room for the next kernel's blocks.
  int64_t blocks = shape.residentBlocks(queries);
  int64_t stages =
      std::clamp<int64_t>(96 * 1024 / blocks / pageTileBytes(shape), 2, shape.hasE4M3Cache ? 6 : 4);
  // Each split takes room for every sequence, so those of a large step only reach every SM.
  int64_t reached = shape.isSmallBatch ? smCount * blocks : smCount;
  llvm::SetVector<tile::AttentionScheduleAttr> schedules;
  for (int64_t leastPages : {usualLeastPages, int64_t{2}, int64_t{8}, int64_t{1}}) {
    int64_t splits = attentionSplits(shape, leastPages, reached);
    schedules.insert(tile::AttentionScheduleAttr::get(context, queries, format::pageSize, stages,
                                                      splits, splits > 1 ? leastPages : 1, false));
  }
  return llvm::to_vector(schedules);
}

} // namespace

SmallVector<tile::AttentionScheduleAttr>
attentionCandidates(MLIRContext *context, const AttentionShape &shape, int64_t smCount) {
  // Two pages of so wide a head would not fit. Each slice has a ring of its own, so that one is
  // refilled while the others are multiplied.
  if (shape.slices() > 1) {
    int64_t splits = attentionSplits(shape, usualLeastPages, smCount);
    return {tile::AttentionScheduleAttr::get(context, tile::warpgroupRows, format::pageSize,
                                             /*stages=*/1, splits, splits > 1 ? usualLeastPages : 1,
                                             false)};
  }
  // With half the bytes, decode's tile also does enough work on each for a prompt.
  if (shape.isSmallBatch || shape.hasE4M3Cache)
    return decodeCandidates(context, shape, smCount);
  // A chunk may lie anywhere in a sequence, so its time is not known. It gets the widest tile that
  // the registers hold, unless that would leave SMs idle. A token that decodes takes a tile of its
  // own, which is bound by memory only up to two warpgroups.
  int64_t widest = shape.isMixed ? 2 * tile::warpgroupRows : shape.mostQueries();
  int64_t best = widest;
  while (best > tile::warpgroupRows && shape.queryTiles(best) < smCount)
    best -= tile::warpgroupRows;
  int64_t second = best + (best == widest ? -tile::warpgroupRows : tile::warpgroupRows);
  int64_t iterationPages = shape.width() <= 128 ? 2 : 1;
  int64_t splits = attentionSplits(shape, usualLeastPages, smCount);
  SmallVector<tile::AttentionScheduleAttr> schedules;
  for (int64_t queries : {best, second})
    for (bool staggered : {true, false})
      schedules.push_back(tile::AttentionScheduleAttr::get(
          context, queries, iterationPages * format::pageSize, /*stages=*/2, splits,
          splits > 1 ? usualLeastPages / iterationPages : 1, staggered));
  return schedules;
}

tile::AttentionScheduleAttr leaner(tile::AttentionScheduleAttr s) {
  return tile::AttentionScheduleAttr::get(s.getContext(), tile::warpgroupRows, format::pageSize,
                                          s.getStages(), s.getSplits(), s.getLeastIterations(),
                                          /*staggered=*/false);
}

bool fits(const AttentionShape &shape, tile::AttentionScheduleAttr schedule) {
  int64_t queries = schedule.getQueries();
  int64_t keys = schedule.getKeys();
  int64_t width = shape.width();
  if (shape.hasE4M3Cache && (queries > 128 || keys != format::pageSize || schedule.getStaggered()))
    return false;
  if (shape.slices() > 1 && schedule.getStaggered())
    return false;
  return (queries == 64 || queries == 128 || queries == shape.mostQueries()) &&
         (keys == format::pageSize || (keys == 2 * format::pageSize && width <= 128)) &&
         schedule.getStages() >= (shape.slices() > 1 ? 1 : 2) &&
         schedule.getStages() <= mostStages && sharedTileBytes(shape, schedule) <= tileBytesLimit &&
         schedule.getSplits() >= 1 && schedule.getSplits() <= attentionSplitLimit &&
         schedule.getLeastIterations() >= 1;
}

} // namespace diecast
