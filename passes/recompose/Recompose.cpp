// Finds norms, RoPE and attention among normalized primitives. A norm or a rotation that is not
// found still compiles, from its primitives. Attention has no such fallback.

#include "passes/Passes.h"
#include "passes/support/Tensors.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_RECOMPOSE
#include "passes/Passes.h.inc"

namespace {

/// The op that makes `value`, which may be null so that matches can be chained.
template <typename Op>
Op made(Value value) {
  return value ? value.getDefiningOp<Op>() : Op();
}

/// The first operand of the `Op` that makes `value`.
template <typename Op>
Value inputOf(Value value) {
  Op op = made<Op>(value);
  return op ? op->getOperand(0) : Value();
}

Value skipBroadcast(Value value) {
  Value input = inputOf<llm::BroadcastOp>(value);
  return input ? input : value;
}

/// The operands of the commutative `Op` that makes `value`, in both orders.
template <typename Op>
SmallVector<std::pair<Value, Value>, 2> eitherOrder(Value value) {
  if (Op op = made<Op>(value))
    return {{op.getLhs(), op.getRhs()}, {op.getRhs(), op.getLhs()}};
  return {};
}

/// Splits `x op number` into its parts, and anything else into itself and `neutral`.
template <typename Op>
std::pair<Value, float> peelNumber(Value value, float neutral) {
  for (auto [other, splat] : eitherOrder<Op>(value))
    if (std::optional<float> number = splatValue(splat))
      return {other, *number};
  return {value, neutral};
}

/// The input of a reduction of this kind, spread over the rows again.
Value reducedInput(Value value, llm::ReduceKind kind) {
  auto reduce = made<llm::ReduceOp>(skipBroadcast(value));
  return reduce && reduce.getKind() == kind ? reduce.getInput() : Value();
}

LogicalResult findRMSNorm(arith::MulFOp op, PatternRewriter &rewriter) {
  for (auto [x, scale] : eitherOrder<arith::MulFOp>(op)) {
    Value variance = inputOf<math::RsqrtOp>(skipBroadcast(scale));
    auto [mean, epsilon] = peelNumber<arith::AddFOp>(variance, 0);
    auto [sum, factor] = peelNumber<arith::MulFOp>(mean, 1);
    auto square = made<arith::MulFOp>(reducedInput(sum, llm::ReduceKind::Sum));
    if (!square || square.getLhs() != x || square.getRhs() != x)
      continue;
    if (factor != 1 / static_cast<float>(llm::shapeOf(x).back()))
      return rewriter.notifyMatchFailure(op, "the sum of squares is not divided by their count");
    rewriter.replaceOpWithNewOp<llm::RMSNormOp>(op, x, rewriter.getF32FloatAttr(epsilon));
    return success();
  }
  return rewriter.notifyMatchFailure(op, "no factor is the inverse root of the other's squares");
}

/// Whether `turned` is the negated upper half of `x`, then its lower half.
bool isQuarterTurn(Value turned, Value x) {
  auto concat = made<llm::ConcatOp>(turned);
  if (!concat)
    return false;
  auto high = made<llm::SliceOp>(inputOf<arith::NegFOp>(concat.getLhs()));
  auto low = made<llm::SliceOp>(concat.getRhs());
  return high && low && high.getInput() == x && low.getInput() == x && low.getOffset() == 0 &&
         high.getType() == low.getType() &&
         high.getOffsetAttr().getInt() == low.getType().getShape().back();
}

/// For angles that are position times a table with two equal halves, one half of that table.
DenseElementsAttr frequenciesOf(Value angles, int64_t size) {
  for (auto [positions, table] : eitherOrder<arith::MulFOp>(angles)) {
    Value column = skipBroadcast(positions);
    DenseElementsAttr values;
    if (!made<llm::PositionsOp>(skipReshapes(column)) || llm::shapeOf(column).size() != 3 ||
        !llm::typeOf(column).isDynamicDim(0) ||
        !matchPattern(skipBroadcast(table), m_Constant(&values)) ||
        values.getNumElements() != size || values.getType().getShape().back() != size)
      continue;
    SmallVector<float> storage(values.getValues<float>());
    ArrayRef<float> all = storage;
    if (all.take_front(size / 2) == all.take_back(size / 2))
      return DenseElementsAttr::get(RankedTensorType::get({size / 2}, values.getElementType()),
                                    all.take_front(size / 2));
  }
  return {};
}

LogicalResult findRope(arith::AddFOp op, PatternRewriter &rewriter) {
  for (auto [straight, crossed] : eitherOrder<arith::AddFOp>(op)) {
    for (auto [x, cosine] : eitherOrder<arith::MulFOp>(straight)) {
      for (auto [turned, sine] : eitherOrder<arith::MulFOp>(crossed)) {
        if (!isQuarterTurn(turned, x) || llm::shapeOf(x).size() != 3)
          continue;
        auto [plainCosine, scale] = peelNumber<arith::MulFOp>(skipBroadcast(cosine), 1);
        auto [plainSine, sineScale] = peelNumber<arith::MulFOp>(skipBroadcast(sine), 1);
        Value angles = inputOf<math::CosOp>(plainCosine);
        if (!angles || angles != inputOf<math::SinOp>(plainSine) || scale != sineScale)
          continue;
        DenseElementsAttr frequencies = frequenciesOf(angles, llm::shapeOf(x).back());
        if (!frequencies)
          return rewriter.notifyMatchFailure(op, "partners do not turn by one angle per position");

        ScalarBuilder b(op.getLoc(), rewriter);
        Value result = b.create<llm::RopeOp>(x, b.create<arith::ConstantOp>(frequencies));
        if (scale != 1)
          result =
              b.create<arith::MulFOp>(result, b.create<llm::SplatOp>(x.getType(), APFloat(scale)));
        rewriter.replaceOp(op, result);
        return success();
      }
    }
  }
  return rewriter.notifyMatchFailure(op, "not x * cos + turned(x) * sin");
}

Value softmaxInput(Value probabilities) {
  auto quotient = made<arith::DivFOp>(probabilities);
  if (!quotient || reducedInput(quotient.getRhs(), llm::ReduceKind::Sum) != quotient.getLhs())
    return {};
  Value exponent = inputOf<math::ExpOp>(quotient.getLhs());
  auto shift = made<arith::SubFOp>(exponent);
  if (shift && reducedInput(shift.getRhs(), llm::ReduceKind::Max) == shift.getLhs())
    return shift.getLhs();
  return exponent;
}

/// The cache that `operand` is, with its axes permuted so and its heads perhaps repeated.
Value cacheBehind(Value operand, ArrayRef<int64_t> permutation) {
  Value heads = inputOf<llm::RepeatOp>(operand);
  auto transpose = made<llm::TransposeOp>(heads ? heads : operand);
  if (!transpose || transpose.getPermutation() != permutation)
    return {};
  return made<llm::KVAppendOp>(transpose.getInput()) ? transpose.getInput() : Value();
}

/// Collects, operands first, the ops that compute `scores` from matmuls and numbers.
LogicalResult collectScoreOps(Value scores, SetVector<Operation *> &ops) {
  Operation *op = scores.getDefiningOp();
  if (isElementwise(op) && !ops.contains(op)) {
    for (Value operand : op->getOperands())
      if (failed(collectScoreOps(operand, ops)))
        return failure();
  } else if (!isElementwise(op) && !isa_and_present<llm::MatmulOp, llm::SplatOp>(op)) {
    return failure();
  }
  ops.insert(op);
  return success();
}

void fillScore(ScalarBuilder &b, Region &region, ArrayRef<Operation *> ops) {
  OpBuilder::InsertionGuard guard(b);
  Value dot = b.enter(region, 0, 1)[0];
  IRMapping scalars;
  for (Operation *op : ops) {
    Value scalar = dot;
    if (std::optional<float> number = splatValue(op->getResult(0)))
      scalar = b.f32(*number);
    else if (isElementwise(op))
      scalar = applyTo(b, op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                         return scalars.lookup(operand);
                       }));
    scalars.map(op->getResult(0), scalar);
  }
  b.create<llm::YieldOp>(scalars.lookup(ops.back()->getResult(0)));
}

LogicalResult findAttention(llm::MatmulOp op, PatternRewriter &rewriter) {
  constexpr std::array<int64_t, 3> swapHeadsAndTokens = {1, 0, 2};
  Value scores = inputOf<llm::MaskOp>(softmaxInput(op.getLhs()));
  if (!scores)
    return rewriter.notifyMatchFailure(op, "the left operand is no softmax of masked scores");
  SetVector<Operation *> scoreOps;
  if (failed(collectScoreOps(scores, scoreOps)) ||
      llvm::count_if(scoreOps, llvm::IsaPred<llm::MatmulOp>) != 1)
    return rewriter.notifyMatchFailure(op, "the scores are no function of one dot product");
  auto product = cast<llm::MatmulOp>(*llvm::find_if(scoreOps, llvm::IsaPred<llm::MatmulOp>));
  Value keys = cacheBehind(product.getRhs(), swapHeadsAndTokens);
  Value values = cacheBehind(op.getRhs(), {1, 2, 0});
  if (!keys || !values || keys.getType() != values.getType())
    return rewriter.notifyMatchFailure(op, "keys and values are not two caches of one shape");

  ArrayRef<int64_t> shape = op.getType().getShape();
  if (ShapedType::isDynamic(shape[0]) || !ShapedType::isDynamic(shape[1]))
    return rewriter.notifyMatchFailure(op, "the heads do not have a query for each token");

  ScalarBuilder b(op.getLoc(), rewriter);
  Type type = op.getType().clone({shape[1], shape[0], shape[2]});
  auto query = b.createOrFold<llm::TransposeOp>(type, product.getLhs(), swapHeadsAndTokens);
  auto attention = b.create<llm::AttentionOp>(type, keys, values);
  fillWithRead(b, attention.getQuery(), query);
  fillScore(b, attention.getScore(), scoreOps.getArrayRef());
  rewriter.replaceOpWithNewOp<llm::TransposeOp>(op, op.getType(), attention, swapHeadsAndTokens);
  return success();
}

struct RecomposePass : impl::RecomposeBase<RecomposePass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(findRMSNorm).add(findRope).add(findAttention);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace diecast
