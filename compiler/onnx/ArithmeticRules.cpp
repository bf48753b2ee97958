// Translates the operators that compute on activations. A boolean is 0 or 1, and all is f32.
#include "compiler/import/Activations.h"
#include "compiler/onnx/Attention.h"

namespace diecast::onnx {
namespace {

namespace arith = mlir::arith;
namespace math = mlir::math;
using Predicate = arith::CmpFPredicate;

Tensor choose(Emitter &emitter, Predicate test, Tensor left, Tensor right, Tensor yes, Tensor no) {
  mlir::Value holds = emitter.builder.create<arith::CmpFOp>(test, left.value(), right.value());
  return {emitter.builder, emitter.builder.create<arith::SelectOp>(holds, yes.value(), no.value())};
}

Tensor activate(const char *name, Tensor x) { return activations().at(name)(x); }

Data plusOptional(Step &step, const Data &data, size_t input) {
  return step.has(input) ? step.emitter().add(data, step.data(input)) : data;
}

DataRule unary(std::function<Tensor(Step &, Tensor)> function) {
  return [function = std::move(function)](Step &step) {
    // Only the fused GELUs have a second input.
    Data input = plusOptional(step, step.data(0), 1);
    step.give(step.emitter().map(input, [&](Operands x) { return function(step, x[0]); }));
  };
}

template <typename Op>
DataRule unary() {
  return unary([](Step &, Tensor x) { return x.apply<Op>(); });
}

DataRule activation(const char *name) {
  return unary([name](Step &, Tensor x) { return activate(name, x); });
}

/// All heads then share the cosines, whatever their layout.
template <typename Op>
void translateUnderView(Step &step) {
  step.give(step.emitter().mapSource(step.data(0), [](Tensor x) { return x.apply<Op>(); }));
}

template <typename Op>
void translateBinary(Step &step) {
  Data result = step.data(0);
  for (size_t index = 1; index < step.inputs.size(); ++index)
    result = step.emitter().map({result, step.data(index)},
                                [](Operands x) { return x[0].apply<Op>(x[1]); });
  step.give(result);
}

DataRule comparison(Predicate test) {
  return [test](Step &step) {
    step.give(step.emitter().map({step.data(0), step.data(1)}, [&](Operands x) {
      Tensor one = x[0].filledWith(1);
      return choose(step.emitter(), test, x[0], x[1], one, x[0].filledWith(0));
    }));
  };
}

std::optional<double> numberAt(Step &step, size_t input) {
  return step.findFormula(input) ? step.state.prober.number(step.formula(input)) : std::nullopt;
}

void translateAdd(Step &step) {
  for (size_t side : {0, 1})
    if (step.inputs.size() == 2 && step.find<Scores>(side) && step.findFormula(1 - side) &&
        !numberAt(step, 1 - side))
      return step.give(
          applyMask(step.state, step.data(side), step.formula(1 - side), MaskKind::Added));
  Data sum = step.data(0);
  for (size_t index = 1; index < step.inputs.size(); ++index)
    sum = step.emitter().add(sum, step.data(index));
  step.give(sum);
}

void giveScaled(Step &step, const Data &data, const Data &number, float factor) {
  Data scaled = step.emitter().scale(data, factor);
  step.give(scaled.seenAs(scaled.view.withRank(number.view.rank())));
}

void translateMul(Step &step) {
  if (translateRescaling(step))
    return;
  for (size_t side : {0, 1})
    if (step.findFormula(side) && step.partnerFactor)
      liftAsWaves(step.state, step.formula(side), step.partnerFactor);
  for (size_t side : {1, 0})
    if (std::optional<float> factor = numberOf(step.data(side)))
      return giveScaled(step, step.data(1 - side), step.data(side), *factor);
  translateBinary<arith::MulFOp>(step);
}

void translateDiv(Step &step) {
  if (std::optional<float> divisor = numberOf(step.data(1)); divisor && std::isnormal(1 / *divisor))
    return giveScaled(step, step.data(0), step.data(1), 1 / *divisor);
  translateBinary<arith::DivFOp>(step);
}

/// Some models keep masked scores from overflowing to -inf, which changes no softmax.
bool translateFloorOfScores(Step &step) {
  const Scores *scores = step.find<Scores>(0);
  std::optional<double> floor = scores && !step.has(2) ? numberAt(step, 1) : std::nullopt;
  if (!floor || *floor > hidingValue)
    return false;
  Scores raised = *scores;
  raised.mask.fill = std::max(raised.mask.fill, *floor);
  step.give(Data::make(raised, step.data(0).view));
  return true;
}

void translateMax(Step &step) {
  if (!translateFloorOfScores(step))
    translateBinary<arith::MaximumFOp>(step);
}

void translateClip(Step &step) {
  if (translateFloorOfScores(step))
    return;
  Data x = step.data(0);
  if (step.has(1))
    x = step.emitter().map({x, step.data(1)},
                           [](Operands y) { return y[0].apply<arith::MaximumFOp>(y[1]); });
  if (step.has(2))
    x = step.emitter().map({x, step.data(2)},
                           [](Operands y) { return y[0].apply<arith::MinimumFOp>(y[1]); });
  step.give(x);
}

void translatePow(Step &step) {
  std::optional<float> exponent = numberOf(step.data(1));
  if (!exponent)
    refuse("has an exponent that is not one number, which is not supported");
  Data power = step.emitter().map(step.data(0), [&](Operands x) {
    return x[0].apply<math::PowFOp>(x[0].filledWith(*exponent));
  });
  giveScaled(step, power, step.data(1), 1);
}

void translateWhere(Step &step) {
  for (size_t side : {1, 2}) {
    if (!step.find<Scores>(side) || !step.findFormula(0))
      continue;
    std::optional<double> test = numberAt(step, 0), fill = numberAt(step, 3 - side);
    if (test && (*test != 0) == (side == 1))
      return step.give(step.data(side));
    if (!fill)
      refuse("must put one number in the place of the scores that it masks");
    return step.give(applyMask(step.state, step.data(side), step.formula(0),
                               side == 1 ? MaskKind::ShowsIfTrue : MaskKind::HidesIfTrue, *fill));
  }
  step.give(step.emitter().map({step.data(0), step.data(1), step.data(2)}, [&](Operands x) {
    return choose(step.emitter(), Predicate::UNE, x[0], x[0].filledWith(0), x[1], x[2]);
  }));
}

void translateIsNaN(Step &step) {
  // It guards against rows in which every key is hidden, and a position always sees itself.
  if (const Scores *scores = step.find<Scores>(0); scores && scores->isSoftmax)
    return step.give(step.state.evaluator.literal(Array::filled(DataType::Bool, {}, 0)));
  step.give(step.emitter().map(step.data(0), [&](Operands x) {
    Tensor one = x[0].filledWith(1);
    return choose(step.emitter(), Predicate::UNO, x[0], x[0], one, x[0].filledWith(0));
  }));
}

/// Floats keep all their bits. Cast, and CastLike.
void translateCast(Step &step) {
  Evaluator &evaluator = step.state.evaluator;
  auto type =
      step.find<TokenIds>(1) ? DataType::I64 : static_cast<DataType>(step.node.integer("to", 1));
  if (step.findFormula(1))
    type = evaluator.evaluate(step.formula(1), {}).type();
  if (step.node.op == "CastLike" && step.findFormula(0) && !step.findFormula(1))
    return step.give(evaluator.apply(
        step.node, {step.formula(0), evaluator.literal(Array::filled(type, {}, 0))}, 0));
  if (step.find<TokenIds>(0) ? !isFloat(type) && bitsOf(type) >= 32 : isFloat(type))
    return step.give(step.data(0));
  if (type != DataType::Bool)
    refuse("casts to ONNX's data type {0}, which is not supported", static_cast<int>(type));
  step.give(step.emitter().map(step.data(0), [&](Operands x) {
    Tensor zero = x[0].filledWith(0);
    return choose(step.emitter(), Predicate::UNE, x[0], zero, x[0].filledWith(1), zero);
  }));
}

Data multiply(Step &step, const Data &left, const Data &right) {
  if (left.as<Scores>())
    return mixValues(step.state, left, right);
  if (isPerToken(right))
    return scoreKeys(step.state, left, right);
  View matrix = right.view.swap(-1, -2);
  while (matrix.rank() > 2 && matrix.axes.front().empty())
    matrix.axes.erase(matrix.axes.begin());
  Data input = left.seenAs(left.view.withRank(right.view.rank()));
  return step.emitter().project(step.node, input, right.seenAs(matrix));
}

/// MatMul, FusedMatMul and Gemm.
void translateProduct(Step &step) {
  auto operand = [&](size_t index, const char *transposed) {
    Data data = step.data(index);
    return step.node.integer(transposed, 0) != 0 ? data.seenAs(data.view.swap(-1, -2)) : data;
  };
  if (step.node.integer("transBatchA", 0) != 0 || step.node.integer("transBatchB", 0) != 0)
    refuse("transposes its batch, which is not supported");
  Data left = operand(0, "transA");
  Data product = multiply(step, left, operand(1, "transB"));
  product = step.emitter().scale(product, step.node.number("alpha", 1));
  auto beta = static_cast<float>(step.node.number("beta", 1));
  if (!step.has(2) || beta == 1)
    return step.give(plusOptional(step, product, 2));
  step.give(
      step.emitter().map({product, step.data(2)}, [&](Operands x) { return x[0] + x[1] * beta; }));
}

Data alongAxis(Step &step, const Data &data, int64_t axis,
               llvm::function_ref<Tensor(Tensor)> work) {
  Data result = step.emitter().mapRows(data.seenAs(data.view.swap(axis, -1)), work);
  return result.seenAs(result.view.swap(axis, -1));
}

void translateSoftmax(Step &step) {
  Data input = step.data(0);
  int64_t last = input.view.rank() - 1;
  int64_t axis = resolveAxis(step.node.integer("axis", step.node.opset < 13 ? 1 : -1), last + 1);
  if (axis != last && (step.node.opset < 13 || input.as<Scores>()))
    refuse("works along another axis than the last, which is not supported");
  step.give(input.as<Scores>()
                ? softmaxOfScores(step.state, input)
                : alongAxis(step, input, axis, [](Tensor rows) { return rows.softmax(); }));
}

Tensor meanOfRows(Tensor x) { return x.reduce(llm::ReduceKind::Sum) / x.lastSize(); }

DataRule reduction(Tensor (*function)(Tensor)) {
  return [function](Step &step) {
    Data result = step.data(0);
    if (step.has(1))
      step.state.prober.constant(step.formula(1));
    Shape axes = reducedAxesOf(step.callAt({}));
    if (axes.size() > 1 && step.node.op == "ReduceL2")
      refuse("works along several axes, which is not supported");
    for (int64_t axis : llvm::reverse(axes)) {
      result = alongAxis(step, result, axis, function);
      if (step.node.integer("keepdims", 1) == 0)
        result.view.axes.erase(result.view.axes.begin() + axis);
    }
    step.give(result);
  };
}

/// The gain is input `gain`, and the next one is the offset of a norm that centres.
Data normalize(Step &step, const Data &input, bool centres, size_t gain, double usualEpsilon) {
  if (resolveAxis(step.node.integer("axis", -1), input.view.rank()) != input.view.rank() - 1)
    refuse("works along several axes, which is not supported");
  Data normed = normalizeRows(step.emitter(), input, centres,
                              step.node.number("epsilon", usualEpsilon), step.data(gain));
  return centres ? plusOptional(step, normed, gain + 1) : normed;
}

DataRule norm(bool centres) {
  return [centres](Step &step) { step.give(normalize(step, step.data(0), centres, 1, 1e-5)); };
}

DataRule normAfterSkip(bool centres) {
  return [centres](Step &step) {
    Data branch = plusOptional(step, step.data(1), centres ? 4 : 3);
    Data sum = step.emitter().add(step.data(0), branch);
    step.give(normalize(step, sum, centres, 2, 1e-12));
    step.give(sum, 3);
  };
}

Tensor geluOf(Step &step, Tensor x) {
  const Attribute *kind = step.node.find("approximate");
  if (kind && kind->text != "none" && kind->text != "tanh")
    refuse("has an unknown value of approximate");
  return activate(kind && kind->text == "tanh" ? "gelu_new" : "gelu", x);
}

Tensor hardSigmoid(Tensor x, float slope, float offset) {
  return activate("relu", x * slope + offset).apply<arith::MinimumFOp>(x.filledWith(1));
}

Tensor softplus(Tensor x) {
  Tensor tail = (-x.apply<math::AbsFOp>()).apply<math::ExpOp>().apply<math::Log1pOp>();
  return activate("relu", x) + tail;
}

/// The input where it is positive, and elsewhere `function` of it times the attribute alpha.
DataRule rectifier(double usualAlpha, Tensor (*function)(Tensor)) {
  return unary([=](Step &step, Tensor x) {
    Tensor below = function(x) * step.node.number("alpha", usualAlpha);
    return choose(step.emitter(), Predicate::OLT, x, x.filledWith(0), below, x);
  });
}

/// x * sigmoid(alpha * x)
DataRule swish(double usualAlpha) {
  return unary([=](Step &step, Tensor x) {
    return x * activate("sigmoid", x * step.node.number("alpha", usualAlpha));
  });
}

} // namespace

Data normalizeRows(Emitter &emitter, const Data &input, bool centres, float epsilon,
                   const Data &gain) {
  Data normed = emitter.mapRows(input, [&](Tensor x) {
    x = centres ? x - meanOfRows(x) : x;
    return x * (meanOfRows(x * x) + epsilon).apply<math::RsqrtOp>();
  });
  return emitter.map({normed, gain}, [](Operands x) { return x[0] * x[1]; });
}

void addArithmeticRules(DataRules &rules) {
  rules.insert({
      {"Abs", unary<math::AbsFOp>()},
      {"Add", translateAdd},
      {"And", translateBinary<arith::MulFOp>},
      {"Cast", translateCast},
      {"CastLike", translateCast},
      {"Ceil", unary<math::CeilOp>()},
      {"Clip", translateClip},
      {"Cos", translateUnderView<math::CosOp>},
      {"Div", translateDiv},
      {"Elu", rectifier(1, [](Tensor x) { return x.apply<math::ExpOp>() + -1; })},
      {"Equal", comparison(Predicate::OEQ)},
      {"Erf", unary<math::ErfOp>()},
      {"Exp", unary<math::ExpOp>()},
      {"Floor", unary<math::FloorOp>()},
      {"Gelu", unary(geluOf)},
      {"Gemm", translateProduct},
      {"Greater", comparison(Predicate::OGT)},
      {"GreaterOrEqual", comparison(Predicate::OGE)},
      {"HardSigmoid", unary([](Step &step, Tensor x) {
         return hardSigmoid(x, step.node.number("alpha", 0.2), step.node.number("beta", 0.5));
       })},
      {"HardSwish", unary([](Step &, Tensor x) { return x * hardSigmoid(x, 1.0 / 6, 0.5); })},
      {"IsNaN", translateIsNaN},
      {"LayerNormalization", norm(true)},
      {"LeakyRelu", rectifier(0.01, [](Tensor x) { return x; })},
      {"Less", comparison(Predicate::OLT)},
      {"LessOrEqual", comparison(Predicate::OLE)},
      {"Log", unary<math::LogOp>()},
      {"MatMul", translateProduct},
      {"Max", translateMax},
      {"Min", translateBinary<arith::MinimumFOp>},
      {"Mish", unary([](Step &, Tensor x) { return x * softplus(x).apply<math::TanhOp>(); })},
      {"Mul", translateMul},
      {"Neg", unary<arith::NegFOp>()},
      {"Not", unary([](Step &, Tensor x) { return -x + 1; })},
      {"Or", translateBinary<arith::MaximumFOp>},
      {"Pow", translatePow},
      {"RMSNormalization", norm(false)},
      {"Reciprocal", unary([](Step &, Tensor x) { return x.filledWith(1) / x; })},
      {"ReduceL2", reduction([](Tensor x) {
         return (x * x).reduce(llm::ReduceKind::Sum).apply<math::SqrtOp>();
       })},
      {"ReduceMax", reduction([](Tensor x) { return x.reduce(llm::ReduceKind::Max); })},
      {"ReduceMean", reduction(meanOfRows)},
      {"ReduceSum", reduction([](Tensor x) { return x.reduce(llm::ReduceKind::Sum); })},
      {"Relu", activation("relu")},
      {"Round", unary<math::RoundEvenOp>()},
      {"Sigmoid", activation("sigmoid")},
      {"SimplifiedLayerNormalization", norm(false)},
      {"Sin", translateUnderView<math::SinOp>},
      {"Softmax", translateSoftmax},
      {"Softplus", unary([](Step &, Tensor x) { return softplus(x); })},
      {"Softsign", unary([](Step &, Tensor x) { return x / (x.apply<math::AbsFOp>() + 1); })},
      {"Sqrt", unary<math::SqrtOp>()},
      {"Sub", translateBinary<arith::SubFOp>},
      {"Sum", translateAdd},
      {"Swish", swish(1)},
      {"Tanh", unary<math::TanhOp>()},
      {"Where", translateWhere},
      {"com.microsoft.BiasGelu", activation("gelu")},
      {"com.microsoft.FastGelu", activation("gelu_new")},
      {"com.microsoft.FusedMatMul", translateProduct},
      {"com.microsoft.Gelu", activation("gelu")},
      {"com.microsoft.QuickGelu", swish(1.702)},
      {"com.microsoft.SkipLayerNormalization", normAfterSkip(true)},
      {"com.microsoft.SkipSimplifiedLayerNormalization", normAfterSkip(false)},
  });
}

} // namespace diecast::onnx
