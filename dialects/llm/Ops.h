// The llm dialect: a decoder model as whole tensors.
#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/llm/Dialect.h.inc"
#include "dialects/llm/Enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/llm/Attributes.h.inc"
#define GET_OP_CLASSES
#include "dialects/llm/Ops.h.inc"

namespace diecast::llm {

inline mlir::RankedTensorType typeOf(mlir::Value tensor) {
  return mlir::cast<mlir::RankedTensorType>(tensor.getType());
}

inline llvm::ArrayRef<int64_t> shapeOf(mlir::Value tensor) { return typeOf(tensor).getShape(); }

inline bool holdsOutputs(mlir::Value tensor) {
  return mlir::isa_and_present<OutputsAttr>(typeOf(tensor).getEncoding());
}

/// The elements of one token: the product of all sizes but the first.
int64_t featureCount(mlir::Value tensor);

/// Whether `value`, a scalar in a region, is computed from `source`.
bool dependsOn(mlir::Value value, mlir::Value source);

/// Where the map or fused matmul that makes `tensor` sends it; null for plain memory.
mlir::Attribute destinationOf(mlir::Value tensor);

} // namespace diecast::llm
