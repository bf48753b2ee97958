// Consecutive values always start at a multiple of the vector, so a vector never straddles such a
// multiple. Every rule below rests on that.

#include "passes/kernel/Variation.h"

using namespace mlir;

namespace diecast {

using InVector = Variation::InVector;

VariationAnalysis::VariationAnalysis(Block &block, ArrayRef<Variation> arguments, int64_t vector)
    : block(block), vector(vector) {
  for (auto [argument, variation] : llvm::zip_equal(block.getArguments(), arguments))
    known[argument] = variation;
}

Variation VariationAnalysis::of(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Variation result = value.getDefiningOp() ? ofResult(value.getDefiningOp()) : Variation();
  return known[value] = result;
}

Variation VariationAnalysis::ofResult(Operation *op) {
  constexpr int64_t anyDivisor = 1 << 20;
  if (APInt number; matchPattern(op, m_ConstantInt(&number)))
    return {.divisor =
                number.isZero() ? anyDivisor : int64_t{1} << std::min(number.countr_zero(), 20U)};
  if (op->getBlock() != &block && !isa_and_present<arith::ArithDialect>(op->getDialect()))
    return {};

  Variation result;
  SmallVector<Variation, 3> operands;
  for (Value operand : op->getOperands()) {
    Variation next = operands.emplace_back(of(operand));
    result.byRow |= next.byRow;
    result.byColumn |= next.byColumn;
    if (next.inVector != InVector::Same)
      result.inVector = InVector::Arbitrary;
  }
  if (operands.size() < 2)
    return result;

  // The last two operands are a binary op's, or a select's choices.
  Variation lhs = operands[operands.size() - 2];
  Variation rhs = operands.back();
  auto runsOver = [&](Variation run, Variation multiple) {
    return run.inVector == InVector::Consecutive && multiple.inVector == InVector::Same &&
           multiple.divisor >= vector;
  };
  bool isSame = result.inVector == InVector::Same;
  if (isa<arith::AddIOp, arith::SubIOp, arith::RemUIOp>(op)) {
    if (runsOver(lhs, rhs) || (isa<arith::AddIOp>(op) && runsOver(rhs, lhs)))
      result.inVector = InVector::Consecutive;
    if (result.inVector != InVector::Arbitrary)
      result.divisor = std::min(lhs.divisor, rhs.divisor);
  } else if (isSame && isa<arith::MulIOp>(op)) {
    result.divisor = std::min(lhs.divisor * rhs.divisor, anyDivisor);
  } else if (isSame && isa<arith::SelectOp>(op)) {
    result.divisor = std::min(lhs.divisor, rhs.divisor);
  } else if (runsOver(lhs, rhs)) {
    auto comparison = dyn_cast<arith::CmpIOp>(op);
    if (isa<arith::DivUIOp>(op) ||
        (comparison && llvm::is_contained({arith::CmpIPredicate::slt, arith::CmpIPredicate::sge},
                                          comparison.getPredicate())))
      result.inVector = InVector::Same;
  }
  return result;
}

bool VariationAnalysis::isVectorAccess(Value buffer, Value row, Value column, Value condition) {
  return vector > 1 && cast<MemRefType>(buffer.getType()).getDimSize(1) % vector == 0 &&
         of(row).inVector == InVector::Same && of(column).inVector == InVector::Consecutive &&
         (!condition || of(condition).inVector == InVector::Same);
}

} // namespace diecast
