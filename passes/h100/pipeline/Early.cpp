// What a kernel may do while the kernels before it are still running.

#include "passes/h100/pipeline/Early.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace diecast {
bool needsInputs(Operation *op) {
  auto visit = [](Operation *inner) {
    auto load = dyn_cast<tile::LoadOp>(inner);
    bool needs = load ? !tile::isReadableEarly(load.getBuffer())
                      : isa<tile::StoreOp, tile::AtomicMaxOp, tile::LastArrivalOp>(inner);
    return needs ? WalkResult::interrupt() : WalkResult::advance();
  };
  return op->walk(visit).wasInterrupted();
}

LogicalResult recomputeEarly(ScalarBuilder &b, Value value, IRMapping &mapping) {
  Operation *op = value.getDefiningOp();
  if (!op || mapping.contains(value))
    return success();
  if (op->getNumRegions() != 0 || needsInputs(op) ||
      !(isMemoryEffectFree(op) || isa<tile::LoadOp>(op)))
    return failure();
  for (Value operand : op->getOperands())
    if (failed(recomputeEarly(b, operand, mapping)))
      return failure();
  b.clone(*op, mapping);
  return success();
}

LogicalResult recomputeFetchInputs(ScalarBuilder &b, tile::StreamOp stream, IRMapping &mapping) {
  SetVector<Value> captured;
  captured.insert(stream.getSteps());
  getUsedValuesDefinedAbove(stream.getFetch(), captured);
  if (llvm::any_of(stream.getFetch().getOps(), [](Operation &op) { return needsInputs(&op); }) ||
      llvm::any_of(captured,
                   [&](Value value) { return failed(recomputeEarly(b, value, mapping)); }))
    return stream.emitOpError("cannot fetch ahead, as that depends on what earlier kernels write");
  return success();
}

} // namespace diecast
