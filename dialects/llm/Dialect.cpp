// Registers the llm dialect, and holds the queries that its ops and passes share.

#include "dialects/llm/Ops.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FoldInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

#include "dialects/llm/Dialect.cpp.inc"
#include "dialects/llm/Enums.cpp.inc"
#include "dialects/llm/attr-interfaces.cpp.inc"
#include "dialects/llm/op-interfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/llm/Attributes.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/llm/Ops.cpp.inc"

using namespace mlir;

namespace diecast::llm {
namespace {

/// Keeps constants in the region that uses them, so that a region captures only tensors.
struct KeepConstantsLocal : DialectFoldInterface {
  using DialectFoldInterface::DialectFoldInterface;
  bool shouldMaterializeInto(Region *region) const final {
    return !isa<FoldOp>(region->getParentOp());
  }
};

} // namespace

void LLMDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/llm/Attributes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialects/llm/Ops.cpp.inc"
      >();
  addInterfaces<KeepConstantsLocal>();
}

int64_t featureCount(Value tensor) {
  ArrayRef<int64_t> sizes = shapeOf(tensor).drop_front();
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

bool dependsOn(Value value, Value source) {
  SetVector<Value> reached;
  reached.insert(value);
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next].getDefiningOp();
    if (op && !isa<ShapedType>(reached[next].getType()))
      op->walk([&](Operation *inner) { reached.insert_range(inner->getOperands()); });
  }
  return reached.contains(source);
}

Attribute destinationOf(Value tensor) {
  auto kernel = tensor.getDefiningOp<KernelOpInterface>();
  return kernel ? kernel.getDestinationOf(cast<OpResult>(tensor).getResultNumber()) : Attribute();
}

format::ElementType elementTypeOf(Type element) {
  if (element.isBF16())
    return format::ElementType::BF16;
  return element.isF16() ? format::ElementType::F16 : format::ElementType::F32;
}

format::WeightFormat weightFormatOf(RankedTensorType tensor) {
  format::ElementType type = elementTypeOf(tensor.getElementType());
  QuantizedAttr quantized = quantizationOf(tensor);
  return quantized ? quantized.getFormat(type) : format::WeightFormat{type};
}

FailureOr<format::QuantType> parseQuantType(AsmParser &parser) {
  StringRef name;
  if (parser.parseKeyword(&name))
    return failure();
  std::optional<format::QuantType> type = format::quantTypeNamed(name);
  if (!type || type == format::QuantType::None)
    return parser.emitError(parser.getCurrentLocation()) << name << " is no quantized type";
  return *type;
}

FailureOr<format::Offsets> parseOffsets(AsmParser &parser) {
  StringRef name;
  if (parser.parseKeyword(&name))
    return failure();
  if (std::optional<format::Offsets> offsets = format::offsetsNamed(name))
    return *offsets;
  return parser.emitError(parser.getCurrentLocation()) << name << " is no kind of offsets";
}

void setFormat(WeightOp weight, format::WeightFormat format) {
  weight.getResult().setType(
      weight.getType().cloneWithEncoding(QuantizedAttr::of(weight.getContext(), format)));
}

DictionaryAttr nameIntegers(MLIRContext *context, ArrayRef<StringRef> names,
                            ArrayRef<int64_t> values) {
  NamedAttrList fields;
  for (auto [name, value] : llvm::zip_equal(names, values))
    fields.set(name, Builder(context).getI64IntegerAttr(value));
  return fields.getDictionary(context);
}

std::optional<SmallVector<int64_t>> readIntegers(DictionaryAttr fields, ArrayRef<StringRef> names) {
  SmallVector<int64_t> values;
  for (StringRef name : names)
    if (auto value = fields.getAs<IntegerAttr>(name))
      values.push_back(value.getInt());
  if (values.size() != names.size() || values.size() != fields.size())
    return std::nullopt;
  return values;
}

} // namespace diecast::llm
