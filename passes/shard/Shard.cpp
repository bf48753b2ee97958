// Tensor parallelism as in Megatron-LM (arXiv 1909.08053), found from the graph alone.
//
// A matmul whose input can be made in pieces from other matmuls is row-parallel: each GPU
// multiplies its piece by its columns of the weights, and an all-reduce adds the results. That
// splits attention by heads, and an MLP or an expert by its width. An op that needs whole rows of
// any other matmul, as the sampler does of the head, gets them by an all-gather.

#include "passes/Passes.h"
#include "passes/shard/Slicer.h"
#include "runtime/format/Records.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_SHARD
#include "passes/Passes.h.inc"

namespace {

/// Null unless `tensor` is a sum over the GPUs that has one reader.
llm::AllReduceOp loneSum(Value tensor) {
  return tensor.hasOneUse() ? tensor.getDefiningOp<llm::AllReduceOp>() : nullptr;
}

struct ShardPass : impl::ShardBase<ShardPass> {
  using ShardBase::ShardBase;

  void sumOverGpus(Operation *op) {
    OpBuilder b(op->getBlock(), std::next(op->getIterator()));
    auto sum = b.create<llm::AllReduceOp>(op->getLoc(), op->getResult(0), gpus);
    op->getResult(0).replaceAllUsesExcept(sum, sum);
  }

  void makeRowParallel(Operation *matmul, Slicer &slicer) {
    auto weight = matmul->getOperand(1).getDefiningOp<llm::WeightOp>();
    if (!weight || llm::typeOf(matmul->getOperand(0)).getRank() != 2)
      return;
    // Quantized weights are loaded in whole records.
    int64_t unit = llm::quantizationOf(weight.getType()) ? format::recordDepth : 8;
    std::optional<Split> split = slicer.splitColumns(matmul->getOperand(0), unit);
    if (!split)
      return;
    matmul->setOperand(0, slicer.slice(matmul->getOperand(0), *split));
    matmul->setOperand(1, slicer.slice(weight, {weight.getType().getRank() - 1, split->size}));
    sumOverGpus(matmul);
  }

  void gatherColumns(Value tensor, Slicer &slicer) {
    if (llm::typeOf(tensor).getRank() != 2 || !llm::typeOf(tensor).isDynamicDim(0) ||
        llm::holdsRoutes(tensor))
      return;
    std::optional<Split> split = slicer.splitColumns(tensor, format::recordRows);
    if (!split)
      return;
    Value piece = slicer.slice(tensor, *split);
    OpBuilder b(&getContext());
    b.setInsertionPointAfterValue(piece);
    tensor.replaceAllUsesWith(
        b.create<llm::AllGatherOp>(tensor.getLoc(), tensor.getType(), piece, gpus));
  }

  /// Moves sums past an op that is linear in them. So the experts of a layer, and its shared one,
  /// take one all-reduce of a row for each token.
  void delaySums(Operation *op) {
    if (!isa<llm::CombineOp, arith::MulFOp, arith::AddFOp>(op))
      return;
    SmallVector<OpOperand *> sums, others;
    for (OpOperand &operand : op->getOpOperands())
      (loneSum(operand.get()) ? sums : others).push_back(&operand);
    bool adds = isa<arith::AddFOp>(op);
    if (sums.empty() || (isa<llm::CombineOp>(op) && sums[0]->getOperandNumber() != 0) ||
        (adds && !others.empty() && !llm::holdsRoutes(op->getResult(0))))
      return;
    // An expert's bias is added by every GPU, in equal shares.
    if (adds && !others.empty()) {
      ImplicitLocOpBuilder b(op->getLoc(), op);
      Value bias = others[0]->get();
      Value share =
          b.create<llm::SplatOp>(bias.getType(), b.getF32FloatAttr(1 / static_cast<float>(gpus)));
      others[0]->set(b.create<arith::MulFOp>(bias, share));
    }
    for (OpOperand *operand : ArrayRef(sums).take_front(adds ? 2 : 1)) {
      llm::AllReduceOp sum = loneSum(operand->get());
      operand->set(sum.getInput());
      sum.erase();
    }
    sumOverGpus(op);
  }

  void runOnOperation() override {
    if (gpus == 1)
      return;
    Block &block = getOperation().front();
    Slicer slicer(gpus);
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
      if (isa<llm::MatmulOp, llm::GroupedMatmulOp>(op))
        makeRowParallel(op, slicer);
      else if (isa<llm::RMSNormOp, llm::LayerNormOp, llm::GatherColumnsOp, func::ReturnOp>(op))
        gatherColumns(op->getOperand(0), slicer);
      else
        delaySums(op);
    }
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
      if (isOpTriviallyDead(&op))
        op.erase();
    // Each GPU may put an expert's rows in another order.
    for (auto sum : block.getOps<llm::AllReduceOp>())
      if (llm::holdsRoutes(sum)) {
        sum.emitError("with several GPUs, only a scale and a bias may stand between the experts' "
                      "last matmul and the sum of their routes; leave out --gpus");
        return signalPassFailure();
      }
  }
};

} // namespace
} // namespace diecast
