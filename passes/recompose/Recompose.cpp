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

LogicalResult findLayerNorm(llm::RMSNormOp op, PatternRewriter &rewriter) {
  auto centered = made<arith::SubFOp>(op.getInput());
  if (!centered)
    return rewriter.notifyMatchFailure(op, "nothing is taken from the input");
  Value x = centered.getLhs();
  auto [sum, factor] = peelNumber<arith::MulFOp>(skipBroadcast(centered.getRhs()), 1);
  if (reducedInput(sum, llm::ReduceKind::Sum) != x ||
      factor != 1 / static_cast<float>(llm::shapeOf(x).back()))
    return rewriter.notifyMatchFailure(op, "what is taken from the input is not its mean");
  rewriter.replaceOpWithNewOp<llm::LayerNormOp>(op, x, op.getEpsilonAttr());
  return success();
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

/// The same for each two neighbours in `x`, which a reshape has made a row of their own.
bool isTurnOfNeighbours(Value turned, Value x) {
  auto concat = made<llm::ConcatOp>(inputOf<llm::ReshapeOp>(turned));
  Value pairs = concat ? inputOf<llm::SliceOp>(concat.getRhs()) : Value();
  return pairs && llm::shapeOf(pairs).back() == 2 && skipReshapes(pairs) == skipReshapes(x) &&
         llm::shapeOf(x).back() % 2 == 0 && isQuarterTurn(concat, pairs);
}

/// For angles that are position times a table in which partners are equal, each pair's entry.
DenseElementsAttr frequenciesOf(Value angles, int64_t size, bool interleaved) {
  for (auto [positions, table] : eitherOrder<arith::MulFOp>(angles)) {
    Value column = skipBroadcast(positions);
    DenseElementsAttr values;
    if (!made<llm::PositionsOp>(skipReshapes(column)) || llm::shapeOf(column).size() != 3 ||
        !llm::typeOf(column).isDynamicDim(0) ||
        !matchPattern(skipBroadcast(table), m_Constant(&values)) ||
        values.getNumElements() != size || values.getType().getShape().back() != size)
      continue;
    std::array<SmallVector<float>, 2> partners;
    for (auto [index, value] : llvm::enumerate(values.getValues<float>()))
      partners[interleaved ? index % 2 : index / (size / 2)].push_back(value);
    if (partners[0] == partners[1])
      return DenseElementsAttr::get(RankedTensorType::get({size / 2}, values.getElementType()),
                                    ArrayRef(partners[0]));
  }
  return {};
}

LogicalResult findRope(arith::AddFOp op, PatternRewriter &rewriter) {
  for (auto [straight, crossed] : eitherOrder<arith::AddFOp>(op)) {
    for (auto [x, cosine] : eitherOrder<arith::MulFOp>(straight)) {
      for (auto [turned, sine] : eitherOrder<arith::MulFOp>(crossed)) {
        if (llm::shapeOf(x).size() != 3)
          continue;
        bool interleaved = isTurnOfNeighbours(turned, x);
        if (!interleaved && !isQuarterTurn(turned, x))
          continue;
        auto [plainCosine, scale] = peelNumber<arith::MulFOp>(skipBroadcast(cosine), 1);
        auto [plainSine, sineScale] = peelNumber<arith::MulFOp>(skipBroadcast(sine), 1);
        Value angles = inputOf<math::CosOp>(plainCosine);
        if (!angles || angles != inputOf<math::SinOp>(plainSine) || scale != sineScale)
          continue;
        DenseElementsAttr frequencies = frequenciesOf(angles, llm::shapeOf(x).back(), interleaved);
        if (!frequencies)
          return rewriter.notifyMatchFailure(op, "partners do not turn by one angle per position");

        ScalarBuilder b(op.getLoc(), rewriter);
        Value result =
            b.create<llm::RopeOp>(x, b.create<arith::ConstantOp>(frequencies), interleaved);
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

/// A head whose first elements are cut off, turned and put back is turned in part.
LogicalResult findPartialRope(llm::ConcatOp op, PatternRewriter &rewriter) {
  auto [turned, scale] = peelNumber<arith::MulFOp>(op.getLhs(), 1);
  auto rope = made<llm::RopeOp>(turned);
  auto front = made<llm::SliceOp>(inputOf<llm::RopeOp>(turned));
  auto rest = made<llm::SliceOp>(op.getRhs());
  int64_t split = llm::shapeOf(turned).back();
  if (!front || !rest || front.getInput() != rest.getInput() || front.getOffset() != 0 ||
      rest.getOffsetAttr().getInt() != split || rest.getInput().getType() != op.getType())
    return rewriter.notifyMatchFailure(op, "not the turned front of a head, and then its rest");

  ScalarBuilder b(op.getLoc(), rewriter);
  Value result =
      b.create<llm::RopeOp>(rest.getInput(), rope.getFrequencies(), rope.getInterleaved());
  if (scale != 1) {
    SmallVector<float> scales(split, scale);
    scales.resize(op.getType().getShape().back(), 1);
    Value table = b.create<arith::ConstantOp>(
        DenseElementsAttr::get(op.getType().clone({std::ssize(scales)}), ArrayRef(scales)));
    result = b.create<arith::MulFOp>(result, b.create<llm::BroadcastOp>(op.getType(), table));
  }
  rewriter.replaceOp(op, result);
  return success();
}

struct SoftmaxInputs {
  Value scores;
  /// A vector with one more score for each head, or null.
  Value sinks = {};
};

/// The vector of heads whose powers, less the same `shift`, are `powers`.
Value sinksBehind(Value powers, Value shift) {
  auto shifted = made<arith::SubFOp>(inputOf<math::ExpOp>(powers));
  if (!shifted || shifted.getRhs() != shift)
    return {};
  Value spread = skipBroadcast(shifted.getLhs());
  int64_t heads = llm::shapeOf(powers)[0];
  bool isByHead = llm::shapeOf(spread) == ArrayRef<int64_t>{heads, 1, 1} &&
                  llm::shapeOf(skipReshapes(spread)) == ArrayRef(heads);
  return isByHead ? skipReshapes(spread) : Value();
}

SoftmaxInputs softmaxBehind(Value probabilities) {
  auto quotient = made<arith::DivFOp>(probabilities);
  if (!quotient)
    return {};
  auto isSum = [&](Value sum) {
    return reducedInput(sum, llm::ReduceKind::Sum) == quotient.getLhs();
  };
  Value exponent = inputOf<math::ExpOp>(quotient.getLhs());
  auto shift = made<arith::SubFOp>(exponent);
  bool isShifted = shift && reducedInput(shift.getRhs(), llm::ReduceKind::Max) == shift.getLhs();
  if (isSum(quotient.getRhs()))
    return {isShifted ? shift.getLhs() : exponent};
  for (auto [sum, more] : eitherOrder<arith::AddFOp>(skipBroadcast(quotient.getRhs())))
    if (Value sinks =
            isShifted && isSum(sum) ? sinksBehind(more, skipBroadcast(shift.getRhs())) : Value())
      return {shift.getLhs(), sinks};
  return {};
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
  SoftmaxInputs softmax = softmaxBehind(op.getLhs());
  auto mask = made<llm::MaskOp>(softmax.scores);
  if (!mask)
    return rewriter.notifyMatchFailure(op, "the left operand is no softmax of masked scores");
  SetVector<Operation *> scoreOps;
  if (failed(collectScoreOps(mask.getInput(), scoreOps)) ||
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
  auto attention = b.create<llm::AttentionOp>(type, keys, values, mask.getWindowAttr());
  fillWithRead(b, attention.getQuery(), query);
  fillScore(b, attention.getScore(), scoreOps.getArrayRef());
  if (softmax.sinks)
    fillWithRead(b, attention.getSink(), softmax.sinks);
  rewriter.replaceOpWithNewOp<llm::TransposeOp>(op, op.getType(), attention, swapHeadsAndTokens);
  return success();
}

struct RecomposePass : impl::RecomposeBase<RecomposePass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(findRMSNorm)
        .add(findLayerNorm)
        .add(findRope)
        .add(findPartialRope)
        .add(findAttention);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace diecast
