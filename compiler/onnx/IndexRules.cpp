// The evaluator's rules for operators that do arithmetic.
#include "compiler/onnx/IndexRules.h"

#include "llvm/ADT/Sequence.h"

#include <cmath>

namespace diecast::onnx {
namespace {

using Unary = double (*)(double);
using Binary = double (*)(double, double);

Array combine(DataType type, const Array &left, const Array &right, Binary function) {
  Shape shape = broadcastShapes(left.shape(), right.shape());
  Array a = left.broadcast(shape), b = right.broadcast(shape);
  return {type, shape, a.cost() + b.cost() + 1,
          [=](int64_t index) { return roundTo(type, function(a[index], b[index])); }};
}

Array convert(DataType type, const Array &input, Unary function = nullptr) {
  if (!function && type == input.type())
    return input;
  return {type, input.shape(), input.cost() + 1, [=](int64_t index) {
            return roundTo(type, function ? function(input[index]) : input[index]);
          }};
}

IndexRule unaryRule(Unary function) {
  return [=](const IndexCall &call) { return convert(call[0].type(), call[0], function); };
}

IndexRule binaryRule(Binary function, std::optional<DataType> type = std::nullopt) {
  return [=](const IndexCall &call) {
    constexpr size_t mostOperands = 8;
    if (call.inputs.size() > mostOperands)
      refuse("has more than {0} inputs, which is the limit", mostOperands);
    Array result = call[0];
    for (size_t index = 1; index < call.inputs.size(); ++index)
      result = combine(type.value_or(call[0].type()), result, call[index], function);
    return result;
  };
}

double sumOf(double a, double b) { return a + b; }
double productOf(double a, double b) { return a * b; }
double largerOf(double a, double b) { return std::max(a, b); }
double smallerOf(double a, double b) { return std::min(a, b); }

Array evaluateMod(const IndexCall &call) {
  Binary truncating = [](double a, double b) { return std::fmod(a, b); };
  Binary flooring = [](double a, double b) { return a - std::floor(a / b) * b; };
  return combine(call[0].type(), call[0], call[1],
                 call.node.integer("fmod", 0) != 0 ? truncating : flooring);
}

Array evaluateClip(const IndexCall &call) {
  Array raised = call.has(1) ? combine(call[0].type(), call[0], call[1], largerOf) : call[0];
  return call.has(2) ? combine(raised.type(), raised, call[2], smallerOf) : raised;
}

Array evaluateWhere(const IndexCall &call) {
  Shape shape = broadcastShapes(call[0].shape(), broadcastShapes(call[1].shape(), call[2].shape()));
  Array test = call[0].broadcast(shape), a = call[1].broadcast(shape), b = call[2].broadcast(shape);
  return {a.type(), shape, test.cost() + std::max(a.cost(), b.cost()) + 1,
          [=](int64_t index) { return test[index] != 0 ? a[index] : b[index]; }};
}

Array evaluateRange(const IndexCall &call) {
  double start = call.scalar(0), step = call.scalar(2);
  int64_t count = std::max<int64_t>(toInteger(std::ceil((call.scalar(1) - start) / step)), 0);
  DataType type = call[0].type();
  return {type, {count}, 1, [=](int64_t index) { return roundTo(type, start + index * step); }};
}

Array evaluateConstantOfShape(const IndexCall &call) {
  const Attribute *value = call.node.find("value");
  if (!value)
    return Array::filled(DataType::F32, call.integers(0), 0);
  if (!value->tensor || value->tensor->stored.elementCount() != 1)
    refuse("needs one number as its value");
  return Array::filled(value->tensor->type, call.integers(0), Array::of(*value->tensor)[0]);
}

Array reduceAxis(const Array &input, int64_t axis, double neutral, Binary function) {
  Shape to = input.shape();
  int64_t size = std::exchange(to[axis], 1), inner = input.strides()[axis];
  int64_t cost = std::clamp<int64_t>(size, 1, INT32_MAX) * input.cost();
  return {input.type(), to, cost, [=](int64_t index) {
            double result = neutral;
            for (int64_t k = 0; k < size; ++k)
              result = function(result, input[(index / inner * size + k) * inner + index % inner]);
            return roundTo(input.type(), result);
          }};
}

IndexRule reductionRule(double neutral, Binary function) {
  return [=](const IndexCall &call) {
    Array result = call[0];
    Shape kept = result.shape(), axes = reducedAxesOf(call);
    for (int64_t axis : llvm::reverse(axes)) {
      result = reduceAxis(result, axis, neutral, function);
      kept.erase(kept.begin() + axis);
    }
    return call.node.integer("keepdims", 1) != 0 ? result : result.reshape(kept);
  };
}

Array evaluateCumSum(const IndexCall &call) {
  int64_t axis = resolveAxis(toInteger(call.scalar(1)), call[0].rank());
  if (call.node.integer("exclusive", 0) != 0 || call.node.integer("reverse", 0) != 0)
    refuse("is exclusive or reversed, which is not supported");
  call.evaluator.spend(call[0].count(), 8);
  std::vector<double> sums = call.evaluator.read(call[0]);
  int64_t size = call[0].shape()[axis], inner = call[0].strides()[axis];
  for (int64_t index = 0; index < std::ssize(sums); ++index)
    if (index / inner % size != 0)
      sums[index] = roundTo(call[0].type(), sums[index] + sums[index - inner]);
  return {call[0].type(), call[0].shape(), std::move(sums)};
}

Array evaluateMatMul(const IndexCall &call) {
  Shape left = call[0].shape(), right = call[1].shape();
  if (left.size() < 2 || right.size() < 2 || left.back() != right.rbegin()[1])
    refuse("cannot multiply {0} by {1}", spellShape(left), spellShape(right));
  left.push_back(1);
  right.insert(right.end() - 2, 1);
  Array terms = combine(DataType::F64, call[0].reshape(left), call[1].reshape(right), productOf);
  Shape to = terms.shape();
  to.erase(to.end() - 2);
  return convert(call[0].type(), reduceAxis(terms, terms.rank() - 2, 0, sumOf).reshape(to));
}

std::map<llvm::StringRef, IndexRule> makeIndexRules() {
  auto test = [](Binary function) { return binaryRule(function, DataType::Bool); };
  std::map<llvm::StringRef, IndexRule> rules = {
      {"Abs", unaryRule([](double x) { return std::abs(x); })},
      {"Add", binaryRule(sumOf)},
      {"And", test(productOf)},
      {"Cast",
       [](const IndexCall &call) {
         return convert(static_cast<DataType>(call.node.integer("to", 0)), call[0]);
       }},
      {"CastLike", [](const IndexCall &call) { return convert(call[1].type(), call[0]); }},
      {"Ceil", unaryRule([](double x) { return std::ceil(x); })},
      {"Clip", evaluateClip},
      {"ConstantOfShape", evaluateConstantOfShape},
      {"Cos", unaryRule([](double x) { return std::cos(x); })},
      {"CumSum", evaluateCumSum},
      {"Div", binaryRule([](double a, double b) { return a / b; })},
      {"Equal", test([](double a, double b) -> double { return a == b; })},
      {"Exp", unaryRule([](double x) { return std::exp(x); })},
      {"Floor", unaryRule([](double x) { return std::floor(x); })},
      {"Greater", test([](double a, double b) -> double { return a > b; })},
      {"GreaterOrEqual", test([](double a, double b) -> double { return a >= b; })},
      {"Less", test([](double a, double b) -> double { return a < b; })},
      {"LessOrEqual", test([](double a, double b) -> double { return a <= b; })},
      {"Log", unaryRule([](double x) { return std::log(x); })},
      {"MatMul", evaluateMatMul},
      {"Max", binaryRule(largerOf)},
      {"Min", binaryRule(smallerOf)},
      {"Mod", evaluateMod},
      {"Mul", binaryRule(productOf)},
      {"Neg", unaryRule([](double x) { return -x; })},
      {"Not", unaryRule([](double x) -> double { return x == 0; })},
      {"Or", test(sumOf)},
      {"Pow", binaryRule([](double a, double b) { return std::pow(a, b); })},
      {"Range", evaluateRange},
      {"Reciprocal", unaryRule([](double x) { return 1 / x; })},
      {"ReduceMax", reductionRule(-INFINITY, largerOf)},
      {"ReduceMin", reductionRule(INFINITY, smallerOf)},
      {"ReduceProd", reductionRule(1, productOf)},
      {"ReduceSum", reductionRule(0, sumOf)},
      {"Sin", unaryRule([](double x) { return std::sin(x); })},
      {"Sqrt", unaryRule([](double x) { return std::sqrt(x); })},
      {"Sub", binaryRule([](double a, double b) { return a - b; })},
      {"Sum", binaryRule(sumOf)},
      {"Where", evaluateWhere},
      {"Xor", test([](double a, double b) -> double { return a != b; })},
  };
  addLayoutRules(rules);
  return rules;
}

} // namespace

Shape reducedAxesOf(const IndexCall &call) {
  Shape axes = call.list("axes", 1).value_or(Shape());
  if (axes.empty() && call.node.integer("noop_with_empty_axes", 0) == 0)
    return llvm::to_vector<4>(llvm::seq(call[0].rank()));
  for (int64_t &axis : axes)
    axis = resolveAxis(axis, call[0].rank());
  llvm::sort(axes);
  axes.erase(llvm::unique(axes), axes.end());
  return axes;
}

const IndexRule &findIndexRule(llvm::StringRef op) {
  static const std::map<llvm::StringRef, IndexRule> rules = makeIndexRules();
  static const IndexRule none;
  auto found = rules.find(op);
  return found == rules.end() ? none : found->second;
}

} // namespace diecast::onnx
