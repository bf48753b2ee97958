// Whether a schedule makes a correct kernel that an SM has room for. Tuning files may hold any
// schedule that fits, so these rules may grow looser but never stricter.
#pragma once

#include "passes/h100/schedule/Shapes.h"

namespace diecast {

constexpr int64_t mostStages = 32;
/// What a block's tiles may take of shared memory, with room left for barriers and reductions.
constexpr int64_t tileBytesLimit = tile::sharedBytesLimit - 2048;
/// Of a GEMV's thread. Each takes four registers.
constexpr int64_t loadLimit = 16;
/// The most tokens in a tile of the swapped GEMM. With e4m3 input, a thread holds their sums twice.
constexpr int64_t widestSwappedTile = 160;
/// The most blocks that share the keys of one tile of queries.
constexpr int64_t attentionSplitLimit = 64;

int64_t ringBytes(tile::GemmScheduleAttr schedule);

bool fits(const MatmulShape &shape, tile::GemvScheduleAttr schedule);
bool fits(const MatmulShape &shape, tile::GemmScheduleAttr schedule);
bool fits(const MatmulShape &shape, tile::SwappedScheduleAttr schedule);
/// The schedule with no more stages than leave room to transpose its sums.
tile::SwappedScheduleAttr withRoomForSums(const MatmulShape &shape,
                                          tile::SwappedScheduleAttr schedule);
bool fits(const AttentionShape &shape, tile::AttentionScheduleAttr schedule);

} // namespace diecast
