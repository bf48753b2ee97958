// Lowers a kernel's scalar arithmetic and control flow. There is no libdevice: a function becomes
// an instruction of the special function unit where that is accurate enough, else a polynomial.

#include "passes/Passes.h"
#include "passes/h100/nvvm/Ptx.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/Threading.h"

#include <numbers>

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_CONVERTTOLLVM
#include "passes/Passes.h.inc"

namespace {

/// The hardware's sine and cosine are accurate to 2^-20 only between -pi and pi, and RoPE's angles
/// grow with the position. Taking whole turns off in two parts loses nothing that an f32 held.
Value withinOneTurn(ScalarBuilder &b, Value angle) {
  constexpr double turn = 2 * std::numbers::pi;
  constexpr double coarse = static_cast<float>(turn);
  Value turns = b.create<math::RoundEvenOp>(b.mul(angle, 1 / turn));
  Value rest = b.create<math::FmaOp>(turns, b.f32(-coarse), angle);
  return b.create<math::FmaOp>(turns, b.f32(coarse - turn), rest);
}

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

/// Whether `op` is a function that is no single PTX instruction.
bool needsExpansion(Operation *op) {
  if (isa<math::AbsFOp, math::CeilOp, math::CopySignOp, math::FloorOp, math::FmaOp,
          math::RoundEvenOp, math::RoundOp, math::TruncOp>(op))
    return false;
  return isa<arith::DivFOp, arith::RemFOp>(op) || isa<math::MathDialect>(op->getDialect());
}

LogicalResult expandFunctions(Operation *function) {
  MLIRContext *context = function->getContext();
  RewritePatternSet patterns(context);
  patterns.add(multiplyByReciprocal);
  patterns.add<ToSpecialFunction<math::Exp2Op>>(context, "ex2.approx.ftz");
  patterns.add<ToSpecialFunction<math::Log2Op>>(context, "lg2.approx");
  patterns.add<ToSpecialFunction<math::RsqrtOp>>(context, "rsqrt.approx");
  patterns.add<ToSpecialFunction<math::SqrtOp>>(context, "sqrt.approx");
  patterns.add<ToSpecialFunction<math::SinOp>>(context, "sin.approx", withinOneTurn);
  patterns.add<ToSpecialFunction<math::CosOp>>(context, "cos.approx", withinOneTurn);
  patterns.add<ToSpecialFunction<math::ExpOp>>(
      context, "ex2.approx.ftz",
      +[](ScalarBuilder &b, Value x) { return b.mul(x, std::numbers::log2e); });
  populateMathPolynomialApproximationPatterns(patterns);
  populateExpandSinhPattern(patterns);
  populateExpandCoshPattern(patterns);
  populateExpandTanPattern(patterns);

  // Left undecided and not illegal, so that what has no pattern gets the message below.
  ConversionTarget target(*context);
  target.markUnknownOpDynamicallyLegal(
      [](Operation *op) { return needsExpansion(op) ? std::nullopt : std::optional(true); });
  if (failed(applyPartialConversion(function, target, std::move(patterns))))
    return failure();
  WalkResult walk = function->walk([](Operation *op) -> WalkResult {
    if (!needsExpansion(op))
      return success();
    return op->emitError() << "no kernel computes " << op->getName() << " of "
                           << op->getResult(0).getType() << "; spell it with other functions";
  });
  return failure(walk.wasInterrupted());
}

LogicalResult convertRest(Operation *function) {
  MLIRContext *context = function->getContext();
  LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);

  LLVMConversionTarget target(*context);
  target.addLegalDialect("nvvm");
  return applyFullConversion(function, target, std::move(patterns));
}

struct ConvertToLLVMPass : impl::ConvertToLLVMBase<ConvertToLLVMPass> {
  void getDependentDialects(DialectRegistry &registry) const override {
    ptx::registerDialects(registry);
    registry.insert<cf::ControlFlowDialect>();
  }

  void runOnOperation() override {
    SmallVector<LLVM::LLVMFuncOp> functions(getOperation().getOps<LLVM::LLVMFuncOp>());
    if (failed(failableParallelForEach(&getContext(), functions, [](LLVM::LLVMFuncOp function) {
          return success(succeeded(expandFunctions(function)) && succeeded(convertRest(function)));
        })))
      signalPassFailure();
  }
};

} // namespace
} // namespace diecast
