// Counts what an op reads and writes from the types of its tensors.
#include "passes/h100/schedule/Traffic.h"

#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {

int64_t tokensOf(Operation *op) {
  return tokenCapacity(op->getResult(0)) / llm::routesPerToken(op->getResult(0));
}

static int64_t bytesOf(Value tensor, int64_t tokens) {
  RankedTensorType type = llm::typeOf(tensor);
  int64_t elements = llm::routesPerToken(tensor);
  for (int64_t size : type.getShape())
    elements *= ShapedType::isDynamic(size) ? tokens : size;
  return elements * type.getElementTypeBitWidth() / 8;
}

/// An op that reads elements is taken to read a tensor whole, but for a table's other rows.
int64_t bytesReadAndWritten(Operation *op) {
  int64_t tokens = tokensOf(op);
  int64_t bytes = 0;
  for (Value result : op->getResults()) {
    bytes += bytesOf(result, tokens);
    if (auto side = llm::SideOutputsOp::of(result))
      bytes += bytesOf(side.getElements(), tokens) + bytesOf(side.getSums(), tokens);
  }
  SetVector<Value> tensors;
  if (auto route = dyn_cast<llm::RouteOp>(op))
    tensors.insert(route.getScores());
  op->walk([&](llm::ElementOp read) { tensors.insert(skipReshapes(read.getTensor())); });
  for (Value tensor : tensors) {
    ArrayRef<int64_t> shape = llm::shapeOf(tensor);
    int64_t whole = bytesOf(tensor, tokens);
    bytes += shape.size() > 1 && shape[0] > tokens ? whole / shape[0] * tokens : whole;
  }
  return bytes;
}

} // namespace diecast
