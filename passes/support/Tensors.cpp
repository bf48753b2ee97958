// Questions about llm ops, and small builders, that several passes need.

#include "passes/support/Tensors.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace diecast {

bool isElementwise(Operation *op) {
  auto isTensor = llvm::IsaPred<RankedTensorType>;
  return op && op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1 &&
         op->getNumOperands() != 0 && llvm::all_of(op->getOperandTypes(), isTensor);
}

std::optional<float> splatValue(Value tensor) {
  if (auto splat = tensor.getDefiningOp<llm::SplatOp>())
    return splat.getValue().convertToFloat();
  return std::nullopt;
}

Value skipReshapes(Value tensor) {
  while (auto reshape = tensor.getDefiningOp<llm::ReshapeOp>())
    tensor = reshape.getInput();
  return tensor;
}

SmallVector<Operation *> readersOf(Value tensor) {
  SmallVector<Operation *> readers;
  for (Operation *user : tensor.getUsers()) {
    if (auto reshape = dyn_cast<llm::ReshapeOp>(user))
      readers.append(readersOf(reshape));
    else
      readers.push_back(user);
  }
  return readers;
}

Value plainRead(Region &region) {
  auto read = region.front().back().getOperand(0).getDefiningOp<llm::ElementOp>();
  if (read && llvm::equal(read.getIndices(), region.getArguments()))
    return read.getTensor();
  return {};
}

bool hasFold(Region &region) { return !region.getOps<llm::FoldOp>().empty(); }

SmallVector<llm::ExchangeOp> exchangesReadBy(Operation *op) {
  SetVector<llm::ExchangeOp, SmallVector<llm::ExchangeOp>> exchanges;
  op->walk([&](llm::ElementOp read) {
    if (auto exchange = skipReshapes(read.getTensor()).getDefiningOp<llm::ExchangeOp>())
      exchanges.insert(exchange);
  });
  return exchanges.takeVector();
}

SmallVector<llm::ExchangeOp> exchangesAwaitedBy(Operation *op) {
  return llvm::filter_to_vector(exchangesReadBy(op), [&](llm::ExchangeOp exchange) {
    return llvm::none_of(readersOf(exchange), [&](Operation *read) {
      return op->getBlock()->findAncestorOpInBlock(*read)->isBeforeInBlock(op);
    });
  });
}

llm::EntryAttr entryOf(Operation *op) {
  return op->getParentOfType<func::FuncOp>()->getAttrOfType<llm::EntryAttr>(llm::EntryAttr::key);
}

int64_t tokenCapacity(Value tensor) {
  int64_t rows = llm::shapeOf(tensor)[0];
  if (!ShapedType::isDynamic(rows))
    return rows;
  return entryOf(tensor.getDefiningOp()).getTokens() * llm::routesPerToken(tensor);
}

bool isSingleToken(Value tensor) {
  llm::EntryAttr entry = entryOf(tensor.getDefiningOp());
  return llm::shapeOf(tensor)[0] == 1 ||
         (llm::typeOf(tensor).isDynamicDim(0) && !llm::holdsRoutes(tensor) && entry &&
          entry.getTokens() == 1);
}

bool hasTokenPerSequence(Value tensor) {
  llm::EntryAttr entry = entryOf(tensor.getDefiningOp());
  int64_t ofDrafter = entry.getSequences() * (1 + entry.getDrafts());
  return tokenCapacity(tensor) / llm::routesPerToken(tensor) <=
         (entry.getProposes() ? ofDrafter : entry.getOutputs());
}

int64_t groupCapacity(llm::FusedMatmulOp op) {
  return std::min(op.getExpertCount(), tokenCapacity(op.getResult(0)));
}

int64_t groupRowCapacity(llm::FusedMatmulOp op) {
  return tokenCapacity(op.getResult(0)) / llm::routesPerToken(op.getResult(0));
}

double expectedGroups(int64_t experts, int64_t choices, int64_t tokens) {
  auto all = static_cast<double>(experts);
  return all * (1 - std::pow(1 - static_cast<double>(choices) / all, static_cast<double>(tokens)));
}

void retype(Value tensor, Type element) {
  tensor.setType(llm::typeOf(tensor).clone(element));
  for (Operation *user : tensor.getUsers())
    if (auto reshape = dyn_cast<llm::ReshapeOp>(user))
      retype(reshape, element);
}

Type cacheTypeOf(Operation *function) {
  auto stated = function->getAttrOfType<TypeAttr>(llm::cacheTypeKey);
  if (!stated)
    function->emitError() << "needs the attribute " << llm::cacheTypeKey;
  return stated ? stated.getValue() : Type();
}

void fillRegion(ScalarBuilder &b, Region &region, size_t indexCount, ElementFunction element) {
  OpBuilder::InsertionGuard guard(b);
  Value value = element(b.enter(region, indexCount));
  b.create<llm::YieldOp>(value);
}

void fillWithRead(ScalarBuilder &b, Region &region, Value tensor) {
  fillRegion(b, region, llm::shapeOf(tensor).size(),
             [&](ValueRange indices) { return b.create<llm::ElementOp>(tensor, indices); });
}

Value buildMap(ScalarBuilder &b, Type type, ElementFunction element) {
  auto map = b.create<llm::MapOp>(type, Attribute());
  fillRegion(b, map.getBody(), map.getType().getRank(), element);
  return map;
}

Value buildCopy(ScalarBuilder &b, Type type, Value tensor, Attribute destination) {
  auto map = b.create<llm::MapOp>(type, destination);
  fillWithRead(b, map.getBody(), tensor);
  return map;
}

Value applyTo(ScalarBuilder &b, Operation *op, ValueRange operands) {
  Operation *copy = b.clone(*op);
  copy->setOperands(operands);
  Type element = getElementTypeOrSelf(op->getResult(0));
  auto tensor = dyn_cast<ShapedType>(operands[0].getType());
  copy->getResult(0).setType(tensor ? tensor.clone(element) : element);
  return copy->getResult(0);
}

/// The number that gives this quotient and this remainder, if that is how they were made.
static Value dividendOf(Value quotient, Value remainder, int64_t divisor) {
  auto division = quotient.getDefiningOp<arith::DivUIOp>();
  auto rest = remainder.getDefiningOp<arith::RemUIOp>();
  bool isPair = division && rest && division.getLhs() == rest.getLhs() &&
                getConstantIntValue(division.getRhs()) == divisor &&
                getConstantIntValue(rest.getRhs()) == divisor;
  return isPair ? rest.getLhs() : Value();
}

SmallVector<Value> reshapeIndices(ScalarBuilder &b, ValueRange indices, ArrayRef<int64_t> from,
                                  ArrayRef<int64_t> to) {
  // Leading axes that agree keep their index, and among them is any dynamic one.
  size_t kept = std::ranges::mismatch(from, to).in1 - from.begin();
  SmallVector<Value> result(indices.take_front(kept));
  result.resize(to.size());
  Value flat = b.i32(0);
  for (size_t axis = kept; axis < from.size(); ++axis) {
    Value whole = dividendOf(flat, indices[axis], from[axis]);
    flat = whole ? whole : b.linear(flat, from[axis], indices[axis]);
  }
  for (size_t axis = to.size(); axis-- > kept;) {
    result[axis] = axis == kept ? flat : b.rem(flat, to[axis]);
    flat = b.div(flat, to[axis]);
  }
  return result;
}

} // namespace diecast
