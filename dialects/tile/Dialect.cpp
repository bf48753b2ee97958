// Registers the tile dialect, and checks its types and layouts.

#include "dialects/tile/Ops.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include "dialects/tile/Dialect.cpp.inc"
#include "dialects/tile/Enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/tile/Attributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/tile/Types.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/tile/Ops.cpp.inc"

using namespace mlir;

namespace diecast::tile {

void TileDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/tile/Attributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "dialects/tile/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialects/tile/Ops.cpp.inc"
      >();
}

LogicalResult LayoutAttr::verify(function_ref<InFlightDiagnostic()> emitError, int64_t vector,
                                 int64_t laneRows, int64_t laneColumns, int64_t warpRows,
                                 int64_t warpColumns) {
  if (laneRows < 1 || laneRows * laneColumns != warpSize)
    return emitError() << "a warp has 32 lanes, not " << laneRows << " by " << laneColumns;
  if (!llvm::is_contained({1, 2, 4, 8}, vector) || warpRows < 1 || warpColumns < 1)
    return emitError() << "a layout needs a vector of 1, 2, 4 or 8 and at least one warp";
  return success();
}

LogicalResult SharedType::verify(function_ref<InFlightDiagnostic()> emitError, int64_t rows,
                                 int64_t columns, Type elementType) {
  if (rows < 1 || rows % 8 != 0 || columns < 1 || columns % swizzleColumns != 0 ||
      !isa<BFloat16Type, Float16Type>(elementType))
    return emitError() << "a shared tile is made of 8 by 64 blocks of bf16 or f16";
  return success();
}

LogicalResult UnpackPageOp::verify() {
  SharedType page = getPage().getType();
  Geometry keyScales(getKeyScales().getType());
  auto scales = SharedType::get(getContext(), boxStride(format::E4M3Page::scaleLines),
                                swizzleColumns, page.getElementType());
  if (page.getRows() != 2 * format::E4M3Page::lineScales ||
      page.getColumns() != static_cast<int64_t>(llvm::alignTo(getHeadSize(), swizzleColumns)) ||
      getScales().getType() != scales || getValues().getType() != page)
    return emitOpError("takes a page of 64 positions and its scales to values of the page's type");
  if (keyScales.rows != 1 || keyScales.columns != page.getRows() ||
      !getElementTypeOrSelf(getKeyScales()).isF32() ||
      (keyScales.layout != LayoutAttr::getAccumulator(getContext(), warpgroupRows) &&
       keyScales.layout != LayoutAttr::getAccumulator(getContext(), 2 * warpgroupRows)))
    return emitOpError("gives the keys' scales as an f32 row of one or two warpgroups' sums");
  return success();
}

bool isRegisterTile(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getRank() == 2 && tensor.hasStaticShape() &&
         isa_and_present<LayoutAttr>(tensor.getEncoding());
}

Geometry::Geometry(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  rows = tensor.getDimSize(0);
  columns = tensor.getDimSize(1);
  layout = cast<LayoutAttr>(tensor.getEncoding());
  threadRows = llvm::divideCeilSigned(rows, layout.getRows());
  threadColumns =
      columns == 1 ? 1 : llvm::divideCeilSigned(columns, layout.getColumns()) * layout.getVector();
}

bool isConstant(Value buffer) {
  return isa_and_present<ConstantAttr>(cast<MemRefType>(buffer.getType()).getMemorySpace());
}

bool isReadableEarly(Value buffer) {
  return isa_and_present<ConstantAttr, SettledAttr>(
      cast<MemRefType>(buffer.getType()).getMemorySpace());
}

} // namespace diecast::tile
