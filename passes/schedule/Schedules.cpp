// The constants here come from the H100's documented limits and from published kernel designs.
// None has been tuned on a card.

#include "passes/schedule/Schedules.h"

#include "runtime/format/DeviceState.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace diecast {
namespace {

/// What a block's tiles may take of shared memory, with room left for barriers and reductions.
constexpr int64_t tileBytesLimit = tile::sharedBytesLimit - 2048;

int64_t powerOfTwoAtLeast(int64_t value) { return static_cast<int64_t>(llvm::PowerOf2Ceil(value)); }

int64_t blockCount(const MatmulShape &shape, int64_t rowsPerBlock) {
  int64_t blocks = 0;
  for (int64_t rows : shape.partRows)
    blocks += divideCeilSigned(rows, rowsPerBlock);
  return blocks;
}

/// Clocks that a GEMM takes: in each step of each wave, the slower of the tensor cores and L2.
int64_t estimateGemmClocks(const MatmulShape &shape, int64_t tokens, int64_t rows,
                           int64_t smCount) {
  constexpr int64_t multiplyAddsPerClock = 2048;
  constexpr int64_t bytesPerClock = 48;
  constexpr int64_t startAndEndClocks = 2000;
  int64_t step = std::max(tokens * rows * tile::panelColumns / multiplyAddsPerClock,
                          (tokens + rows) * tile::panelColumns * 2 / bytesPerClock);
  int64_t blocks = divideCeilSigned(shape.tokens, tokens) * blockCount(shape, rows);
  return divideCeilSigned(blocks, smCount) *
         (step * divideCeilSigned(shape.depth, tile::panelColumns) + startAndEndClocks);
}

/// A matmul that is bound by reading its weights, before its depth is split.
struct Streaming {
  int64_t blocks;
  int64_t steps;
  /// Of one step's weights, and of one block's sums.
  int64_t stepBytes;
  int64_t sumBytes;
  /// With fewer blocks than this, an SM waits for its own arithmetic.
  int64_t leastResidents;
};

/// The time, as bytes through the busiest SM. Sums stay in L2, and so count for less.
int64_t estimateStreaming(const Streaming &work, int64_t splits, int64_t smCount) {
  constexpr int64_t startBytes = 4096;
  int64_t partialBytes = splits > 1 ? work.sumBytes : 0;
  int64_t blocks = std::max(divideCeilSigned(work.blocks * splits, smCount), work.leastResidents);
  return blocks * (work.steps * work.stepBytes / splits + startBytes + partialBytes / 2) +
         splits * partialBytes / 8;
}

/// The fewest that come near the best estimate, which is too rough to be followed further. Those
/// that leave many SMs idle come last, since the busy ones may not reach the whole bandwidth.
int64_t chooseSplits(const Streaming &work, int64_t smCount) {
  constexpr int64_t splitLimit = 8;
  constexpr int64_t leastBusyPercent = 85;
  SmallVector<std::pair<bool, int64_t>> costs;
  for (int64_t splits = 1; splits <= std::clamp<int64_t>(work.steps / 2, 1, splitLimit); ++splits) {
    int64_t blocks = work.blocks * splits;
    bool idles = 100 * blocks < leastBusyPercent * divideCeilSigned(blocks, smCount) * smCount;
    costs.emplace_back(idles, estimateStreaming(work, splits, smCount));
  }
  auto best = *llvm::min_element(costs);
  best.second += best.second * 6 / 100;
  return llvm::find_if(costs, [&](auto cost) { return cost <= best; }) - costs.begin() + 1;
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
  int64_t step = layout.getColumns() * (shape.isReduced ? std::min<int64_t>(repeats, 4) : 1);
  int64_t columns = shape.isReduced ? divideCeilSigned(shape.columns, step) * step : step;
  return tile::RowScheduleAttr::get(context, layout, columns, step);
}

tile::GemvScheduleAttr scheduleGemv(MLIRContext *context, const MatmulShape &shape,
                                    int64_t smCount) {
  // A load is 16 bytes, so four registers; a thread keeps up to 16 loads in flight.
  constexpr int64_t vector = 8;
  constexpr int64_t loadsInFlight = 16;
  constexpr int64_t blockBytesLimit = 32 * 1024;
  int64_t warpLoads = divideCeilSigned(shape.depth, vector * tile::warpSize);
  int64_t warpColumns = std::min<int64_t>(powerOfTwoAtLeast(divideCeilSigned(warpLoads, 3)), 16);
  int64_t warpRows = std::max<int64_t>(4 / warpColumns, 1);
  int64_t steps = divideCeilSigned(warpLoads, warpColumns);

  // More rows share the work on the input; fewer make more and smaller blocks. A block's rows stay
  // inside one group of 16 packed rows.
  int64_t threadRows = 8;
  auto isTooCoarse = [&](int64_t rows) {
    return rows > 16 || rows * shape.depth * 2 > blockBytesLimit ||
           blockCount(shape, rows) < smCount;
  };
  while (threadRows > 2 &&
         (threadRows * steps > loadsInFlight || isTooCoarse(threadRows * warpRows)))
    threadRows /= 2;
  auto layout = tile::LayoutAttr::get(context, vector, 1, tile::warpSize, warpRows, warpColumns);
  return tile::GemvScheduleAttr::get(context, layout,
                                     threadRows * warpRows / (shape.hasPartners ? 2 : 1),
                                     std::min(steps, loadsInFlight / threadRows));
}

tile::GemmScheduleAttr scheduleGemm(MLIRContext *context, const MatmulShape &shape,
                                    int64_t smCount) {
  constexpr std::array<std::pair<int64_t, int64_t>, 6> tiles = {
      {{128, 256}, {128, 192}, {128, 128}, {128, 64}, {64, 128}, {64, 64}}};
  auto [tokens, rows] = *std::ranges::min_element(tiles, {}, [&](auto size) {
    return estimateGemmClocks(shape, size.first, size.second, smCount);
  });
  int64_t stageBytes = (tokens + rows) * tile::panelColumns * 2;
  // A stage is released one step late, so even a single step needs a ring of two.
  int64_t steps = std::clamp<int64_t>(divideCeilSigned(shape.depth, tile::panelColumns), 2, 6);
  return tile::GemmScheduleAttr::get(context, tokens, rows,
                                     std::min(tileBytesLimit / stageBytes, steps));
}

tile::SwappedScheduleAttr scheduleSwappedGemm(MLIRContext *context, const MatmulShape &shape,
                                              int64_t smCount) {
  int64_t tokens = std::clamp<int64_t>(powerOfTwoAtLeast(shape.tokens), 8, shape.draws ? 64 : 128);
  int64_t tokenTiles = divideCeilSigned(shape.tokens, tokens);
  bool isQuantized = shape.recordBytes != 0;
  int64_t stepDepth = isQuantized || (shape.depth > tile::panelColumns && tokens <= 64)
                          ? format::recordDepth
                          : tile::panelColumns;
  int64_t steps = divideCeilSigned(shape.depth, stepDepth);

  // A warpgroup that unpacks weights leaves the tensor cores idle meanwhile. With many tokens, two
  // take turns on one input. With few, the latency of each step calls for four blocks on an SM.
  int64_t warpgroups = isQuantized && tokens > 64 ? 2 : 1;
  int64_t residents = !isQuantized ? 2 : tokens > 64 ? 1 : tokens > 16 ? 2 : 4;
  int64_t rows = warpgroups * tile::warpgroupRows;

  int64_t weightBytes = isQuantized ? warpgroups * shape.recordBytes : rows * stepDepth * 2;
  int64_t splits =
      chooseSplits({.blocks = tokenTiles * blockCount(shape, rows),
                    .steps = steps,
                    .stepBytes = weightBytes,
                    .sumBytes = rows * tokens * 4,
                    .leastResidents = isQuantized ? std::min<int64_t>(residents, 3) : 1},
                   smCount);
  int64_t stageBytes = weightBytes + tokens * stepDepth * (shape.hasE4M3Input ? 1 : 2);
  int64_t stages = std::clamp<int64_t>(divideCeilSigned(steps, splits), 2,
                                       (tile::sharedBytesLimit / residents - 2048) / stageBytes);
  return tile::SwappedScheduleAttr::get(context, rows, tokens, stepDepth, stages, splits);
}

tile::AttentionScheduleAttr scheduleAttention(MLIRContext *context, const AttentionShape &shape,
                                              int64_t smCount) {
  int64_t width = divideCeilSigned(shape.headSize, tile::panelColumns) * tile::panelColumns;
  int64_t allQueries = shape.tokens * shape.groupSize;
  auto blocksOf = [&](int64_t queries) {
    return divideCeilSigned(allQueries, queries) * shape.kvHeadCount * shape.sequences;
  };

  if (shape.tokens == 1) {
    // Merging costs about as much as a few pages do, and reads every split's partial result.
    constexpr int64_t leastSteps = 4;
    constexpr int64_t splitLimit = 16;
    // A batch is seldom full and its sequences differ in length, so it gets blocks to spare.
    int64_t wantedBlocks = smCount * std::min<int64_t>(shape.sequences, 4);
    int64_t splits =
        std::min({divideCeilSigned(shape.context, leastSteps * format::pageSize),
                  std::max<int64_t>(wantedBlocks / blocksOf(tile::warpgroupRows), 1), splitLimit});
    // At most 96 KiB, which leaves room for the next kernel's blocks.
    int64_t stages = std::clamp<int64_t>(96 * 1024 / (format::pageSize * width * 4), 2, leastSteps);
    return tile::AttentionScheduleAttr::get(context, tile::warpgroupRows, format::pageSize, stages,
                                            splits, leastSteps);
  }

  // The widest tile that the registers hold, unless it would leave SMs idle.
  int64_t queries = width == tile::panelColumns ? 192 : 128;
  while (queries > tile::warpgroupRows && blocksOf(queries) < smCount)
    queries -= tile::warpgroupRows;
  int64_t keys = width <= 128 ? 2 * format::pageSize : format::pageSize;
  return tile::AttentionScheduleAttr::get(context, queries, keys, /*stages=*/2, /*splits=*/1,
                                          /*leastSteps=*/1);
}

} // namespace diecast
