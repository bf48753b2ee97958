// Verifiers and folds of the ops that work on whole tensors.

#include "dialects/llm/Ops.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace diecast::llm {
namespace {

LogicalResult expectResultShape(Operation *op, ArrayRef<int64_t> shape) {
  RankedTensorType result = typeOf(op->getResult(0));
  if (result.getShape() == shape)
    return success();
  return op->emitOpError() << "gives " << result.clone(shape) << ", not " << result;
}

LogicalResult expectStaticLastAxis(Operation *op) {
  for (Type type : llvm::concat<Type>(op->getOperandTypes(), op->getResultTypes())) {
    ArrayRef<int64_t> shape = cast<ShapedType>(type).getShape();
    if (shape.empty() || ShapedType::isDynamic(shape.back()))
      return op->emitOpError() << "needs a last axis of known size, which " << type << " lacks";
  }
  return success();
}

SmallVector<int64_t> withLastSize(Value tensor, int64_t size) {
  SmallVector<int64_t> shape(shapeOf(tensor));
  shape.back() = size;
  return shape;
}

/// Folds an op for which no change of type is no change, and two in a row are one.
template <typename Op>
OpFoldResult foldChain(Op op) {
  if (op.getInput().getType() == op.getType())
    return op.getInput();
  auto inner = op.getInput().template getDefiningOp<Op>();
  if (!inner)
    return {};
  op.getInputMutable().assign(inner.getInput());
  return op.getResult();
}

} // namespace

LogicalResult WeightOp::verify() {
  ArrayRef<int64_t> shape = getType().getShape();
  if (shape.empty() || shape.size() > 3 || llvm::is_contained(shape, 0))
    return emitOpError("must be a vector, a matrix or a stack with at least one element");
  auto takesStack = [](Operation *user) { return isa<GroupedMatmulOp, PartOp>(user); };
  if (shape.size() == 3 && !llvm::all_of(getResult().getUsers(), takesStack))
    return emitOpError("is a stack, which only a grouped matmul takes");
  if (ShardAttr shard = getShardAttr();
      shard &&
      (shard.getAxis() < std::max<int64_t>(std::ssize(shape) - 2, 0) ||
       shard.getAxis() >= std::ssize(shape) || shard.getLength() < 1 || shard.getCopies() < 1))
    return emitOpError("can be a shard only of the rows or the columns of a tensor");
  return success();
}

LogicalResult GatherOp::verify() {
  if (holdsRoutes(getTable()) || getType().getEncoding() != typeOf(getIds()).getEncoding())
    return emitOpError("gives a row for each id, from a table that is not of routes");
  return expectResultShape(*this, {shapeOf(getIds())[0], shapeOf(getTable())[1]});
}

LogicalResult GatherColumnsOp::verify() {
  if (getType().isDynamicDim(1) || shapeOf(getOrder())[0] != getType().getDimSize(1))
    return emitOpError("needs a known number of columns, and an index for each");
  return success();
}

LogicalResult MatmulOp::verify() {
  ArrayRef<int64_t> lhs = shapeOf(getLhs());
  ArrayRef<int64_t> rhs = shapeOf(getRhs());
  if (lhs.size() < 2 || lhs.size() != rhs.size() || lhs.drop_back(2) != rhs.drop_back(2) ||
      lhs.back() != rhs.back())
    return emitOpError("needs operands of the shapes [..., M, K] and [..., N, K]");
  return expectResultShape(*this, withLastSize(getLhs(), rhs[rhs.size() - 2]));
}

LogicalResult RouteOp::inferReturnTypes(MLIRContext *context, std::optional<Location> loc,
                                        ValueRange operands, DictionaryAttr attributes,
                                        OpaqueProperties properties, RegionRange,
                                        SmallVectorImpl<Type> &types) {
  Adaptor op(operands, attributes, properties);
  auto scores = dyn_cast<RankedTensorType>(op.getScores().getType());
  if (!scores || scores.getRank() != 2 || !op.getChoicesAttr() || op.getChoicesAttr().getInt() < 1)
    return emitOptionalError(loc, "a route needs scores of [tokens, experts], and a choice");
  constexpr int64_t tokens = ShapedType::kDynamic;
  int64_t choices = op.getChoicesAttr().getInt();
  Type index = IntegerType::get(context, 32);
  Type ofRoutes = RankedTensorType::get({tokens}, index, RoutedAttr::get(context, choices));
  types.assign({RankedTensorType::get({tokens, choices}, Float32Type::get(context)),
                RankedTensorType::get({tokens, choices}, index), ofRoutes, ofRoutes,
                RankedTensorType::get({scores.getDimSize(1), GroupFields}, index)});
  return success();
}

LogicalResult RouteOp::verify() {
  if (!typeOf(getScores()).isDynamicDim(0) || holdsRoutes(getScores()) ||
      getExpertCount() < getChoiceCount() || getExpertCount() > 1024)
    return emitOpError() << "needs scores of " << getChoices() << " to 1024 experts for each token";
  return success();
}

LogicalResult GroupedMatmulOp::verify() {
  auto route = getGroups().getDefiningOp<RouteOp>();
  Attribute routed = route ? typeOf(route.getTokens()).getEncoding() : Attribute();
  if (!route || getGroups() != route.getGroups() || typeOf(getLhs()).getEncoding() != routed ||
      getType().getEncoding() != routed)
    return emitOpError("needs the groups of a route, and a row for each of its routes");
  ArrayRef<int64_t> stack = shapeOf(getRhs());
  if (stack[0] != route.getExpertCount() || stack[2] != shapeOf(getLhs())[1])
    return emitOpError("needs operands of the shapes [routes, K] and [experts, N, K]");
  return expectResultShape(*this, {ShapedType::kDynamic, stack[1]});
}

LogicalResult CombineOp::verify() {
  auto route = getPlaces().getDefiningOp<RouteOp>();
  if (!route || getPlaces() != route.getPlaces() || shapeOf(getShares()) != shapeOf(getPlaces()) ||
      typeOf(getInput()).getEncoding() != typeOf(route.getTokens()).getEncoding() ||
      holdsRoutes(getResult()))
    return emitOpError("takes the rows, the shares and the places of one route to tokens");
  return expectResultShape(*this, shapeOf(getInput()));
}

LogicalResult AllGatherOp::verify() {
  if (failed(expectStaticLastAxis(*this)))
    return failure();
  if (holdsRoutes(getInput()) ||
      getType().getDimSize(1) > getGpusAttr().getInt() * shapeOf(getInput())[1])
    return emitOpError("takes rows of tokens, and gives no more columns than the GPUs have");
  return expectResultShape(*this, withLastSize(getInput(), getType().getDimSize(1)));
}

bool ExchangeOp::isPushed() { return isa_and_present<PeersAttr>(destinationOf(getInput())); }

LogicalResult ExchangeOp::verify() {
  RankedTensorType sent = typeOf(getInput());
  if (!getType().hasStaticShape() || getType().getDimSize(0) % getGpuCount() != 0 ||
      getType().getDimSize(1) != sent.getDimSize(1) ||
      getType().getElementType() != sent.getElementType())
    return emitOpError("gives a slot of its input's rows for each GPU");
  if (isPushed() && !getInput().hasOneUse())
    return emitOpError("must be the only reader of what is stored in the other GPUs");
  return success();
}

LogicalResult DelayOp::verify() {
  if (!getCache().getDefiningOp<KVAppendOp>() &&
      !isa_and_present<CacheAttr>(destinationOf(getCache())))
    return emitOpError("looks back only into a cache");
  return success();
}

LogicalResult ReduceOp::verify() {
  if (shapeOf(getInput()).empty())
    return emitOpError("needs an axis to reduce");
  return expectResultShape(*this, withLastSize(getInput(), 1));
}

LogicalResult ReshapeOp::verify() {
  RankedTensorType from = typeOf(getInput());
  RankedTensorType to = getType();
  auto isPerToken = [](RankedTensorType type) {
    return type.getNumDynamicDims() == 1 && type.isDynamicDim(0);
  };
  bool same = from.hasStaticShape() && to.hasStaticShape()
                  ? from.getNumElements() == to.getNumElements()
                  : isPerToken(from) && isPerToken(to) &&
                        featureCount(getInput()) == featureCount(getResult());
  if (!same || from.getElementType() != to.getElementType())
    return emitOpError() << "cannot view " << from << " as " << to;
  return success();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) { return foldChain(*this); }

LogicalResult TransposeOp::verify() {
  ArrayRef<int64_t> shape = shapeOf(getInput());
  SmallVector<int64_t> axes(getPermutation());
  llvm::sort(axes);
  if (!llvm::equal(axes, llvm::seq<int64_t>(std::ssize(shape))))
    return emitOpError() << "needs a permutation of " << shape.size() << " axes";
  return expectResultShape(*this, applyPermutation(shape, getPermutation()));
}

OpFoldResult TransposeOp::fold(FoldAdaptor) {
  if (isIdentityPermutation(getPermutation()))
    return getInput();
  auto inner = getInput().getDefiningOp<TransposeOp>();
  if (!inner)
    return {};
  setPermutation(applyPermutation(inner.getPermutation(), getPermutation()));
  getInputMutable().assign(inner.getInput());
  return getResult();
}

LogicalResult BroadcastOp::verify() {
  ArrayRef<int64_t> from = shapeOf(getInput());
  ArrayRef<int64_t> to = getType().getShape();
  auto stretches = [](int64_t a, int64_t b) { return a == 1 || a == b; };
  if (from.size() > to.size() || !llvm::all_of_zip(from, to.take_back(from.size()), stretches))
    return emitOpError() << "cannot stretch " << getInput().getType() << " to " << getType();
  return success();
}

OpFoldResult BroadcastOp::fold(FoldAdaptor) { return foldChain(*this); }

LogicalResult SliceOp::verify() {
  if (failed(expectStaticLastAxis(*this)))
    return failure();
  int64_t offset = getOffsetAttr().getInt();
  int64_t size = getType().getShape().back();
  int64_t available = shapeOf(getInput()).back();
  if (offset < 0 || offset > available - size)
    return emitOpError() << "takes " << size << " from " << offset << " of only " << available;
  return expectResultShape(*this, withLastSize(getInput(), size));
}

LogicalResult RepeatOp::verify() {
  ArrayRef<int64_t> from = shapeOf(getInput());
  ArrayRef<int64_t> to = getType().getShape();
  if (from.empty() || to.empty() || from.drop_front() != to.drop_front() || from[0] <= 0 ||
      to[0] <= 0 || to[0] % from[0] != 0)
    return emitOpError("must multiply the first size by a whole number and keep the others");
  return success();
}

OpFoldResult RepeatOp::fold(FoldAdaptor) { return foldChain(*this); }

LogicalResult ConcatOp::verify() {
  if (failed(expectStaticLastAxis(*this)))
    return failure();
  if (shapeOf(getLhs()).drop_back() != shapeOf(getRhs()).drop_back())
    return emitOpError("joins tensors that differ before the last axis");
  int64_t size = shapeOf(getLhs()).back() + shapeOf(getRhs()).back();
  return expectResultShape(*this, withLastSize(getLhs(), size));
}

LogicalResult KVAppendOp::verify() {
  if (!getType().isDynamicDim(0) || getType().getNumDynamicDims() != 1)
    return emitOpError("needs the shape [tokens, heads, size]");
  return success();
}

LogicalResult SelectOutputsOp::verify() {
  SmallVector<int64_t> shape(shapeOf(getInput()));
  if (shape.empty() || !ShapedType::isDynamic(shape[0]))
    return emitOpError("needs tokens on the first axis");
  if (!holdsOutputs(getResult()) || getType().getRank() == 0 || getType().isDynamicDim(0))
    return emitOpError("must give a known number of #llm.outputs");
  shape[0] = getType().getDimSize(0);
  return expectResultShape(*this, shape);
}

LogicalResult RopeOp::verify() {
  if (!getType().isDynamicDim(0) || getType().getNumDynamicDims() != 1)
    return emitOpError("needs the shape [tokens, heads, size]");
  int64_t size = getType().getDimSize(2);
  int64_t frequencies = shapeOf(getFrequencies())[0];
  if (frequencies < 1 || frequencies > size / 2)
    return emitOpError() << frequencies << " frequencies do not turn a head of " << size;
  return success();
}

LogicalResult SampleOp::verify() {
  int64_t tokenCount = getTokenCountAttr().getInt();
  if (tokenCount < 1 || tokenCount > getType().getDimSize(1))
    return emitOpError() << "draws among " << tokenCount << " of " << getType().getDimSize(1)
                         << " logits";
  return success();
}

} // namespace diecast::llm
