// Lowers a kernel's scalar arithmetic and control flow. There is no libdevice: a function becomes
// an instruction of the special function unit where that is accurate enough, else a polynomial.

#include "passes/Passes.h"
#include "passes/h100/nvvm/Ptx.h"
#include "passes/kernel/Arithmetic.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Threading.h"

#include <numbers>

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_CONVERTTOLLVM
#include "passes/Passes.h.inc"

namespace {

using Preparation = Value (*)(ScalarBuilder &, Value);

template <typename Op>
struct ToSpecialFunction : OpRewritePattern<Op> {
  ToSpecialFunction(MLIRContext *context, StringRef instruction, Preparation prepare = nullptr)
      : OpRewritePattern<Op>(context, /*benefit=*/10), instruction(instruction), prepare(prepare) {}

  LogicalResult matchAndRewrite(Op op, PatternRewriter &rewriter) const override {
    if (!op.getType().isF32())
      return rewriter.notifyMatchFailure(op, "the special function unit takes f32");
    ScalarBuilder b(op.getLoc(), rewriter);
    SmallVector<Value> operands(op->getOperands());
    if (prepare)
      operands[0] = prepare(b, operands[0]);
    rewriter.replaceOp(op, ptx::approximate(b, instruction, operands));
    return success();
  }

  StringRef instruction;
  Preparation prepare;
};

/// Two instructions for the ten of div.full, and as accurate for divisors from 2^-126 to 2^126.
LogicalResult multiplyByReciprocal(arith::DivFOp op, PatternRewriter &rewriter) {
  if (!op.getType().isF32())
    return rewriter.notifyMatchFailure(op, "the special function unit takes f32");
  ScalarBuilder b(op.getLoc(), rewriter);
  rewriter.replaceOp(op, b.mul(op.getLhs(), ptx::approximate(b, "rcp.approx.ftz", op.getRhs())));
  return success();
}

Value polynomial(ScalarBuilder &b, Value x, ArrayRef<double> risingCoefficients) {
  Value sum = b.f32(risingCoefficients.back());
  for (double coefficient : llvm::reverse(risingCoefficients.drop_back()))
    sum = b.create<math::FmaOp>(sum, x, b.f32(coefficient));
  return sum;
}

/// Formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7, and near 0 the Taylor series. MLIR's
/// erf picks each of its coefficients by a select, which spills beside a GEMM's largest
/// accumulator.
LogicalResult expandErrorFunction(math::ErfOp op, PatternRewriter &rewriter) {
  if (!op.getType().isF32())
    return rewriter.notifyMatchFailure(op, "the special function unit takes f32");
  ScalarBuilder b(op.getLoc(), rewriter);
  Value x = op.getOperand();
  Value magnitude = b.create<math::AbsFOp>(x);
  Value square = b.mul(x, x);
  Value t = ptx::approximate(b, "rcp.approx.ftz", polynomial(b, magnitude, {1, 0.3275911}));
  Value bell = ptx::approximate(b, "ex2.approx.ftz", b.mul(square, -std::numbers::log2e));
  Value tail =
      polynomial(b, t, {-0.254829592, 0.284496736, -1.421413741, 1.453152027, -1.061405429});
  Value far = b.create<math::CopySignOp>(b.create<math::FmaOp>(b.mul(tail, t), bell, b.f32(1)), x);
  constexpr double slope = 2 * std::numbers::inv_sqrtpi;
  Value near = b.mul(x, polynomial(b, square, {slope, -slope / 3, slope / 10}));
  rewriter.replaceOp(op, b.select(b.less(magnitude, 0.125), near, far));
  return success();
}

LogicalResult useSpecialFunctions(Operation *function) {
  MLIRContext *context = function->getContext();
  RewritePatternSet patterns(context);
  patterns.add(multiplyByReciprocal);
  patterns.add(expandErrorFunction, /*benefit=*/10);
  patterns.add<ToSpecialFunction<math::Exp2Op>>(context, "ex2.approx.ftz");
  patterns.add<ToSpecialFunction<math::Log2Op>>(context, "lg2.approx");
  patterns.add<ToSpecialFunction<math::RsqrtOp>>(context, "rsqrt.approx");
  patterns.add<ToSpecialFunction<math::SqrtOp>>(context, "sqrt.approx");
  patterns.add<ToSpecialFunction<math::SinOp>>(context, "sin.approx");
  patterns.add<ToSpecialFunction<math::CosOp>>(context, "cos.approx");
  patterns.add<ToSpecialFunction<math::ExpOp>>(
      context, "ex2.approx.ftz",
      +[](ScalarBuilder &b, Value x) { return b.mul(x, std::numbers::log2e); });
  return expandMath(function, std::move(patterns), llvm::IsaPred<arith::DivFOp>);
}

struct ConvertToLLVMPass : impl::ConvertToLLVMBase<ConvertToLLVMPass> {
  void getDependentDialects(DialectRegistry &registry) const override {
    ptx::registerDialects(registry);
    registry.insert<cf::ControlFlowDialect>();
  }

  void runOnOperation() override {
    SmallVector<LLVM::LLVMFuncOp> functions(getOperation().getOps<LLVM::LLVMFuncOp>());
    if (failed(failableParallelForEach(&getContext(), functions, [](LLVM::LLVMFuncOp function) {
          return success(succeeded(useSpecialFunctions(function)) &&
                         succeeded(convertToLLVMDialect(function)));
        })))
      signalPassFailure();
  }
};

} // namespace
} // namespace diecast
