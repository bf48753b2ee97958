// The invariants of the tile dialect's ops.

#include "dialects/tile/Ops.h"

using namespace mlir;

namespace diecast::tile {
namespace {

bool yields(Region &region, TypeRange types) {
  Block &block = region.front();
  return !block.empty() && isa<YieldOp>(block.back()) &&
         llvm::equal(block.back().getOperandTypes(), types);
}

bool fillsItsLayout(const Geometry &tile) { return tile.columns % tile.layout.getColumns() == 0; }

bool isAccumulator(const Geometry &tile) {
  return tile.rows % warpgroupRows == 0 && fillsItsLayout(tile) &&
         tile.layout == LayoutAttr::getAccumulator(tile.layout.getContext(), tile.rows);
}

/// Whether `type` is the operand of `columns` that all the records of a shared tile make.
bool holdsRecords(RankedTensorType type, int64_t columns, SharedType records,
                  format::RecordLayout layout) {
  Geometry tile(type);
  int64_t lines = tile.rows / warpgroupRows * boxStride(layout.recordLines());
  return isAccumulator(tile) && tile.columns == columns &&
         records ==
             SharedType::get(type.getContext(), lines, swizzleColumns, type.getElementType());
}

template <typename Op>
LogicalResult verifyTransposition(Op op, int64_t resultRows) {
  Geometry input(op.getInput().getType());
  auto result = RankedTensorType::get({resultRows, input.rows}, Float32Type::get(op.getContext()),
                                      tokenMajorLayout(op.getContext(), input.layout.getWarps()));
  if (!isAccumulator(input) || !getElementTypeOrSelf(op.getInput()).isF32() ||
      op.getType() != result)
    return op.emitOpError() << "takes an f32 accumulator to " << result;
  return success();
}

template <typename Op>
LogicalResult verifyWrite(Op op) {
  return isConstant(op.getBuffer()) ? op.emitOpError("writes a constant buffer") : success();
}

} // namespace

LogicalResult KernelOp::verifyRegions() {
  if (getCluster() > 1 && getSplits() > 1)
    return emitOpError("may share operands or add up splits, but not both");
  WalkResult walk = getBody().walk([&](MapOp map) -> WalkResult {
    int64_t warps = Geometry(map.getDomain()).layout.getWarps();
    if (warps == getWarpsAttr().getInt())
      return success();
    return map.emitOpError() << "spreads over " << warps << " warps in a kernel of " << getWarps();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult MapOp::verifyRegions() {
  Geometry domain(getDomain());
  Type index = IntegerType::get(getContext(), 32);
  SmallVector<Type> arguments{index, index};
  for (Value input : getInputs()) {
    Geometry tile(input.getType());
    if (tile.layout != domain.layout || (tile.rows != 1 && tile.rows != domain.rows) ||
        (tile.columns != 1 && tile.columns != domain.columns))
      return emitOpError() << "cannot spread " << input.getType() << " over its domain";
    arguments.push_back(getElementTypeOrSelf(input));
  }
  if (!llvm::equal(getBody().getArgumentTypes(), arguments))
    return emitOpError("must take a row, a column and an element of each input");

  SmallVector<Type> elements;
  for (Type result : getResultTypes()) {
    elements.push_back(getElementTypeOrSelf(result));
    if (result != getDomain().clone(elements.back()))
      return emitOpError("must give tiles of its domain's shape and layout");
  }
  return yields(getBody(), elements) ? success()
                                     : emitOpError("must yield an element of each result");
}

LogicalResult StoreOp::verify() { return verifyWrite(*this); }

LogicalResult AtomicMaxOp::verify() { return verifyWrite(*this); }

LogicalResult ReduceOp::verify() {
  Geometry input(getInput().getType());
  Geometry result(getType());
  bool hasItsRows = result.rows == input.rows ||
                    (result.rows > input.rows && input.rows > 1 && result.layout != input.layout);
  if (!fillsItsLayout(input) || !hasItsRows || result.columns != 1 ||
      !getType().getElementType().isF32() || !getInput().getType().getElementType().isF32())
    return emitOpError("takes f32 rows that fill their layout to one f32 column");
  return success();
}

LogicalResult UniformOp::verify() {
  if (getInput().getType().getNumElements() != 1 || !getElementTypeOrSelf(getInput()).isF32())
    return emitOpError("takes a tile of one f32");
  return success();
}

LogicalResult DotOp::verify() {
  Geometry matrix(getMatrix().getType());
  LayoutAttr layout = matrix.layout;
  auto perThread = LayoutAttr::get(getContext(), 1, layout.getLaneRows(), layout.getLaneColumns(),
                                   layout.getWarpRows(), layout.getWarpColumns());
  Type f32 = Float32Type::get(getContext());
  auto row = RankedTensorType::get({1, matrix.columns}, f32, layout);
  auto sums = RankedTensorType::get({matrix.rows, perThread.getColumns()}, f32, perThread);
  if (!fillsItsLayout(matrix) || getRow().getType() != row || getType() != sums)
    return emitOpError() << "needs a whole matrix tile, the row " << row << " and the sums "
                         << sums;
  return success();
}

LogicalResult MmaOp::verify() {
  RankedTensorType accumulator = getType().getTile();
  if (!isRegisterTile(accumulator) || !isAccumulator(Geometry(accumulator)) ||
      !accumulator.getElementType().isF32() || accumulator.getDimSize(1) > 256)
    return emitOpError("needs an f32 result of at most 256 columns in the accumulator layout");
  if (getSums() && getSums().getType() != accumulator && getSums().getType() != getType())
    return emitOpError("adds to sums of another type than its result");

  SharedType b = getB().getType();
  int64_t depth = getTransposed() ? b.getRows() : b.getColumns();
  int64_t columns = getTransposed() ? b.getColumns() : b.getRows();
  int64_t rows = accumulator.getDimSize(0);
  Type a = getA().getType();
  if (auto pending = dyn_cast<PendingType>(a))
    a = pending.getTile();
  bool fits = isa<SharedType>(a)
                  ? depth % swizzleColumns == 0 &&
                        a == SharedType::get(getContext(), rows, depth, b.getElementType())
                  : depth % 16 == 0 && a == accumulator.clone({rows, depth}, b.getElementType());
  if (int64_t used = getDepthAttr() ? getDepthAttr().getInt() : 0) {
    auto shared = dyn_cast<SharedType>(a);
    fits = shared && !getTransposed() && shared.getRows() == rows && used > 0 && used % 16 == 0 &&
           shared.getElementType() == b.getElementType() &&
           used <= std::min(shared.getColumns(), depth);
  }
  if (!fits || (getE4m3() && getTransposed()) || columns != accumulator.getDimSize(1))
    return emitOpError() << "cannot multiply " << a << " by " << b;
  return success();
}

LogicalResult DequantizeOp::verify() {
  if (!holdsRecords(getType(), format::recordDepth, getRecords().getType(), getLayout()))
    return emitOpError("needs a record for each 64 rows of 128 columns in the accumulator layout");
  return success();
}

LogicalResult SplitRecordOp::verify() {
  RankedTensorType words = getWords().getType();
  if (!getLayout().format.isFp8() || getLayout().groupCount() != 1 ||
      !holdsRecords(words, format::recordDepth / 2, getRecords().getType(), getLayout()) ||
      getScales().getType() !=
          words.clone({words.getDimSize(0), 1}, Float32Type::get(getContext())))
    return emitOpError("takes e4m3 records of one group to 64 words and an f32 scale for each row");
  return success();
}

LogicalResult DeinterleaveOp::verify() {
  Geometry input(getInput().getType());
  auto halves = [&](int64_t size, int64_t pattern, ArrayRef<int64_t> shape) {
    return size % (2 * pattern) == 0 && getEven().getType() == getInput().getType().clone(shape);
  };
  if (!halves(input.columns, input.layout.getColumns(), {input.rows, input.columns / 2}) &&
      !halves(input.rows, input.layout.getRows(), {input.rows / 2, input.columns}))
    return emitOpError("halves an even number of repeats of the layout's rows or columns");
  return success();
}

LogicalResult SliceOp::verify() {
  Geometry input(getInput().getType());
  Geometry result(getType());
  int64_t first = getFirstAttr().getInt();
  if (first % input.layout.getColumns() != 0 || !fillsItsLayout(result) ||
      first + result.columns > input.columns ||
      getType() != getInput().getType().clone({input.rows, result.columns}))
    return emitOpError("takes whole repeats of the layout's columns, with all their rows");
  return success();
}

LogicalResult TransposeOp::verify() {
  return verifyTransposition(*this, getInput().getType().getDimSize(1));
}

LogicalResult ReduceScatterOp::verify() {
  auto kernel = getOperation()->getParentOfType<KernelOp>();
  if (!kernel || kernel.getSplits() < 2 || getOperation()->getParentOfType<LoopLikeOpInterface>())
    return emitOpError("needs a kernel with splits, and may not be in a loop");
  return verifyTransposition(
      *this, scatteredRows(getInput().getType().getDimSize(1), kernel.getSplitsAttr().getInt()));
}

LogicalResult ShareOp::verify() {
  Geometry input(getInput().getType());
  if ((input.layout.getVector() != 8 && !isAccumulator(input)) || !fillsItsLayout(input) ||
      input.rows % input.layout.getRows() != 0 || input.rows > getType().getRows() ||
      input.columns != getType().getColumns() ||
      getInput().getType().getElementType() != getType().getElementType())
    return emitOpError("needs whole rows of the result, in vectors of 8 or an accumulator, that "
                       "fill their layout");
  return success();
}

LogicalResult StoreTileOp::verify() {
  Geometry input(getInput().getType());
  Type element = getInput().getType().getElementType();
  SharedType staging = getStaging().getType();
  if (!isAccumulator(input) || input.columns != swizzleColumns || staging.getRows() != input.rows ||
      staging.getColumns() != input.columns || staging.getElementType() != element ||
      getMap().getType() != TensorMapType::get(getContext(), warpRows, element))
    return emitOpError("needs one span of an accumulator, staging like it, and boxes of 16 rows");
  return success();
}

LogicalResult StreamOp::verifyRegions() {
  Type index = getIterations().getType();
  Block &fetch = getFetch().front();
  if (!llvm::equal(fetch.getArgumentTypes(), ArrayRef(index)) || fetch.empty() ||
      !isa<YieldOp>(fetch.back()) || getFetched().empty())
    return emitOpError("fetch must take the iteration and yield operands");
  if (!llvm::all_of(getFetched().getTypes(), isRegisterTile) &&
      !llvm::all_of(getFetched(), [](Value tile) { return tile.getDefiningOp<FetchOp>(); }))
    return emitOpError("fetch must yield only register tiles or only results of tile.fetch");

  SmallVector<Type> arguments{index};
  llvm::append_range(arguments, getFetched().getTypes());
  llvm::append_range(arguments, getResultTypes());
  if (!llvm::equal(getBody().getArgumentTypes(), arguments) ||
      !llvm::equal(getInitial().getTypes(), getResultTypes()) ||
      !yields(getBody(), getResultTypes()))
    return emitOpError(
        "body must take the iteration, operands and carried tiles, and yield the last");
  return success();
}

LogicalResult FetchOp::verify() {
  TensorMapType map = getMap().getType();
  if (boxStride(map.getRows()) * std::ssize(getRows()) != getType().getRows() ||
      map.getElementType() != getType().getElementType())
    return emitOpError() << getRows().size() << " boxes of " << map << " do not make " << getType();
  auto kernel = getOperation()->getParentOfType<KernelOp>();
  if (getMulticast() != 0 && (!kernel || getRows().size() < 2 ||
                              kernel.getCluster() % (getMulticast() * getRows().size()) != 0))
    return emitOpError("multicasts, and so needs a block of the cluster for each box");
  return success();
}

} // namespace diecast::tile
