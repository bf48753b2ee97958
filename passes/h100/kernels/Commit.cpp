// The kernel that ends a draw: one block for each sequence.

#include "passes/kernel/Commit.h"

#include "passes/h100/kernels/Kernels.h"
#include "passes/kernel/Draw.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
namespace {

constexpr int64_t teamVector = 4;

/// A spread value is a tile of one row.
class BlockTeam final : public Team {
public:
  BlockTeam(KernelBuilder &kernel, int64_t width, int64_t warps)
      : Team(kernel, width), kernel(kernel),
        layout(
            tile::LayoutAttr::get(kernel.getContext(), teamVector, 1, tile::warpSize, 1, warps)) {}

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
  // A pass is bound by the latency of L2, so it should have few rows. With several warps, combining
  // is also the barrier that Team promises.
  int64_t width = std::clamp<int64_t>(
      static_cast<int64_t>(llvm::PowerOf2Ceil(drawnAmong(op.getLogits()))) / 4, 256, 4096);
  int64_t warps = std::min<int64_t>(width / teamVector / tile::warpSize, 16);
  KernelBuilder b(op, buffers, "commit", warps);
  BlockTeam team(b, width, warps);
  commitDraw(team, op, b.blockIndex(0));
  return b.finish(tokenCapacity(op.getLogits()));
}

} // namespace diecast
