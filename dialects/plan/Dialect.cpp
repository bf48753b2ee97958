// Registers the plan dialect, and checks its ops.

#include "dialects/plan/Ops.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include "dialects/plan/Dialect.cpp.inc"
#include "dialects/plan/Enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/plan/Attributes.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/plan/Ops.cpp.inc"

using namespace mlir;

namespace diecast::plan {

void PlanDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/plan/Attributes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialects/plan/Ops.cpp.inc"
      >();
}

int64_t rowCount(Value buffer) {
  return llvm::TypeSwitch<Operation *, int64_t>(buffer.getDefiningOp())
      .Case<WeightOp, StateOp, WorkListOp, ScratchOp>([](auto op) { return op.getRows(); })
      .Case([](ConstantOp op) { return op.getValue().getType().getDimSize(0); });
}

int64_t rowBytes(Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  return type.getDimSize(1) * type.getElementTypeBitWidth() / 8;
}

LogicalResult TensorMapOp::verify() {
  MemRefType buffer = getBuffer().getType();
  if ((buffer.getElementType() != getType().getElementType() && !buffer.getElementType().isF32()) ||
      2 * getColumnsAttr().getInt() > rowBytes(getBuffer()))
    return emitOpError() << "does not fit " << buffer;
  if (rowBytes(getBuffer()) % 16 != 0 || getType().getRows() > 256)
    return emitOpError("needs rows of whole 16-byte units, and at most 256 of them in a box");
  return success();
}

LogicalResult LaunchOp::verify() {
  constexpr std::array<int64_t, 3> limits = {0x7fffffff, 0xffff, 0xffff};
  for (auto [blocks, limit] : llvm::zip(getGrid(), limits))
    if (blocks < 1 || blocks > limit)
      return emitOpError() << "has " << blocks << " blocks on an axis that takes 1 to " << limit;
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  Operation *callee =
      symbols.lookupNearestSymbolFrom(getOperation()->getParentOp(), getKernelAttr());
  if (!callee)
    return emitOpError() << "names no kernel: " << getKernelAttr();
  // A lowered kernel takes plain pointers, which say nothing more.
  auto kernel = dyn_cast<tile::KernelOp>(callee);
  if (kernel && !llvm::equal(kernel.getBody().getArgumentTypes(), getArguments().getTypes()))
    return emitOpError() << "does not pass what " << getKernelAttr() << " takes";
  return success();
}

} // namespace diecast::plan
