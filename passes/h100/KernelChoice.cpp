// The choice depends on the entry's capacity and on the format of the weights.

#include "passes/h100/KernelChoice.h"

#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {

bool isSmallBatch(Value tensor) {
  return hasTokenPerSequence(tensor) && tokenCapacity(tensor) <= 128;
}

bool runsAsGemv(llm::FusedMatmulOp op) {
  return isSingleToken(op.getResult(0)) && !op.getWeightFormat().isQuantized();
}

bool roundsItsInput(llm::FusedMatmulOp op) {
  // Up to here, the weights take longer to arrive than to multiply in 16 bits.
  constexpr int64_t mostUnrounded = 64;
  format::WeightFormat format = op.getWeightFormat();
  return format.isFp8() && !op.getGroups() && (format.groupSize == 0 || format.groupSize >= 128) &&
         !llm::holdsOutputs(op.getResult(0)) && !isSmallBatch(op.getResult(0)) &&
         tokenCapacity(op.getResult(0)) > mostUnrounded;
}

SmallVector<llm::KernelOpInterface> tailsOf(Operation *matmul) {
  SmallVector<llm::KernelOpInterface> tails;
  for (Operation *op = matmul->getNextNode(); op; op = op->getNextNode()) {
    auto kernel = dyn_cast<llm::KernelOpInterface>(op);
    if (kernel && !isTail(op))
      break;
    if (kernel)
      tails.push_back(kernel);
  }
  return tails;
}

GemmInput gemmInputOf(llm::FusedMatmulOp op) {
  Region &input = op.getInput();
  auto product = input.front().back().getOperand(0).getDefiningOp<arith::MulFOp>();
  if (!product)
    return {plainRead(input)};
  auto read = product.getLhs().getDefiningOp<llm::ElementOp>();
  if (!read || !llvm::equal(read.getIndices(), input.getArguments()) ||
      llm::dependsOn(product.getRhs(), input.getArgument(1)))
    return {};
  return {read.getTensor(), product.getRhs()};
}

} // namespace diecast
