// Lists the plausible schedules of each kind of kernel, and lets the cost model rank them.

#include "passes/h100/schedule/Schedules.h"

#include "passes/h100/schedule/Rank.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace diecast {
namespace {

int64_t powerOfTwoAtLeast(int64_t value) { return static_cast<int64_t>(llvm::PowerOf2Ceil(value)); }

/// One block for each SM that clusters can occupy, if the tiles are more than that.
int64_t residentBlocks(int64_t tiles, int64_t cluster, int64_t smCount) {
  int64_t sms = card::reachableSms(cluster, smCount);
  return tiles > sms ? sms / cluster * cluster : 0;
}

/// Adds the swapped GEMMs with one size of tile.
void addSwapped(MLIRContext *context, const MatmulShape &shape, int64_t rows, int64_t tokens,
                int64_t smCount, SmallVectorImpl<tile::SwappedScheduleAttr> &schedules) {
  bool isQuantized = shape.recordBytes != 0;
  int64_t tileDepth = isQuantized || (shape.depth > tile::swizzleColumns && tokens <= 64)
                          ? format::recordDepth
                          : tile::swizzleColumns;
  int64_t iterations = shape.iterations(tileDepth);
  int64_t tokenTiles = withoutExperts(shape).tokenTiles(tokens);
  int64_t tiles = tokenTiles * withoutExperts(shape).rowTiles(rows);
  // With few tokens, the latency of each iteration calls for four blocks on an SM.
  int64_t residents = rows > tile::warpgroupRows ? 1 : isQuantized && tokens <= 16 ? 4 : 2;
  // The largest steps do without split-K. It gains little there, and they then add in one order.
  int64_t splitLimit = shape.tokens < 512 ? std::clamp<int64_t>(iterations / 2, 1, 8) : 1;
  for (int64_t splits = 1; splits <= std::min(splitLimit, smCount); ++splits) {
    // Fewer blocks than an SM could hold get longer rings, but leave half of it to the next kernel.
    int64_t sharers =
        std::min(residents, std::max<int64_t>(divideCeilSigned(tiles * splits, smCount), 2));
    auto stagesBeside = [&](int64_t blocks) {
      int64_t room =
          tile::sharedBytesLimit / blocks - 2048 - tile::transpositionBytes(rows, tokens, splits);
      return room / shape.stageBytes(rows, tokens, tileDepth);
    };
    int64_t stageLimit = stagesBeside(sharers);
    // But a lone block takes its whole SM if half would keep too few weights in flight.
    int64_t blocks = tiles * splits;
    if (blocks <= card::reachableSms(splits, smCount) &&
        blocks * stageLimit * shape.weightBytes(rows, tileDepth) < smCount * card::saturatingBytes)
      stageLimit = stagesBeside(1);
    for (int64_t cluster : {4, 2, 1}) {
      bool isWhole = cluster == 1 || (tokenTiles > 1 && tokenTiles % (cluster / 2) == 0);
      if (stageLimit < 2 || !isWhole || smCount < cluster)
        continue;
      schedules.push_back(tile::SwappedScheduleAttr::get(
          context, rows, tokens, tileDepth,
          std::clamp<int64_t>(divideCeilSigned(iterations, splits), 2, stageLimit), splits, cluster,
          residents == 1 && splits == 1 && shape.experts == 0
              ? residentBlocks(tiles, cluster, smCount)
              : 0,
          /*evictFirst=*/tokenTiles == 1));
    }
  }
}

} // namespace

tile::RowScheduleAttr scheduleRows(MLIRContext *context, const RowShape &shape) {
  constexpr int64_t vector = 4;
  constexpr int64_t leastWarps = 4;
  int64_t threads =
      std::min<int64_t>(powerOfTwoAtLeast(divideCeilSigned(shape.columns, vector)), 256);
  int64_t laneColumns = std::min(threads, tile::warpSize);
  int64_t warpColumns = threads / laneColumns;
  auto layout = tile::LayoutAttr::get(context, vector, tile::warpSize / laneColumns, laneColumns,
                                      std::max<int64_t>(leastWarps / warpColumns, 1), warpColumns);
  // A thread with several loads in flight hides their latency; without a reduction, blocks do.
  int64_t repeats = divideCeilSigned(shape.columns, layout.getColumns());
  int64_t iteration = layout.getColumns() * (shape.isReduced ? std::min<int64_t>(repeats, 4) : 1);
  int64_t columns =
      shape.isReduced ? divideCeilSigned(shape.columns, iteration) * iteration : iteration;
  return tile::RowScheduleAttr::get(context, layout, columns, iteration);
}

tile::RowScheduleAttr scheduleTail(MLIRContext *context, const RowShape &shape, int64_t rows,
                                   int64_t warps) {
  constexpr int64_t vector = 4;
  int64_t warpRows = std::min(powerOfTwoAtLeast(rows), warps);
  auto layout =
      tile::LayoutAttr::get(context, vector, 1, tile::warpSize, warpRows, warps / warpRows);
  // More loads in flight would take registers from every block of the matmul.
  int64_t iteration = layout.getColumns() *
                      std::min<int64_t>(divideCeilSigned(shape.columns, layout.getColumns()), 2);
  return tile::RowScheduleAttr::get(context, layout, llvm::alignTo(shape.columns, iteration),
                                    iteration);
}

SmallVector<tile::GemvScheduleAttr> gemvCandidates(MLIRContext *context, const MatmulShape &shape,
                                                   int64_t smCount) {
  // A thread is to have all its weights in flight before it waits for the input.
  constexpr int64_t blockBytesLimit = int64_t{32} * 1024;
  int64_t warpLoads = shape.iterations(8 * tile::warpSize);
  int64_t usual = std::min<int64_t>(powerOfTwoAtLeast(divideCeilSigned(warpLoads, 3)), 16);
  SmallVector<tile::GemvScheduleAttr> schedules;
  for (int64_t warpColumns : {usual, usual / 2, usual * 2}) {
    if (warpColumns == 0 || (warpColumns > usual && warpColumns > warpLoads))
      continue;
    int64_t warpRows = std::max<int64_t>(4 / warpColumns, 1);
    int64_t iterations = divideCeilSigned(warpLoads, warpColumns);
    // More rows share the work on the input; fewer make more and smaller blocks.
    for (int64_t threadRows : {8, 4, 2}) {
      int64_t rows = threadRows * warpRows;
      bool isLastResort = warpColumns == usual && threadRows == 2;
      if (isLastResort ||
          (threadRows * iterations <= loadLimit && rows * shape.depth * 2 <= blockBytesLimit))
        schedules.push_back(
            tile::GemvScheduleAttr::get(context, warpRows, warpColumns, rows,
                                        std::min(iterations, loadLimit / threadRows), true));
    }
  }
  auto ranked = rank<tile::GemvScheduleAttr>(shape, schedules, smCount, h100CandidateLimit - 1);
  // The model knows nothing of what L2 keeps.
  tile::GemvScheduleAttr best = ranked.front();
  ranked.push_back(tile::GemvScheduleAttr::get(context, best.getWarpRows(), best.getWarpColumns(),
                                               best.getRows(), best.getStages(), false));
  return ranked;
}

SmallVector<tile::GemmScheduleAttr> gemmCandidates(MLIRContext *context, const MatmulShape &shape,
                                                   int64_t smCount) {
  int64_t iterations = std::clamp<int64_t>(shape.iterations(tile::swizzleColumns), 2, 6);
  SmallVector<tile::GemmScheduleAttr> schedules;
  for (int64_t tokens : {128, 64})
    for (int64_t rows : {256, 192, 128, 96, 64})
      for (int64_t cluster : {2, 4, 1}) {
        int64_t tokenTiles = shape.tokenTiles(tokens);
        if (tokenTiles % std::min<int64_t>(cluster, 2) != 0 || smCount < cluster)
          continue;
        int64_t stages = tileBytesLimit / ((tokens + rows) * tile::swizzleColumns * 2);
        schedules.push_back(tile::GemmScheduleAttr::get(
            context, tokens, rows, std::min(stages, iterations), cluster,
            residentBlocks(tokenTiles * shape.rowTiles(rows), cluster, smCount)));
      }
  return rank<tile::GemmScheduleAttr>(shape, schedules, smCount);
}

SmallVector<tile::SwappedScheduleAttr>
swappedCandidates(MLIRContext *context, const MatmulShape &shape, int64_t smCount) {
  // A step of a little over 128 tokens takes them in one tile, and so reads its weights once.
  int64_t widest = shape.tokens > 128 && shape.tokens <= widestSwappedTile
                       ? widestSwappedTile
                       : std::clamp<int64_t>(powerOfTwoAtLeast(shape.tokens), 8, 128);
  SmallVector<tile::SwappedScheduleAttr> schedules;
  // Up to 64 tokens, one tile holds all rows of any expert, which is then read once.
  SmallVector<int64_t> widths{widest, std::min<int64_t>(widest, 64)};
  if (shape.experts != 0 && shape.tokens > 64)
    widths = {128, 64, 32};
  for (int64_t tokens : widths) {
    // With many tokens, two warpgroups share one input. Where they unpack weights, they must, so
    // that one keeps the tensor cores busy meanwhile.
    if (tokens > 64)
      addSwapped(context, shape, 2 * tile::warpgroupRows, tokens, smCount, schedules);
    if (tokens <= (shape.recordBytes != 0 ? 64 : 128))
      addSwapped(context, shape, tile::warpgroupRows, tokens, smCount, schedules);
  }
  // In a step that memory bounds, the model lets half of the SMs take the whole bandwidth. No card
  // has confirmed that, so of equal schedules those that spread more evenly go first.
  auto tenthsBusy = [&](tile::SwappedScheduleAttr schedule) {
    int64_t tiles = estimate(shape, schedule, smCount).tiles;
    return (10 * tiles - 1) / static_cast<int64_t>(llvm::alignTo(tiles, smCount));
  };
  if (shape.tokens <= 128)
    llvm::stable_sort(schedules, [&](auto x, auto y) { return tenthsBusy(x) > tenthsBusy(y); });
  return rank<tile::SwappedScheduleAttr>(shape, schedules, smCount);
}

bool prefersSwapped(MLIRContext *context, const MatmulShape &shape, int64_t smCount) {
  auto best = [&](auto candidatesOf) {
    return estimate(shape, candidatesOf(context, shape, smCount).front(), smCount).seconds;
  };
  return shape.tokens <= 256 && best(swappedCandidates) < best(gemmCandidates);
}

tile::GemvScheduleAttr leaner(tile::GemvScheduleAttr s) {
  return tile::GemvScheduleAttr::get(s.getContext(), s.getWarpRows(), s.getWarpColumns(),
                                     2 * s.getWarpRows(), std::min<int64_t>(s.getStages(), 4),
                                     s.getEvictFirst());
}

tile::GemmScheduleAttr leaner(tile::GemmScheduleAttr s) {
  return tile::GemmScheduleAttr::get(s.getContext(), s.getTokens(), s.getRows() > 128 ? 128 : 64,
                                     s.getStages(), s.getCluster(), /*blocks=*/0);
}

tile::SwappedScheduleAttr leaner(tile::SwappedScheduleAttr s) {
  return tile::SwappedScheduleAttr::get(
      s.getContext(), tile::warpgroupRows, std::clamp<int64_t>(s.getTokens() / 2, 8, 64),
      s.getTileDepth(), std::min<int64_t>(s.getStages(), 4), s.getSplits(), /*cluster=*/1,
      /*blocks=*/0, /*evictFirst=*/false);
}

} // namespace diecast
