// Registers the llm dialect, and holds the queries that its ops and passes share.

#include "dialects/llm/Ops.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FoldInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

#include "dialects/llm/Dialect.cpp.inc"
#include "dialects/llm/Enums.cpp.inc"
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
  if (auto map = tensor.getDefiningOp<MapOp>())
    return map.getDestinationAttr();
  if (auto matmul = tensor.getDefiningOp<FusedMatmulOp>())
    return matmul.getPartOps()[cast<OpResult>(tensor).getResultNumber()].getDestinationAttr();
  return {};
}

} // namespace diecast::llm
