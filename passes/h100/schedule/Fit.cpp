// The limits of the emitters and of the hardware, for each kind of schedule.

#include "passes/h100/schedule/Fit.h"

namespace diecast {
namespace {

bool isOneOf(int64_t value, std::initializer_list<int64_t> choices) {
  return llvm::is_contained(choices, value);
}

bool isWithin(int64_t value, int64_t least, int64_t most) {
  return value >= least && value <= most;
}

/// A stage is released one iteration late, so even a single iteration needs a ring of two.
bool ringFits(int64_t stages, int64_t stageBytes) {
  return isWithin(stages, 2, mostStages) && stages * stageBytes <= tileBytesLimit;
}

bool gridFits(int64_t cluster, int64_t blocks) {
  return isOneOf(cluster, {1, 2, 4}) && blocks % cluster == 0;
}

int64_t stageBytes(tile::GemmScheduleAttr schedule) {
  return (schedule.getTokens() + schedule.getRows()) * tile::swizzleColumns * 2;
}

} // namespace

int64_t ringBytes(tile::GemmScheduleAttr schedule) {
  return schedule.getStages() * stageBytes(schedule);
}

bool fits(const MatmulShape &shape, tile::GemvScheduleAttr schedule) {
  int64_t rows = schedule.getRows();
  int64_t warpRows = schedule.getWarpRows();
  // A block's rows stay inside one group of 16 packed rows, and partners meet in one thread.
  return isOneOf(rows, {2, 4, 8, 16}) && isOneOf(warpRows, {1, 2, 4}) &&
         isOneOf(schedule.getWarpColumns(), {1, 2, 4, 8, 16}) &&
         warpRows * schedule.getWarpColumns() <= 16 && rows >= 2 * warpRows &&
         rows <= 8 * warpRows &&
         isWithin(schedule.getStages(), 1, shape.iterations(schedule.getLayout().getColumns())) &&
         rows / warpRows * schedule.getStages() <= loadLimit;
}

bool fits(const MatmulShape &, tile::GemmScheduleAttr schedule) {
  int64_t tokens = schedule.getTokens();
  int64_t rows = schedule.getRows();
  return isOneOf(tokens, {64, 128}) && isOneOf(rows, {64, 96, 128, 192, 256}) &&
         rows <= 2 * tokens && gridFits(schedule.getCluster(), schedule.getBlocks()) &&
         ringFits(schedule.getStages(), stageBytes(schedule));
}

bool fits(const MatmulShape &shape, tile::SwappedScheduleAttr schedule) {
  int64_t rows = schedule.getRows();
  int64_t tokens = schedule.getTokens();
  int64_t tileDepth = schedule.getTileDepth();
  int64_t splits = schedule.getSplits();
  bool isLarge = rows == 128 && tokens >= 128;
  bool walks = schedule.getCluster() > 1 || schedule.getBlocks() > 0;
  if (!isOneOf(rows, {64, 128}) || !isOneOf(tokens, {8, 16, 32, 64, 128, widestSwappedTile}) ||
      !isOneOf(tileDepth, {shape.recordBytes != 0 ? format::recordDepth : 64, format::recordDepth}))
    return false;
  if (shape.experts != 0 && (walks || splits > 1))
    return false;
  // Sampling would spill in a larger tile.
  if (shape.draws && (tokens > 128 || tokens > rows))
    return false;
  return isWithin(splits, 1, std::min<int64_t>(shape.iterations(tileDepth), 8)) &&
         gridFits(schedule.getCluster(), schedule.getBlocks()) &&
         (!walks || (isLarge && splits == 1)) &&
         ringFits(schedule.getStages(), shape.stageBytes(rows, tokens, tileDepth));
}

tile::SwappedScheduleAttr withRoomForSums(const MatmulShape &shape, tile::SwappedScheduleAttr s) {
  int64_t room =
      tileBytesLimit - tile::transpositionBytes(s.getRows(), s.getTokens(), s.getSplits());
  int64_t stages = room / shape.stageBytes(s.getRows(), s.getTokens(), s.getTileDepth());
  return tile::SwappedScheduleAttr::get(
      s.getContext(), s.getRows(), s.getTokens(), s.getTileDepth(), std::min(s.getStages(), stages),
      s.getSplits(), s.getCluster(), s.getBlocks(), s.getEvictFirst());
}

} // namespace diecast
