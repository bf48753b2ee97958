// Gives each computation one spelling.

#include "passes/Passes.h"
#include "passes/support/Tensors.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <cmath>

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_NORMALIZE
#include "passes/Passes.h.inc"

namespace {

LogicalResult splatUniformConstant(arith::ConstantOp op, PatternRewriter &rewriter) {
  auto value = dyn_cast<SplatElementsAttr>(op.getValue());
  if (!value || !value.getElementType().isF32())
    return rewriter.notifyMatchFailure(op, "not a tensor of one f32 number");
  rewriter.replaceOpWithNewOp<llm::SplatOp>(op, op.getType(), value.getSplatValue<FloatAttr>());
  return success();
}

template <typename LayoutOp>
LogicalResult absorbIntoSplat(LayoutOp op, PatternRewriter &rewriter) {
  auto splat = op.getInput().template getDefiningOp<llm::SplatOp>();
  if (!splat)
    return rewriter.notifyMatchFailure(op, "the input is no splat");
  rewriter.replaceOpWithNewOp<llm::SplatOp>(op, op.getType(), splat.getValueAttr());
  return success();
}

/// f(broadcast x) becomes broadcast f(x).
struct DelayBroadcast : OpTraitRewritePattern<OpTrait::Elementwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;
  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    if (!isElementwise(op) || op->getNumOperands() != 1 ||
        op->getResultTypes() != op->getOperandTypes())
      return rewriter.notifyMatchFailure(op, "not a unary op that keeps its type");
    auto broadcast = op->getOperand(0).getDefiningOp<llm::BroadcastOp>();
    if (!broadcast)
      return rewriter.notifyMatchFailure(op, "the input is no broadcast");
    ScalarBuilder b(op->getLoc(), rewriter);
    rewriter.replaceOpWithNewOp<llm::BroadcastOp>(op, broadcast.getType(),
                                                  applyTo(b, op, broadcast.getInput()));
    return success();
  }
};

/// x / c becomes x * (1 / c), and x / sqrt(y) becomes x * rsqrt(y).
LogicalResult multiplyInsteadOfDividing(arith::DivFOp op, PatternRewriter &rewriter) {
  ScalarBuilder b(op.getLoc(), rewriter);
  auto broadcast = op.getRhs().getDefiningOp<llm::BroadcastOp>();
  Value divisor = broadcast ? broadcast.getInput() : op.getRhs();
  Value factor;
  if (std::optional<float> number = splatValue(divisor); number && std::isnormal(1 / *number))
    factor = b.create<llm::SplatOp>(divisor.getType(), b.getF32FloatAttr(1 / *number));
  else if (auto root = divisor.getDefiningOp<math::SqrtOp>(); root && isElementwise(root))
    factor = b.create<math::RsqrtOp>(root.getOperand());
  else
    return rewriter.notifyMatchFailure(op, "the divisor is neither a number nor a root");
  if (broadcast)
    factor = b.create<llm::BroadcastOp>(op.getType(), factor);
  rewriter.replaceOpWithNewOp<arith::MulFOp>(op, op.getLhs(), factor);
  return success();
}

LogicalResult dropUnitFactor(arith::MulFOp op, PatternRewriter &rewriter) {
  for (int side : {0, 1}) {
    std::optional<float> factor = splatValue(op->getOperand(side));
    Value other = op->getOperand(1 - side);
    if (factor == 1.0F)
      rewriter.replaceOp(op, other);
    else if (factor == -1.0F)
      rewriter.replaceOpWithNewOp<arith::NegFOp>(op, other);
    else
      continue;
    return success();
  }
  return rewriter.notifyMatchFailure(op, "no factor is 1 or -1");
}

/// x * (1 / y) becomes x / y, which is how SiLU is written without a sigmoid of its own.
LogicalResult divideInsteadOfInverting(arith::MulFOp op, PatternRewriter &rewriter) {
  for (int side : {0, 1}) {
    auto inverse = op->getOperand(side).getDefiningOp<arith::DivFOp>();
    if (!inverse || !inverse->hasOneUse() || splatValue(inverse.getLhs()) != 1.0F)
      continue;
    rewriter.replaceOpWithNewOp<arith::DivFOp>(op, op->getOperand(1 - side), inverse.getRhs());
    return success();
  }
  return rewriter.notifyMatchFailure(op, "no factor is a reciprocal that only this op reads");
}

LogicalResult spellOutPower(math::PowFOp op, PatternRewriter &rewriter) {
  std::optional<float> exponent = splatValue(op.getRhs());
  Value base = op.getLhs();
  auto timesBase = [&](Value x) { return rewriter.create<arith::MulFOp>(op.getLoc(), x, base); };
  if (exponent == 1.0F)
    rewriter.replaceOp(op, base);
  else if (exponent == 2.0F)
    rewriter.replaceOp(op, timesBase(base));
  else if (exponent == 3.0F)
    rewriter.replaceOp(op, timesBase(timesBase(base)));
  else if (exponent == -1.0F)
    rewriter.replaceOpWithNewOp<arith::DivFOp>(
        op, rewriter.create<llm::SplatOp>(op.getLoc(), op.getType(), APFloat(1.0F)), base);
  else if (exponent == 0.5F)
    rewriter.replaceOpWithNewOp<math::SqrtOp>(op, base);
  else if (exponent == -0.5F)
    rewriter.replaceOpWithNewOp<math::RsqrtOp>(op, base);
  else
    return rewriter.notifyMatchFailure(op, "the exponent has no cheaper spelling");
  return success();
}

struct NormalizePass : impl::NormalizeBase<NormalizePass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<DelayBroadcast>(&getContext())
        .add(splatUniformConstant)
        .add(absorbIntoSplat<llm::BroadcastOp>)
        .add(absorbIntoSplat<llm::ReshapeOp>)
        .add(absorbIntoSplat<llm::TransposeOp>)
        .add(multiplyInsteadOfDividing)
        .add(dropUnitFactor)
        .add(divideInsteadOfInverting)
        .add(spellOutPower);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace diecast
