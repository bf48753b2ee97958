// Each operation folds as it is built, so callers need not special-case constants.

#include "passes/support/ScalarBuilder.h"

using namespace mlir;

namespace diecast {

namespace {

bool isFloat(Value value) { return isa<FloatType>(getElementTypeOrSelf(value)); }

TypedAttr numberAttr(Type type, ScalarBuilder::Operand operand) {
  auto *integer = std::get_if<int64_t>(&operand.content);
  if (isa<FloatType>(type))
    return FloatAttr::get(type, integer ? static_cast<double>(*integer)
                                        : std::get<double>(operand.content));
  APInt bits(64, std::get<int64_t>(operand.content));
  return IntegerAttr::get(type, bits.trunc(type.getIntOrFloatBitWidth()));
}

} // namespace

Value ScalarBuilder::constant(Type type, Operand operand) {
  if (auto *value = std::get_if<Value>(&operand.content))
    return *value;
  if (auto vector = dyn_cast<VectorType>(type)) {
    Attribute element = numberAttr(vector.getElementType(), operand);
    return create<arith::ConstantOp>(DenseElementsAttr::get(vector, element));
  }
  return create<arith::ConstantOp>(numberAttr(type, operand));
}

template <typename IntegerOp, typename FloatOp, typename... Flags>
Value ScalarBuilder::binary(Value lhs, Operand rhs, Flags... flags) {
  Value other = constant(lhs.getType(), rhs);
  if (isFloat(lhs))
    return createOrFold<FloatOp>(lhs, other);
  return createOrFold<IntegerOp>(lhs, other, flags...);
}

Value ScalarBuilder::add(Value lhs, Operand rhs) {
  return binary<arith::AddIOp, arith::AddFOp>(lhs, rhs, arith::IntegerOverflowFlags::nsw);
}

Value ScalarBuilder::sub(Value lhs, Operand rhs) {
  return binary<arith::SubIOp, arith::SubFOp>(lhs, rhs, arith::IntegerOverflowFlags::nsw);
}

Value ScalarBuilder::mul(Value lhs, Operand rhs) {
  return binary<arith::MulIOp, arith::MulFOp>(lhs, rhs, arith::IntegerOverflowFlags::nsw);
}

Value ScalarBuilder::div(Value lhs, Operand rhs) {
  return binary<arith::DivUIOp, arith::DivFOp>(lhs, rhs);
}

Value ScalarBuilder::rem(Value lhs, Operand rhs) {
  return createOrFold<arith::RemUIOp>(lhs, constant(lhs.getType(), rhs));
}

Value ScalarBuilder::min(Value lhs, Operand rhs) {
  return binary<arith::MinSIOp, arith::MinNumFOp>(lhs, rhs);
}

Value ScalarBuilder::max(Value lhs, Operand rhs) {
  return binary<arith::MaxSIOp, arith::MaxNumFOp>(lhs, rhs);
}

Value ScalarBuilder::equal(Value lhs, Operand rhs) {
  Value other = constant(lhs.getType(), rhs);
  if (isFloat(lhs))
    return createOrFold<arith::CmpFOp>(arith::CmpFPredicate::OEQ, lhs, other);
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, lhs, other);
}

Value ScalarBuilder::less(Value lhs, Operand rhs) {
  Value other = constant(lhs.getType(), rhs);
  if (isFloat(lhs))
    return createOrFold<arith::CmpFOp>(arith::CmpFPredicate::OLT, lhs, other);
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt, lhs, other);
}

Value ScalarBuilder::both(Value lhs, Value rhs) {
  if (!lhs || !rhs)
    return lhs ? lhs : rhs;
  return createOrFold<arith::AndIOp>(lhs, rhs);
}

Value ScalarBuilder::shiftLeft(Value value, Operand bits) {
  return createOrFold<arith::ShLIOp>(value, constant(value.getType(), bits));
}

Value ScalarBuilder::shiftRight(Value value, Operand bits) {
  return createOrFold<arith::ShRUIOp>(value, constant(value.getType(), bits));
}

Value ScalarBuilder::keepBits(Value value, Operand mask) {
  return createOrFold<arith::AndIOp>(value, constant(value.getType(), mask));
}

Value ScalarBuilder::flipBits(Value value, Operand mask) {
  return createOrFold<arith::XOrIOp>(value, constant(value.getType(), mask));
}

Value ScalarBuilder::negate(Value condition) {
  return createOrFold<arith::XOrIOp>(condition, i1(true));
}

Value ScalarBuilder::select(Value condition, Value chosen, Operand otherwise) {
  if (!condition)
    return chosen;
  return createOrFold<arith::SelectOp>(condition, chosen, constant(chosen.getType(), otherwise));
}

Value ScalarBuilder::convert(Value value, Type type) {
  if (value.getType() == type)
    return value;
  if (type.isF32())
    return create<arith::ExtFOp>(type, value);
  return create<arith::TruncFOp>(type, value);
}

Value ScalarBuilder::bitcast(Value value, Type type) {
  return createOrFold<arith::BitcastOp>(type, value);
}

SmallVector<Value> ScalarBuilder::inlineBlock(Block &block, IRMapping &mapping,
                                              function_ref<bool(Operation &)> replace) {
  for (Operation &op : block.without_terminator())
    if (!replace || !replace(op))
      clone(op, mapping);
  return llvm::map_to_vector(block.back().getOperands(),
                             [&](Value value) { return mapping.lookupOrDefault(value); });
}

SmallVector<Value> ScalarBuilder::inlineBlock(Block &block, ValueRange arguments) {
  IRMapping mapping;
  mapping.map(block.getArguments(), arguments);
  return inlineBlock(block, mapping);
}

Block::BlockArgListType ScalarBuilder::enter(Region &region, TypeRange argumentTypes) {
  SmallVector<Location> locations(argumentTypes.size(), getLoc());
  return createBlock(&region, region.end(), argumentTypes, locations)->getArguments();
}

Block::BlockArgListType ScalarBuilder::enter(Region &region, size_t indexCount, size_t valueCount) {
  SmallVector<Type> types(indexCount, getI32Type());
  types.append(valueCount, getF32Type());
  return enter(region, types);
}

} // namespace diecast
