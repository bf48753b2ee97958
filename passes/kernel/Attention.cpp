// Scores are kept in powers of two, since both targets have a fast exp2.

#include "passes/kernel/Attention.h"

#include "passes/kernel/Elements.h"

#include <numbers>

using namespace mlir;

namespace diecast {

std::optional<double> plainScaleOf(llm::AttentionOp op) {
  Block &body = op.getScore().front();
  auto product = body.getTerminator()->getOperand(0).getDefiningOp<arith::MulFOp>();
  APFloat factor(0.0F);
  if (!product || product.getLhs() != body.getArgument(0) ||
      !matchPattern(product.getRhs(), m_ConstantFloat(&factor)) || !factor.isNormal() ||
      factor.isNegative())
    return std::nullopt;
  return factor.convertToDouble() * std::numbers::log2e;
}

Value scoreInBaseTwo(ProgramBuilder &b, llm::AttentionOp op, Value product) {
  // A last factor of the score function, which is usually all of it, merges with log2(e).
  Value score = evaluate(b, op.getScore(), product)[0];
  APFloat factor(1.0F);
  auto scaling = score.getDefiningOp<arith::MulFOp>();
  if (scaling && matchPattern(scaling.getRhs(), m_ConstantFloat(&factor)))
    score = scaling.getLhs();
  return b.mul(score, factor.convertToFloat() * std::numbers::log2e);
}

Value addSink(ProgramBuilder &b, llm::AttentionOp op, Value head, Value max, Value sum) {
  if (op.getSink().empty())
    return sum;
  Value sink = b.mul(evaluate(b, op.getSink(), head)[0], std::numbers::log2e);
  return b.add(sum, Value(b.create<math::Exp2Op>(b.sub(sink, max))));
}

int64_t visibleKeyCount(llm::AttentionOp op, int64_t context) {
  return std::min<int64_t>(context, op.getWindow().value_or(context));
}

Value CausalMask::firstVisibleKey(Value position) {
  return b.max(b.sub(position, op.getWindow().value() - 1), 0);
}

Value CausalMask::hidesAny(Value firstPosition, function_ref<Value()> lastPosition) {
  Value hidesLater = b.greater(b.add(firstKey, keyCount - 1), firstPosition);
  if (!op.getWindow())
    return hidesLater;
  return b.either(hidesLater, b.less(firstKey, firstVisibleKey(lastPosition())));
}

Value CausalMask::apply(Value position, Value key, Value score) {
  Value hidden = b.f32(-std::numeric_limits<double>::infinity());
  Value causal = b.select(b.greater(key, b.sub(position, firstKey)), hidden, score);
  if (!op.getWindow())
    return causal;
  return b.select(b.less(key, b.sub(firstVisibleKey(position), firstKey)), hidden, causal);
}

} // namespace diecast
