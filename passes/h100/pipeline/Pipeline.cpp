// Makes each kernel overlap with the one before it, and its fetches with its work.
//
// A kernel lets its successor start at once, fetches what no running kernel writes, and only then
// waits. Every block waits, idle ones too: that a kernel has finished must imply that all before it
// have.

#include "passes/Passes.h"
#include "passes/h100/pipeline/Early.h"
#include "passes/h100/pipeline/Ring.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_PIPELINE
#include "passes/Passes.h.inc"

namespace {

/// Unrolls a stream of register tiles, with the first stages fetched as the kernel starts.
LogicalResult pipelineThroughRegisters(tile::StreamOp stream) {
  std::optional<int64_t> iterations = getConstantIntValue(stream.getIterations());
  if (!iterations)
    return stream.emitOpError("needs a constant number of iterations to keep stages in registers");
  if (stream.getLate())
    return stream.emitOpError("can be late only if it shares its tiles");
  ScalarBuilder b(stream.getLoc(), stream.getContext());
  b.setInsertionPointToStart(stream->getBlock());
  IRMapping captured;
  if (failed(recomputeFetchInputs(b, stream, captured)))
    return failure();

  SmallVector<SmallVector<Value>> fetched;
  auto fetchUpTo = [&](int64_t end) {
    while (std::ssize(fetched) < std::min(end, *iterations)) {
      IRMapping mapping = captured;
      mapping.map(stream.getFetch().getArgument(0), b.i32(std::ssize(fetched)));
      fetched.push_back(b.inlineBlock(stream.getFetch().front(), mapping));
    }
  };
  int64_t stages = stream.getStagesAttr().getInt();
  fetchUpTo(stages);

  b.setInsertionPoint(stream);
  SmallVector<Value> carried(stream.getInitial());
  for (int64_t iteration = 0; iteration < *iterations; ++iteration) {
    SmallVector<Value> arguments{b.i32(iteration)};
    arguments.append(fetched[iteration]);
    arguments.append(carried);
    carried = b.inlineBlock(stream.getBody().front(), arguments);
    fetchUpTo(iteration + 1 + stages);
  }
  stream.replaceAllUsesWith(carried);
  stream.erase();
  return success();
}

/// In a loop over tiles, the first tile finds its work before it waits. A block that has no tile
/// waits after the loop.
void awaitBeforeFirstNeed(Block &body, Operation *tiles) {
  auto first = llvm::find_if(body, [](Operation &op) { return needsInputs(&op); });
  if (first != body.end() && &*first == tiles)
    awaitBeforeFirstNeed(first++->getRegion(0).front(), nullptr);
  OpBuilder(&body, first).create<tile::AwaitInputsOp>(body.getParentOp()->getLoc());
}

struct PipelinePass : impl::PipelineBase<PipelinePass> {
  LogicalResult pipeline(tile::KernelOp kernel) {
    SmallVector<tile::StreamOp> streams;
    kernel.walk([&](tile::StreamOp stream) { streams.push_back(stream); });
    bool usesRings =
        !streams.empty() && isa<tile::SharedType>(streams[0].getFetched()[0].getType());
    Operation *outer = streams.empty() ? kernel : streams[0]->getParentOp();
    Operation *tiles = usesRings && isa<scf::ForOp>(outer) ? outer : nullptr;
    if (tiles)
      outer = tiles->getParentOp();
    if (streams.size() > 1 || outer != kernel)
      return kernel.emitOpError(
          "may hold one stream, under no condition, and in one loop only if it shares its tiles");

    if (!streams.empty() && !usesRings && failed(pipelineThroughRegisters(streams[0])))
      return failure();
    Block &body = kernel.getBody().front();
    awaitBeforeFirstNeed(body, tiles);
    if (usesRings && failed(pipelineThroughRings(streams[0])))
      return failure();
    OpBuilder(&body, body.begin()).create<tile::ReleaseDependentsOp>(kernel.getLoc());
    return success();
  }

  void runOnOperation() override {
    if (failed(pipeline(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace diecast
