// The cost of matmuls. Their blocks run in waves, and a wave takes as long as memory and its
// busiest SM do together.

#include "passes/h100/schedule/Cost.h"

#include "passes/support/Tensors.h"

using llvm::divideCeilSigned;

namespace diecast {
namespace {

double real(int64_t count) { return static_cast<double>(count); }

Cost matmulCost(const MatmulShape &shape, int64_t tiles, double seconds) {
  return {tiles, shape.bytes, 2 * shape.tokens * shape.rowTiles(1) * shape.depth, seconds};
}

int64_t storedBytes(const MatmulShape &shape) {
  if (shape.recordBytes == 0)
    return shape.rowTiles(1) * shape.depth * 2;
  return shape.rowTiles(format::recordRows) * shape.iterations(format::recordDepth) *
         shape.recordBytes;
}

/// What the epilogue reads and writes for each sum, such as a residual in f32.
double bytesPerSum(const MatmulShape &shape) {
  int64_t input = shape.tokens * shape.depth * 2;
  return real(shape.bytes - storedBytes(shape) - input) / real(shape.tokens * shape.rowTiles(1));
}

/// wgmma's operand in one iteration of a tile.
struct Operand {
  int64_t bytes;
  /// The blocks that get it from one multicast.
  int64_t sharers = 1;
};

/// The blocks of a cluster that share the second operand, and those that share the first.
std::pair<int64_t, int64_t> sidesOf(int64_t cluster) {
  int64_t shareSecond = std::min<int64_t>(cluster, 2);
  return {shareSecond, cluster / shareSecond};
}

/// A matmul on the tensor cores.
struct TiledKernel {
  int64_t tiles;
  int64_t clusterSize;
  /// Whether a block takes tile after tile, and so fills its ring during an epilogue.
  bool isPersistent;
  int64_t warpgroups;
  int64_t stages;
  /// Each warpgroup reads its own rows of the first from shared memory, and all of the second.
  Operand first, second;
  /// In shared memory, beside the ring.
  int64_t extraBytes = 0;
  /// Of each tile.
  double iterations;
  double sums;

  // In an iteration, for all warpgroups of a block.
  double tensorClocks;
  double scalarClocks = 0;
  /// The least time of an iteration, however idle the SM is.
  double chainClocks = 0;

  /// From a tile's last wgmma to its end: the work of the SM, and what a block only waits for.
  double epilogueClocks = 0;
  double waitSeconds = 0;

  int64_t residents() const {
    constexpr int64_t mostWarpgroups = 4;
    int64_t room = tile::sharedBytesLimit / (stages * (first.bytes + second.bytes) + extraBytes);
    return isPersistent ? 1 : std::clamp<int64_t>(room, 1, mostWarpgroups / warpgroups);
  }

  /// The loops of this many blocks, which are all resident, apart from memory's bandwidth.
  double loopSeconds(int64_t blocks, int64_t sms, const card::Fitted &card) const {
    int64_t sharedBytes = 2 * first.bytes + (1 + warpgroups) * second.bytes;
    double clocks =
        std::max({tensorClocks, scalarClocks, real(sharedBytes) / card::sharedBytesPerClock});
    double requested =
        real(first.bytes) / real(first.sharers) + real(second.bytes) / real(second.sharers);
    double busy = std::max(clocks / card::clocksPerSecond, requested / card.cacheBytesPerSecond);
    // By Little's law, the ring's bytes in flight allow one turn of it for each copy's latency.
    return iterations *
           std::max({busy * real(divideCeilSigned(blocks, sms)),
                     chainClocks / card::clocksPerSecond, card::copySeconds / real(stages)});
  }

  double seconds(const MatmulShape &shape, int64_t smCount, const card::Fitted &card) const {
    int64_t sms = card::reachableSms(clusterSize, smCount);
    int64_t wave = sms * residents();
    double epilogue = std::max((sums / card.sumsPerClock + epilogueClocks) / card::clocksPerSecond,
                               sums * bytesPerSum(shape) / card.cacheBytesPerSecond);
    auto waveSeconds = [&](int64_t blocks, double laterSeconds) {
      double memory = real(shape.bytes) * real(blocks) / real(tiles) / card.bytesPerSecond;
      return card.together(memory, loopSeconds(blocks, sms, card) + laterSeconds);
    };
    // Between waves, another block of the SM hides a block's waits, and memory goes on. Nothing
    // hides the first load of the input, or the last epilogue.
    double refill = isPersistent ? 0 : card::copySeconds;
    double between = real(residents()) * epilogue + (waitSeconds + refill) / real(residents());
    int64_t fullWaves = (tiles - 1) / wave;
    int64_t last = tiles - fullWaves * wave;
    return card::roundTripSeconds + real(fullWaves) * waveSeconds(wave, between) +
           waveSeconds(last, 0) + real(divideCeilSigned(last, sms)) * epilogue + waitSeconds;
  }
};

/// An epilogue's loads, such as that of the residual, are in flight together.
constexpr double epilogueWaitSeconds = card::roundTripSeconds;

} // namespace

MatmulShape withLiveTokens(MatmulShape shape, int64_t tokens) {
  int64_t weights = storedBytes(shape);
  shape.bytes = weights + (shape.bytes - weights) * tokens / shape.tokens;
  shape.tokens = tokens;
  return shape;
}

MatmulShape withoutExperts(MatmulShape shape) {
  if (shape.experts == 0)
    return shape;
  int64_t groups =
      std::lround(expectedGroups(std::exchange(shape.experts, 0), shape.choices, shape.tokens));
  shape.bytes += (groups - 1) * storedBytes(shape);
  shape.tokens = divideCeilSigned(shape.tokens * std::exchange(shape.choices, 1), groups);
  for (int64_t &rows : shape.partRows)
    rows *= groups;
  return shape;
}

Cost estimate(const MatmulShape &shape, tile::GemvScheduleAttr schedule, int64_t smCount,
              const card::Fitted &card) {
  tile::LayoutAttr layout = schedule.getLayout();
  int64_t rows = schedule.getRows();
  int64_t tiles = shape.rowTiles(rows);
  int64_t registers = 40 + 4 * rows / schedule.getWarpRows() * schedule.getStages();
  int64_t residents =
      std::max<int64_t>(65536 / (registers * layout.getWarps() * tile::warpSize), 1);
  int64_t requested = rows * std::min(shape.depth, schedule.getStages() * layout.getColumns()) * 2;
  // Each row of warps reads the whole input, from a cache, and each warp has its sums to reduce.
  int64_t extraBytes = schedule.getWarpRows() * shape.depth / 2 + layout.getWarps() * 64;
  int64_t waves = divideCeilSigned(tiles, smCount);
  double saturation =
      std::min(1.0, real(std::min(waves, residents) * requested) / card::saturatingBytes);
  double bytes = real((waves * rows * shape.depth * 2 + extraBytes) * smCount) / saturation;
  return matmulCost(shape, tiles, std::max(bytes, real(shape.bytes)) / card.bytesPerSecond);
}

Cost estimate(const MatmulShape &shape, tile::GemmScheduleAttr schedule, int64_t smCount,
              const card::Fitted &card) {
  int64_t tokens = schedule.getTokens();
  int64_t rows = schedule.getRows();
  int64_t cluster = schedule.getCluster();
  auto [tokenBlocks, rowBlocks] = sidesOf(cluster);
  TiledKernel kernel{.tiles = shape.tokenTiles(tokens * tokenBlocks) *
                              divideCeilSigned(shape.rowTiles(rows), rowBlocks) * cluster,
                     .clusterSize = cluster,
                     .isPersistent = schedule.getBlocks() > 0,
                     .warpgroups = tokens / tile::warpgroupRows,
                     .stages = schedule.getStages(),
                     .first = {tokens * tile::swizzleColumns * 2, rowBlocks},
                     .second = {rows * tile::swizzleColumns * 2, tokenBlocks},
                     .iterations = real(shape.iterations(tile::swizzleColumns)),
                     .sums = real(std::min(tokens, shape.tokens) * rows),
                     .tensorClocks = card.tensorClocks(real(tokens * rows * tile::swizzleColumns)),
                     .waitSeconds = epilogueWaitSeconds};
  return matmulCost(shape, kernel.tiles, kernel.seconds(shape, smCount, card));
}

Cost estimate(const MatmulShape &shape, tile::SwappedScheduleAttr schedule, int64_t smCount,
              const card::Fitted &card) {
  if (shape.experts != 0) {
    // No weight can be fetched before the routes have been read.
    Cost cost = estimate(withoutExperts(shape), schedule, smCount, card);
    cost.seconds += card::roundTripSeconds;
    return cost;
  }
  int64_t rows = schedule.getRows();
  int64_t tokens = schedule.getTokens();
  int64_t tileDepth = schedule.getTileDepth();
  int64_t splits = schedule.getSplits();
  int64_t cluster = schedule.getCluster();
  auto [rowBlocks, tokenBlocks] = sidesOf(cluster);
  TiledKernel kernel{.tiles = shape.tokenTiles(tokens * tokenBlocks) *
                              divideCeilSigned(shape.rowTiles(rows), rowBlocks) * cluster * splits,
                     .clusterSize = cluster * splits,
                     .isPersistent = schedule.getBlocks() > 0,
                     .warpgroups = rows / tile::warpgroupRows,
                     .stages = schedule.getStages(),
                     .first = {shape.weightBytes(rows, tileDepth), tokenBlocks},
                     .second = {shape.inputBytes(tokens, tileDepth), rowBlocks},
                     .extraBytes = tile::transpositionBytes(rows, tokens, splits),
                     .iterations = real(shape.iterations(tileDepth)) / real(splits),
                     .sums = real(rows * std::min(tokens, shape.tokens)) / real(splits),
                     .tensorClocks = card.tensorClocks(real(rows * tokens * tileDepth)) /
                                     (shape.hasE4M3Input ? card.e4m3Speedup : 1),
                     .waitSeconds = epilogueWaitSeconds};
  if (shape.recordBytes != 0) {
    // A warpgroup overlaps unpacking with its own products only in part, and none of that is
    // counted.
    constexpr double instructionsPerWeight = 3.3;
    constexpr double latencyClocks = 200;
    kernel.scalarClocks = (shape.hasE4M3Input ? real(rows * tokens)
                                              : instructionsPerWeight * real(rows * tileDepth)) /
                          card::instructionsPerClock;
    kernel.chainClocks =
        (kernel.tensorClocks + kernel.scalarClocks) / real(kernel.warpgroups) + latencyClocks;
  }
  if (shape.draws) {
    constexpr double instructionsPerLogit = 20;
    kernel.epilogueClocks += kernel.sums * instructionsPerLogit / card::instructionsPerClock;
  }
  if (splits > 1) {
    // The splits send each other their sums, and each then finishes its share of the tokens.
    double sentBytes = 4 * kernel.sums * real(splits - 1);
    kernel.waitSeconds += card::roundTripSeconds + sentBytes / card.cacheBytesPerSecond;
  }
  return matmulCost(shape, kernel.tiles, kernel.seconds(shape, smCount, card));
}

Cost estimateCopy(int64_t tiles, int64_t bytes, const card::Fitted &card) {
  return {tiles, bytes, 0, real(bytes) / card.bytesPerSecond};
}

/// A page is a chain of loads and small products, each of which waits for the one before. A token
/// that decodes finds half a page before it.
Cost estimateDeltaRule(int64_t heads, int64_t tokens, int64_t keySize, int64_t valueSize,
                       int64_t smCount, const card::Fitted &card) {
  constexpr int64_t chunk = format::pageSize;
  constexpr double roundTrips = 12;
  int64_t pages = divideCeilSigned(tokens, chunk);
  int64_t products =
      chunk * (3 * keySize * valueSize + chunk * (2 * keySize + 2 * valueSize + 10 * chunk));
  int64_t bytes = heads * (pages * 4 * keySize * valueSize +
                           std::max(4 * tokens, chunk) * (keySize + valueSize));
  double page = roundTrips * card::roundTripSeconds +
                card.tensorClocks(real(products)) / card::clocksPerSecond;
  return {heads, bytes, 2 * heads * pages * products,
          card.together(real(bytes) / card.bytesPerSecond,
                        real(divideCeilSigned(heads, 2 * smCount) * pages) * page)};
}

plan::WorkAttr withTails(plan::WorkAttr work, int64_t count, int64_t bytes) {
  // The atomic is one trip, and each tail waits for its first loads.
  double seconds = card::fenceSeconds + real(1 + count) * card::roundTripSeconds +
                   real(bytes) / card::Fitted().cacheBytesPerSecond;
  return plan::WorkAttr::get(
      work.getContext(), work.getTiles(), work.getBytes() + bytes, work.getOperations(),
      work.getNanoseconds() + std::llround(seconds * 1e9), work.getSchedule());
}

double exchangeSeconds(int64_t receivedBytes, bool isPushed) {
  return (isPushed ? card::handshakeSeconds : card::transferSeconds) +
         real(receivedBytes) / card::linkBytesPerSecond;
}

plan::WorkAttr withExchange(plan::WorkAttr work, llm::ExchangeOp exchange) {
  int64_t bytes =
      exchange.getType().getNumElements() * exchange.getType().getElementTypeBitWidth() / 8;
  double seconds = exchangeSeconds(bytes - bytes / exchange.getGpuCount(), exchange.isPushed());
  return plan::WorkAttr::get(
      work.getContext(), work.getTiles(), work.getBytes(), work.getOperations(),
      work.getNanoseconds() + std::llround(seconds * 1e9), work.getSchedule());
}

plan::WorkAttr describeWork(mlir::MLIRContext *context, const Cost &cost,
                            mlir::Attribute schedule) {
  return plan::WorkAttr::get(context, cost.tiles, cost.bytes, cost.operations,
                             std::llround((cost.seconds + card::launchSeconds) * 1e9), schedule);
}

} // namespace diecast
