// What a kernel may do while the kernels before it are still running.

#include "passes/h100/pipeline/Early.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace diecast {

static bool isSafeEarly(Operation *op, const MemoryEffects::EffectInstance &effect) {
  if (isa<tile::OnChipResource>(effect.getResource()))
    return true;
  if (!isa<MemoryEffects::Read>(effect.getEffect()) || !effect.getValue())
    return false;
  // The producer of a ring waits by itself, before the first fetch that is not settled.
  return isa<tile::FetchOp>(op) || tile::isReadableEarly(effect.getValue());
}

/// An op that does not state its effects may do anything.
static bool mayRunEarly(Operation *op) {
  auto stated = dyn_cast<MemoryEffectOpInterface>(op);
  if (!stated)
    return op->hasTrait<OpTrait::HasRecursiveMemoryEffects>();
  SmallVector<MemoryEffects::EffectInstance> effects;
  stated.getEffects(effects);
  return llvm::all_of(effects, [&](const auto &effect) { return isSafeEarly(op, effect); });
}

bool needsInputs(Operation *op) {
  auto visit = [](Operation *inner) {
    return mayRunEarly(inner) ? WalkResult::advance() : WalkResult::interrupt();
  };
  return op->walk(visit).wasInterrupted();
}

/// Whether running it a second time changes nothing.
static bool onlyReads(Operation *op) {
  return isMemoryEffectFree(op) || hasSingleEffect<MemoryEffects::Read>(op);
}

LogicalResult recomputeFor(ScalarBuilder &b, tile::StreamOp stream, Value value,
                           IRMapping &mapping) {
  Operation *op = value.getDefiningOp();
  if (!op || mapping.contains(value))
    return success();
  if (op->getNumRegions() != 0 || (needsInputs(op) && !stream.getLate()) || !onlyReads(op))
    return failure();
  for (Value operand : op->getOperands())
    if (failed(recomputeFor(b, stream, operand, mapping)))
      return failure();
  b.clone(*op, mapping);
  return success();
}

LogicalResult recomputeFetchInputs(ScalarBuilder &b, tile::StreamOp stream, IRMapping &mapping) {
  SetVector<Value> captured;
  captured.insert(stream.getIterations());
  getUsedValuesDefinedAbove(stream.getFetch(), captured);
  if (llvm::any_of(stream.getFetch().getOps(), [](Operation &op) { return needsInputs(&op); }) ||
      llvm::any_of(captured,
                   [&](Value value) { return failed(recomputeFor(b, stream, value, mapping)); }))
    return stream.emitOpError("cannot fetch ahead, as that depends on what earlier kernels write");
  return success();
}

} // namespace diecast
