// Verifiers and accessors of the ops that hold scalar regions, and of the ops inside those.

#include "dialects/llm/Ops.h"

using namespace mlir;

namespace diecast::llm {
namespace {

LogicalResult verifyScalarRegion(Region &region, StringRef name, size_t indexCount,
                                 size_t valueCount, size_t yieldCount = 1) {
  Operation *op = region.getParentOp();
  Builder builder(op);
  SmallVector<Type> expected(indexCount, builder.getI32Type());
  expected.append(valueCount, builder.getF32Type());
  if (!llvm::equal(region.getArgumentTypes(), expected))
    return op->emitOpError() << name << " must take " << indexCount << " i32 indices and "
                             << valueCount << " f32 values";
  Block &block = region.front();
  if (block.empty() || !isa<YieldOp>(block.back()) || block.back().getNumOperands() != yieldCount)
    return op->emitOpError() << name << " must yield " << yieldCount << " values";
  return success();
}

} // namespace

LogicalResult AppendE4M3Op::verifyRegions() {
  if (getScales() && shapeOf(getScales()) != ArrayRef<int64_t>{2, getHeadCount()})
    return emitOpError() << "needs two rows of scales for its " << getHeadCount() << " heads";
  return success(succeeded(verifyScalarRegion(getKey(), "key", 3, 0)) &&
                 succeeded(verifyScalarRegion(getValue(), "value", 3, 0)));
}

int64_t AttentionOp::getKvHeadCount() { return shapeOf(getKeys())[1]; }

int64_t AttentionOp::getGroupSize() { return getType().getDimSize(1) / getKvHeadCount(); }

LogicalResult AttentionOp::verifyRegions() {
  ArrayRef<int64_t> query = getType().getShape();
  ArrayRef<int64_t> cache = shapeOf(getKeys());
  if (!ShapedType::isDynamic(query[0]) || ShapedType::isDynamic(query[2]))
    return emitOpError("needs queries of the shape [tokens, heads, size]");
  if (query[1] <= 0 || cache[1] <= 0 || query[1] % cache[1] != 0)
    return emitOpError() << query[1] << " query heads do not divide into " << cache[1]
                         << " KV groups";
  if (query[2] % 8 != 0 || (query[2] > 256 && query[2] != 512))
    return emitOpError() << "a head size of " << query[2]
                         << " is no multiple of 8 up to 256, nor 512";
  if (query[2] != cache[2])
    return emitOpError() << "has queries of size " << query[2] << " and keys of size " << cache[2];
  auto append = getKeys().getDefiningOp<AppendE4M3Op>();
  if (hasE4M3Cache() && (!append || !llvm::equal(append.getResults(), getOperands())))
    return emitOpError("takes e4m3 only as the keys and the values of one llm.append_e4m3");
  return success(succeeded(verifyScalarRegion(getQuery(), "query", 3, 0)) &&
                 succeeded(verifyScalarRegion(getScore(), "score", 0, 1)) &&
                 (getSink().empty() || succeeded(verifyScalarRegion(getSink(), "sink", 1, 0))));
}

LogicalResult DeltaRuleOp::verifyRegions() {
  if (!getType().isDynamicDim(0) || getType().getNumDynamicDims() != 1 ||
      shapeOf(getDecays()) != getType().getShape().drop_back())
    return emitOpError("needs a decay and a strength for each head of [tokens, heads, size]");
  if (getHeadCount() % getKeyHeadsAttr().getInt() != 0)
    return emitOpError() << getHeadCount() << " heads do not divide into " << getKeyHeads()
                         << " groups";
  for (int64_t size : {getKeyWidth(), getValueWidth()})
    if (size % 8 != 0 || size > 128)
      return emitOpError() << "a size of " << size << " is no multiple of 8 up to 128";
  return success(succeeded(verifyScalarRegion(getQuery(), "query", 3, 0)) &&
                 succeeded(verifyScalarRegion(getKey(), "key", 3, 0)) &&
                 succeeded(verifyScalarRegion(getValue(), "value", 3, 0)));
}

LogicalResult MapOp::verifyRegions() {
  return verifyScalarRegion(getBody(), "body", getType().getRank(), 0);
}

SmallVector<PartOp, 3> FusedMatmulOp::getPartOps() {
  return llvm::to_vector<3>(getParts().getOps<PartOp>());
}

int64_t FusedMatmulOp::getDepth() { return getPartOps().front().getDepth(); }

int64_t FusedMatmulOp::getExpertCount() { return getGroups() ? shapeOf(getGroups())[0] : 1; }

format::WeightFormat FusedMatmulOp::getWeightFormat() {
  return weightFormatOf(getPartOps().front().getWeightType());
}

bool FusedMatmulOp::isHead() {
  return llvm::any_of(getPartOps(), [](PartOp part) {
    auto weight = part.getWeights().front().getDefiningOp<WeightOp>();
    return weight && weight.getRole() == WeightRole::Head;
  });
}

Attribute FusedMatmulOp::getDestinationOf(unsigned result) {
  return getPartOps()[result].getDestinationAttr();
}

LogicalResult FusedMatmulOp::verifyRegions() {
  SmallVector<PartOp, 3> parts = getPartOps();
  if (parts.empty() || parts.size() != getNumResults() ||
      parts.size() != getParts().front().getOperations().size())
    return emitOpError("must hold one part for each result, and nothing else");
  for (auto [part, result] : llvm::zip(parts, getResults())) {
    RankedTensorType weight = part.getWeightType();
    auto route = getGroups() ? getGroups().getDefiningOp<RouteOp>() : RouteOp();
    if (weight.getRank() != (getGroups() ? 3 : 2) || holdsRoutes(result) != (route != nullptr) ||
        (route && (weight.getDimSize(0) != route.getExpertCount() ||
                   routesPerToken(result) != route.getChoiceCount())))
      return emitOpError("takes stacks and gives routes just if it has the groups of their route");
    if (part.getDepth() != getDepth() || weightFormatOf(weight) != getWeightFormat())
      return emitOpError("has parts whose weights differ in depth or type");
    if (shapeOf(result).size() < 2 || featureCount(result) != part.getFeatureCount())
      return emitOpError() << "cannot fill " << result.getType() << " with "
                           << part.getFeatureCount() << " features";
  }
  return verifyScalarRegion(getInput(), "input", 2, 0);
}

RankedTensorType PartOp::getWeightType() { return typeOf(getWeights().front()); }

OpResult PartOp::getOutput() {
  auto index = std::distance((*this)->getBlock()->begin(), (*this)->getIterator());
  return getParentOp()->getResult(index);
}

LogicalResult PartOp::verifyRegions() {
  size_t most = getPair() ? 1 : 2;
  if (getWeights().empty() || getWeights().size() > most ||
      !llvm::all_equal(getWeights().getTypes()))
    return emitOpError("takes one weight, or without `pair` two of one type");
  if (IntegerAttr pair = getPairAttr();
      pair && (pair.getInt() <= 0 || getFeatureCount() % (2 * pair.getInt()) != 0))
    return emitOpError() << getFeatureCount() << " features do not pair at a distance of "
                         << pair.getInt();
  return verifyScalarRegion(getEpilogue(), "epilogue", 2, hasPartners() ? 2 : 1, getPair() ? 2 : 1);
}

SideOutputsOp SideOutputsOp::of(Value source) {
  for (Operation *user : source.getUsers())
    if (auto side = dyn_cast<SideOutputsOp>(user))
      return side;
  return nullptr;
}

LogicalResult SideOutputsOp::verifyRegions() {
  if (!getSource().getDefiningOp<KernelOpInterface>() || of(getSource()) != *this)
    return emitOpError("needs the result of a kernel, which has no other side outputs");
  if (shapeOf(getElements()) != shapeOf(getSource()) ||
      shapeOf(getSums())[0] !=
          llvm::divideCeilSigned(featureCount(getSource()), getSpanAttr().getInt()))
    return emitOpError("needs an element for each of its source, and a row of sums for each span");
  return verifyScalarRegion(getBody(), "body", 2, 1, 2);
}

LogicalResult CommitOp::verify() {
  if (!isa_and_present<DrawAttr>(destinationOf(getLogits())))
    return emitOpError("needs logits that went into a draw");
  return success();
}

LogicalResult ElementOp::inferReturnTypes(MLIRContext *context, std::optional<Location>,
                                          ValueRange operands, DictionaryAttr, OpaqueProperties,
                                          RegionRange, SmallVectorImpl<Type> &types) {
  Type stored = getElementTypeOrSelf(operands.front());
  types.push_back(isa<FloatType>(stored) ? Float32Type::get(context) : stored);
  return success();
}

LogicalResult ElementOp::verify() {
  if (getIndices().size() != shapeOf(getTensor()).size())
    return emitOpError() << "has " << getIndices().size() << " indices for "
                         << getTensor().getType();
  return success();
}

LogicalResult FoldOp::verifyRegions() {
  Region *holder = (*this)->getParentRegion();
  auto kernel = dyn_cast<KernelOpInterface>(holder->getParentOp());
  if (!kernel || holder->getRegionNumber() >= kernel.getInputRegionCount())
    return emitOpError("must stand directly in a map, a matmul's input or a query");
  if (getExtentAttr().getInt() < 1)
    return emitOpError("needs at least one index to combine");
  if (holder->getNumArguments() != 0 && dependsOn(getResult(), holder->getArguments().back()))
    return emitOpError("differs along the row that holds it");
  return verifyScalarRegion(getBody(), "body", 1, 0);
}

} // namespace diecast::llm
