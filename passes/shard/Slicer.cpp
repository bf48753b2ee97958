// One rule for each op says what a piece of its result needs. The rules serve both the search for a
// split and the building of the pieces.

#include "passes/shard/Slicer.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace diecast {
namespace {

RankedTensorType typeOfPiece(Value tensor, Split split) {
  SmallVector<int64_t> shape(llm::shapeOf(tensor));
  shape[split.axis] = split.size;
  return llm::typeOf(tensor).clone(shape);
}

int64_t elementsAfter(ArrayRef<int64_t> shape, int64_t axis) {
  return ShapedType::getNumElements(shape.drop_front(axis + 1));
}

/// The same elements, as a split of the input. Only a first axis can be dynamic, and none is split.
std::optional<Split> splitBeforeReshape(llm::ReshapeOp op, Split split) {
  ArrayRef<int64_t> from = llm::shapeOf(op.getInput()), to = op.getType().getShape();
  int64_t elements = split.size * elementsAfter(to, split.axis);
  for (int64_t axis = ShapedType::isDynamic(from[0]); axis < std::ssize(from); ++axis)
    if (int64_t inner = elementsAfter(from, axis);
        from[axis] * inner == to[split.axis] * elementsAfter(to, split.axis) &&
        elements % inner == 0)
      return Split{axis, elements / inner, split.copies};
  return std::nullopt;
}

/// Reads this GPU's piece of `tensor`. `wrap` takes an index into the tensor's range.
Value takePiece(Value tensor, Split split, function_ref<Value(ScalarBuilder &, Value)> wrap) {
  ScalarBuilder b(tensor.getLoc(), tensor.getContext());
  b.setInsertionPointAfterValue(tensor);
  return buildMap(b, typeOfPiece(tensor, split), [&](ValueRange own) -> Value {
    SmallVector<Value> at(own);
    Value piece = b.div(b.create<llm::RankOp>(), split.copies);
    at[split.axis] = wrap(b, b.linear(piece, split.size, at[split.axis]));
    return b.create<llm::ElementOp>(tensor, at);
  });
}

/// Heads that lie apart share these queries and keys, so each head of the piece gets its own.
void untile(llm::DeltaRuleOp piece, Split split) {
  uint64_t keyHeads = piece.getKeyHeads();
  for (Region *region : {&piece.getQuery(), &piece.getKey()}) {
    auto read = *region->getOps<llm::ElementOp>().begin();
    read.getTensorMutable().assign(
        takePiece(read.getTensor(), split,
                  [&](ScalarBuilder &b, Value head) { return b.rem(head, keyHeads); }));
  }
  piece.setTiled(false);
  piece.setKeyHeads(split.size);
}

} // namespace

std::optional<Split> Slicer::sharedHeads(Split split, int64_t count, int64_t group) const {
  if (count == 1)
    return Split{1, 1, gpus};
  if (split.size % group == 0)
    return Split{1, split.size / group, split.copies};
  if (group % split.size == 0)
    return Split{1, 1, split.copies * group / split.size};
  return std::nullopt;
}

Slicer::Rule Slicer::ruleFor(llm::AttentionOp op, Split split) const {
  std::optional<Split> cached = sharedHeads(split, op.getKvHeadCount(), op.getGroupSize());
  Value queries = plainRead(op.getQuery());
  if (split.axis != 1 || !cached || !queries)
    return {Rule::Impossible};
  Demands demands{{queries, split}, {op.getKeys(), *cached}, {op.getValues(), *cached}};
  if (op.getSink().empty())
    return {Rule::Pieces, demands};
  demands.push_back({plainRead(op.getSink()), {0, split.size, split.copies}});
  return {demands.back().tensor ? Rule::Pieces : Rule::Impossible, demands};
}

Slicer::Rule Slicer::ruleFor(llm::DeltaRuleOp op, Split split) const {
  if (split.axis != 1 || !llvm::all_of(op->getRegions(), plainRead))
    return {Rule::Impossible};
  Demands demands{
      {op.getDecays(), split}, {op.getStrengths(), split}, {plainRead(op.getValue()), split}};
  if (op.getTiled())
    return {Rule::Pieces, demands};
  std::optional<Split> keys = sharedHeads(split, op.getKeyHeadsAttr().getInt(), op.getGroupSize());
  if (!keys)
    return {Rule::Impossible};
  demands.append({{plainRead(op.getQuery()), *keys}, {plainRead(op.getKey()), *keys}});
  return {Rule::Pieces, demands};
}

Slicer::Rule Slicer::ruleFor(Value tensor, Split split) const {
  Operation *op = tensor.getDefiningOp();
  if (!op)
    return {Rule::Whole};
  int64_t rank = llm::typeOf(tensor).getRank();
  bool isLastAxis = split.axis == rank - 1;
  auto ofOperands = [&](ValueRange operands) {
    return Rule{Rule::Pieces,
                llvm::map_to_vector(operands, [&](Value each) { return Demand{each, split}; })};
  };
  auto along = [&](Value operand, int64_t axis) {
    return Rule{Rule::Pieces, {{operand, {axis, split.size, split.copies}}}};
  };
  if (isElementwise(op))
    return ofOperands(op->getOperands());
  return llvm::TypeSwitch<Operation *, Rule>(op)
      .Case<llm::SplatOp, llm::WeightOp>([](auto) { return Rule{Rule::Pieces}; })
      .Case<llm::MatmulOp, llm::GroupedMatmulOp>([&](auto matmul) {
        auto weight = matmul.getRhs().template getDefiningOp<llm::WeightOp>();
        if (!isLastAxis || !weight || weight.getRole() == llm::WeightRole::Router ||
            weight.getShard())
          return Rule{Rule::Whole};
        return along(weight, weight.getType().getRank() - 2);
      })
      .Case([&](llm::GatherOp gather) {
        auto route = gather.getIds().getDefiningOp<llm::RouteOp>();
        bool isByExpert = route && gather.getIds() == route.getExperts();
        return isByExpert ? along(gather.getTable(), 1) : Rule{Rule::Whole};
      })
      .Case([&](llm::BroadcastOp broadcast) {
        ArrayRef<int64_t> from = llm::shapeOf(broadcast.getInput());
        int64_t axis = split.axis - (rank - std::ssize(from));
        return axis < 0 || from[axis] == 1 ? Rule{Rule::Pieces} : along(broadcast.getInput(), axis);
      })
      .Case([&](llm::ReshapeOp reshape) {
        std::optional<Split> before = splitBeforeReshape(reshape, split);
        return before ? Rule{Rule::Pieces, {{reshape.getInput(), *before}}} : Rule{Rule::Whole};
      })
      .Case([&](llm::TransposeOp transpose) {
        return along(transpose.getInput(), transpose.getPermutation()[split.axis]);
      })
      .Case<llm::SliceOp, llm::ConcatOp, llm::ReduceOp, llm::RMSNormOp, llm::LayerNormOp>(
          [&](auto) { return isLastAxis ? Rule{Rule::Whole} : ofOperands(op->getOperands()); })
      .Case<llm::RopeOp, llm::KVAppendOp, llm::DelayOp>([&](auto) {
        return split.axis == 1 ? ofOperands(op->getOperand(0)) : Rule{Rule::Impossible};
      })
      .Case<llm::AttentionOp, llm::DeltaRuleOp>([&](auto mixer) { return ruleFor(mixer, split); })
      .Default(Rule{Rule::Whole});
}

FailureOr<bool> Slicer::splitsMatmul(Demand wanted) const {
  DenseSet<Key> seen;
  bool found = false;
  for (Demands left{wanted}; !left.empty();) {
    auto [tensor, split] = left.pop_back_val();
    if (!seen.insert({tensor, split.axis, split.size, split.copies}).second)
      continue;
    Rule rule = ruleFor(tensor, split);
    if (rule.kind == Rule::Impossible)
      return failure();
    found |= rule.kind == Rule::Pieces &&
             isa<llm::MatmulOp, llm::GroupedMatmulOp>(tensor.getDefiningOp());
    left.append(rule.demands);
  }
  return found;
}

std::optional<Split> Slicer::splitColumns(Value tensor, int64_t unit) const {
  int64_t width = llm::shapeOf(tensor)[1];
  for (auto size = static_cast<int64_t>(llvm::alignTo(llvm::divideCeilSigned(width, gpus), unit));
       size < width; size += unit)
    if (splitsMatmul({tensor, {1, size}}).value_or(false))
      return Split{1, size};
  return std::nullopt;
}

Value Slicer::slice(Value tensor, Split split) {
  Key key{tensor, split.axis, split.size, split.copies};
  if (Value known = pieces.lookup(key))
    return known;
  int64_t length = llm::shapeOf(tensor)[split.axis];
  Rule rule = ruleFor(tensor, split);
  if (rule.kind == Rule::Whole)
    return pieces[key] = takePiece(tensor, split, [&](ScalarBuilder &b, Value index) {
             return gpus / split.copies * split.size <= length ? index : b.min(index, length - 1);
           });

  IRMapping mapping;
  for (Demand demand : rule.demands)
    mapping.map(demand.tensor, slice(demand.tensor, demand.split));
  OpBuilder b(tensor.getContext());
  b.setInsertionPointAfterValue(tensor);
  Operation *piece = b.clone(*tensor.getDefiningOp(), mapping);
  piece->getResult(0).setType(typeOfPiece(tensor, split));
  if (auto weight = dyn_cast<llm::WeightOp>(piece))
    weight.setShardAttr(llm::ShardAttr::get(b.getContext(), split.axis, length, split.copies));
  if (auto delta = dyn_cast<llm::DeltaRuleOp>(piece); delta && delta.getTiled())
    untile(delta, split);
  else if (delta)
    delta.setKeyHeads(llm::shapeOf(plainRead(delta.getKey()))[1]);
  return pieces[key] = piece->getResult(0);
}

} // namespace diecast
