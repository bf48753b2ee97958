// Lowers x86 kernels to the LLVM dialect.

#include "passes/Passes.h"
#include "passes/kernel/Arithmetic.h"
#include "passes/support/ScalarBuilder.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numbers>

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_CONVERTVECTORTOLLVM
#include "passes/Passes.h.inc"

namespace {

/// 2^n * 2^f, for the nearest integer n, with 2^f from its Taylor series: good to 2e-7. A softmax
/// needs exactly 0 for -inf, and NaN for NaN.
Value powerOfTwo(ScalarBuilder &b, Value x) {
  Type floats = x.getType();
  auto vector = dyn_cast<VectorType>(floats);
  Type words = vector ? Type(vector.clone(b.getI32Type())) : b.getI32Type();
  // This sum has n + 127 in its low bits.
  constexpr double rounder = 0x1.8p23 + 127;
  Value shifted = b.add(x, rounder);
  Value fraction = b.sub(x, b.sub(shifted, rounder));

  constexpr int degree = 6;
  auto coefficient = [&](int power) {
    return b.constant(floats, std::pow(std::numbers::ln2, power) / std::tgamma(power + 1));
  };
  Value series = coefficient(degree);
  for (int power = degree - 1; power >= 0; --power)
    series = b.create<math::FmaOp>(series, fraction, coefficient(power));
  Value result = b.mul(series, b.bitcast(b.shiftLeft(b.bitcast(shifted, words), 23), floats));
  result = b.select(b.less(x, -126), b.constant(floats, 0), result);
  return b.select(b.greater(x, 128), b.constant(floats, std::numeric_limits<double>::infinity()),
                  result);
}

template <typename Op>
void rewriteAs(RewritePatternSet &patterns, Value (*build)(ScalarBuilder &, Value)) {
  struct Pattern : OpRewritePattern<Op> {
    Pattern(MLIRContext *context, decltype(build) function)
        : OpRewritePattern<Op>(context, /*benefit=*/10), function(function) {}
    LogicalResult matchAndRewrite(Op op, PatternRewriter &rewriter) const override {
      if (!getElementTypeOrSelf(op.getType()).isF32())
        return rewriter.notifyMatchFailure(op, "not f32");
      ScalarBuilder b(op.getLoc(), rewriter);
      rewriter.replaceOp(op, function(b, op.getOperand()));
      return success();
    }
    decltype(build) function;
  };
  patterns.add<Pattern>(patterns.getContext(), build);
}

struct ConvertVectorToLLVMPass : impl::ConvertVectorToLLVMBase<ConvertVectorToLLVMPass> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<cf::ControlFlowDialect, LLVM::LLVMDialect>();
  }

  void runOnOperation() override {
    for (auto kernel : llvm::make_early_inc_range(getOperation().getOps<func::FuncOp>())) {
      RewritePatternSet patterns(&getContext());
      rewriteAs<math::Exp2Op>(patterns, powerOfTwo);
      rewriteAs<math::ExpOp>(patterns, [](ScalarBuilder &b, Value x) {
        return powerOfTwo(b, b.mul(x, std::numbers::log2e));
      });
      rewriteAs<math::SqrtOp>(
          patterns, [](ScalarBuilder &b, Value x) -> Value { return b.create<LLVM::SqrtOp>(x); });
      rewriteAs<math::RsqrtOp>(patterns, [](ScalarBuilder &b, Value x) {
        return b.div(b.constant(x.getType(), 1), Value(b.create<LLVM::SqrtOp>(x)));
      });
      if (failed(expandMath(kernel, std::move(patterns))) || failed(convertToLLVMDialect(kernel)))
        return signalPassFailure();
    }
  }
};

} // namespace
} // namespace diecast
