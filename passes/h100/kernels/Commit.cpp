// The kernel that ends a draw. Several blocks share a row's pass over the vocabulary, and the last
// to finish draws. A draw that needs no such pass is left to the first. Another kernel may then
// accept drafts.

#include "passes/kernel/Commit.h"

#include "passes/h100/kernels/Kernels.h"
#include "passes/kernel/Drafts.h"
#include "passes/kernel/Draw.h"
#include "passes/kernel/Summary.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
namespace {

/// A pass is bound by the latency of L2, so each thread loads this many rows together.
constexpr int64_t teamDepth = 8;

/// About as many blocks as a card runs at once.
constexpr int64_t blocksAtOnce = 256;

/// A spread value is a tile of one row.
class BlockTeam final : public Team {
public:
  BlockTeam(KernelBuilder &kernel, int64_t warps)
      : Team(kernel, warps * tile::warpSize, teamDepth), kernel(kernel),
        layout(tile::LayoutAttr::get(kernel.getContext(), 1, 1, tile::warpSize, 1, warps)) {}

  Values spread(ValueRange inputs, LaneBody body) override {
    return kernel.mapToAll(kernel.tileType(1, width, layout), inputs,
                           [&](KernelBuilder::Element at) { return body(at.column, at.inputs); });
  }

  Value combine(tile::ReduceKind kind, Value lanes) override {
    return kernel.create<tile::UniformOp>(kernel.reduce(kind, lanes));
  }

  void once(function_ref<void()> body) override {
    kernel.forEach(kernel.tileType(1, 1, layout), {}, [&](KernelBuilder::Element) { body(); });
  }

private:
  KernelBuilder &kernel;
  tile::LayoutAttr layout;
};

} // namespace

KernelCall emitCommit(llm::CommitOp op, Buffers &buffers) {
  // With several warps, combining is also the barrier that Team promises.
  int64_t warps = std::clamp<int64_t>(
      static_cast<int64_t>(llvm::PowerOf2Ceil(drawnAmong(op.getLogits()))) / 1024, 2, 16);
  KernelBuilder b(op, buffers, "commit", warps);
  BlockTeam team(b, warps);
  int64_t rows = tokenCapacity(op.getLogits());
  int64_t parts =
      std::clamp<int64_t>(blocksAtOnce / rows, 1, Summary::rangeCount(team, op.getLogits()));
  Value row = b.blockIndex(0);
  Value part = b.blockIndex(1);
  auto summarize = [&]() -> Value {
    writeSummaries(team, op, row, part, parts);
    Value arrivals = b.parameter(buffers.counters("summaries", rows, 1, b.getI32Type()));
    return b.create<tile::LastArrivalOp>(arrivals, row, b.i32(parts));
  };
  Value draws =
      b.branch(needsSummaries(b, row), b.getI1Type(), summarize, [&] { return b.equal(part, 0); });
  b.when(draws, [&] {
    // The other blocks may not read the state that this one advances.
    b.startAgain();
    commitDraw(team, op, row);
  });
  return b.finish(rows, parts);
}

KernelCall emitAccept(llm::CommitOp op, Buffers &buffers) {
  auto layout = tile::LayoutAttr::get(op.getContext(), 1, tile::warpSize, 1, 1, 1);
  KernelBuilder b(op, buffers, "accept", layout.getWarps());
  Value first = b.mul(b.blockIndex(0), tile::warpSize);
  b.forEach({b.tileType(tile::warpSize, 1, layout), b.sub(b.stepOutputs(), first)}, {},
            [&](KernelBuilder::Element at) { acceptDrafts(b, op, b.add(first, at.row)); });
  return b.finish(llvm::divideCeilSigned(tokenCapacity(op.getLogits()), tile::warpSize));
}

} // namespace diecast
