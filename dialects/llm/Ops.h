// The llm dialect: a decoder model as whole tensors.
#pragma once

#include "runtime/format/WeightFormat.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/llm/Dialect.h.inc"
#include "dialects/llm/Enums.h.inc"
#include "dialects/llm/attr-interfaces.h.inc"
#include "dialects/llm/op-interfaces.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/llm/Attributes.h.inc"
#define GET_OP_CLASSES
#include "dialects/llm/Ops.h.inc"

namespace diecast::llm {

/// The attribute of a model's function that holds the element type of its caches.
constexpr llvm::StringLiteral cacheTypeKey = "llm.cache_type";
/// The attributes that ask for e4m3 caches, and that hold the checkpoint's scales for them.
constexpr llvm::StringLiteral e4m3CachesKey = "llm.e4m3_caches";
constexpr llvm::StringLiteral cacheScalesKey = "llm.cache_scales";
/// The attribute of a drafter that holds, as f32, the id of the token behind each of its logits.
constexpr llvm::StringLiteral tokenIdsKey = "llm.token_ids";
/// The window of what a recurrent layer keeps. It covers the longest `llm.delay`.
constexpr int64_t recurrentWindow = 16;

/// The names of the model's function, and of its drafter's.
constexpr llvm::StringLiteral modelName = "forward";
constexpr llvm::StringLiteral drafterName = "draft";

inline mlir::RankedTensorType typeOf(mlir::Value tensor) {
  return mlir::cast<mlir::RankedTensorType>(tensor.getType());
}

inline llvm::ArrayRef<int64_t> shapeOf(mlir::Value tensor) { return typeOf(tensor).getShape(); }

inline bool holdsOutputs(mlir::Value tensor) {
  return mlir::isa_and_present<OutputsAttr>(typeOf(tensor).getEncoding());
}

inline bool holdsRoutes(mlir::Value tensor) {
  return mlir::isa_and_present<RoutedAttr>(typeOf(tensor).getEncoding());
}

/// The rows that a tensor has for each token.
inline int64_t routesPerToken(mlir::Value tensor) {
  return holdsRoutes(tensor) ? mlir::cast<RoutedAttr>(typeOf(tensor).getEncoding()).getChoices()
                             : 1;
}

/// The elements of one token: the product of all sizes but the first.
int64_t featureCount(mlir::Value tensor);

/// Whether `value`, a scalar in a region, is computed from `source`.
bool dependsOn(mlir::Value value, mlir::Value source);

/// Where the kernel that makes `tensor` sends it; null for plain memory.
mlir::Attribute destinationOf(mlir::Value tensor);

/// Null unless the tensor is quantized.
inline QuantizedAttr quantizationOf(mlir::RankedTensorType tensor) {
  return mlir::dyn_cast_if_present<QuantizedAttr>(tensor.getEncoding());
}
format::ElementType elementTypeOf(mlir::Type element);
format::WeightFormat weightFormatOf(mlir::RankedTensorType tensor);
/// Leaves the weight's element type as it is.
void setFormat(WeightOp weight, format::WeightFormat format);

// These serve the code that ODS generates.
mlir::FailureOr<format::QuantType> parseQuantType(mlir::AsmParser &parser);
mlir::FailureOr<format::Offsets> parseOffsets(mlir::AsmParser &parser);
mlir::DictionaryAttr nameIntegers(mlir::MLIRContext *context, llvm::ArrayRef<llvm::StringRef> names,
                                  llvm::ArrayRef<int64_t> values);
/// Nothing unless `fields` has just these names, each with an integer.
std::optional<llvm::SmallVector<int64_t>> readIntegers(mlir::DictionaryAttr fields,
                                                       llvm::ArrayRef<llvm::StringRef> names);

} // namespace diecast::llm
