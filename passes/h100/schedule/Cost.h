// The analytic cost model of the H100's kernels. docs/internals/estimates.md describes it.
#pragma once

#include "dialects/plan/Ops.h"
#include "passes/h100/schedule/Card.h"
#include "passes/h100/schedule/Shapes.h"
#include "runtime/format/DeviceState.h"

namespace diecast {

/// Decode is estimated for sequences of this many positions, and a chunk from the first position.
constexpr int64_t estimatedPosition = 512;

struct Cost {
  /// The units of work that are dealt out to the SMs.
  int64_t tiles = 0;
  /// What must pass between the SMs and the card's memory.
  int64_t bytes = 0;
  /// Without those on padding.
  int64_t operations = 0;
  /// Without `card::launchSeconds`.
  double seconds = 0;
};

/// The shape of a step that has only this many of the tokens. Kernels skip the tiles past those.
MatmulShape withLiveTokens(MatmulShape shape, int64_t tokens);

/// A matmul without experts that is as much work, if each token chooses its experts at random.
MatmulShape withoutExperts(MatmulShape shape);

Cost estimate(const MatmulShape &shape, tile::GemvScheduleAttr schedule, int64_t smCount,
              const card::Fitted &card = {});
Cost estimate(const MatmulShape &shape, tile::GemmScheduleAttr schedule, int64_t smCount,
              const card::Fitted &card = {});
Cost estimate(const MatmulShape &shape, tile::SwappedScheduleAttr schedule, int64_t smCount,
              const card::Fitted &card = {});
/// For a kernel that does little but move these bytes.
Cost estimateCopy(int64_t tiles, int64_t bytes, const card::Fitted &card = {});

/// For `tokens` tokens of each of `heads` heads, counted over all sequences.
Cost estimateDeltaRule(int64_t heads, int64_t tokens, int64_t keySize, int64_t valueSize,
                       int64_t smCount, const card::Fitted &card = {});

/// The items of each block of an attention kernel.
using DealtItems = std::vector<std::vector<format::WorkItem>>;

/// For any step, from its work list.
double attentionSeconds(const AttentionShape &shape, tile::AttentionScheduleAttr schedule,
                        const DealtItems &blocks, int64_t smCount, const card::Fitted &card = {});
/// For the step that `shape` describes.
Cost estimate(const AttentionShape &shape, tile::AttentionScheduleAttr schedule, int64_t smCount);

/// The cost of a whole launch. A kernel may have no `schedule`.
plan::WorkAttr describeWork(mlir::MLIRContext *context, const Cost &cost,
                            mlir::Attribute schedule = {});

/// That of a matmul whose last block also computes `count` ops, which move `bytes`.
plan::WorkAttr withTails(plan::WorkAttr work, int64_t count, int64_t bytes);
/// What a GPU waits for these bytes from the others.
double exchangeSeconds(int64_t receivedBytes, bool isPushed);
/// That of a kernel which first waits for an exchange.
plan::WorkAttr withExchange(plan::WorkAttr work, llm::ExchangeOp exchange);

} // namespace diecast
