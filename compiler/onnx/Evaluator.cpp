// Interns formulas, and remembers their values.
#include "compiler/onnx/Evaluator.h"

#include "compiler/onnx/IndexRules.h"

#include "llvm/ADT/StringExtras.h"

namespace diecast::onnx {

/// Arrays up to this size are computed at once.
constexpr int64_t eagerElements = 256;
constexpr int mostDepth = 400;
constexpr int64_t mostSteps = int64_t{1} << 30;
constexpr int64_t mostElementsRead = int64_t{1} << 25;

template <typename Item>
static void appendBytes(std::string &key, const Item &item) {
  key.append(reinterpret_cast<const char *>(&item), sizeof(Item)); // NOLINT(*-sizeof-expression)
}

const Array &IndexCall::operator[](size_t index) const {
  if (!has(index))
    refuse("lacks its input {0}", index);
  return *inputs[index];
}

double IndexCall::scalar(size_t index) const {
  if ((*this)[index].count() != 1)
    refuse("needs one number as its input {0}", index);
  return evaluator.read((*this)[index]).front();
}

Shape IndexCall::integers(size_t index) const {
  return Shape(llvm::map_range(evaluator.read((*this)[index]), toInteger));
}

std::optional<Shape> IndexCall::list(llvm::StringRef attribute, size_t index) const {
  if (const Attribute *found = node.find(attribute))
    return Shape(llvm::map_range(found->numbers, toInteger));
  return has(index) ? std::optional(integers(index)) : std::nullopt;
}

const Formula *Evaluator::intern(const std::string &key, Formula formula) {
  formula.name = formula.node ? formula.node->label(formula.output) : "value of " + key;
  return &formulas.try_emplace(key, std::move(formula)).first->second;
}

const Formula *Evaluator::constant(const Constant &constant) {
  int64_t count = constant.stored.elementCount();
  if (count <= (constant.type == DataType::I64 ? static_cast<int64_t>(mostAxes) : 1))
    return literal(Array::of(constant), &constant);
  Formula formula;
  formula.constant = &constant;
  return intern("constant " + constant.stored.name, std::move(formula));
}

const Formula *Evaluator::literal(const Array &array, const Constant *origin) {
  std::vector<double> values = read(array);
  std::string key = spellShape(array.shape()) + std::to_string(static_cast<int>(array.type()));
  for (double value : values)
    key += " " + llvm::utohexstr(llvm::bit_cast<uint64_t>(value));
  Formula formula;
  formula.constant = origin;
  formula.source = [kept = Array(array.type(), array.shape(), values)](Probe) { return kept; };
  return intern(key, std::move(formula));
}

const Formula *Evaluator::source(const std::string &key, std::function<Array(Probe)> source) {
  Formula formula;
  formula.source = std::move(source);
  formula.mayVary = true;
  return intern("source " + key, std::move(formula));
}

const Formula *Evaluator::apply(const Node &node, llvm::ArrayRef<const Formula *> inputs,
                                size_t output) {
  Formula formula;
  formula.node = &node;
  formula.inputs = inputs;
  formula.output = output;
  std::string key =
      llvm::formatv("{0} {1} {2} {3}", node.op, output, node.outputs.size(), inputs.size());
  for (const Formula *input : inputs) {
    appendBytes(key, input);
    formula.mayVary |= input && input->mayVary;
    formula.depth = std::max(formula.depth, input ? input->depth + 1 : 0);
  }
  if (formula.depth > mostDepth)
    refuse("ends a chain of more than {0} nodes that depend on no token, which is the limit",
           mostDepth);
  for (const Attribute &attribute : node.attributes) {
    key += attribute.name + "=" + attribute.text;
    appendBytes(key, attribute.numbers.size());
    for (double number : attribute.numbers)
      appendBytes(key, number);
    if (attribute.tensor)
      appendBytes(key, constant(*attribute.tensor));
  }
  return intern(key, std::move(formula));
}

const Array &Evaluator::evaluate(const Formula *formula, Probe probe) {
  std::pair key(formula, formula->mayVary ? probe : Probe());
  if (auto known = results.find(key); known != results.end())
    return known->second;
  // What is remembered costs memory, and pays for that too.
  spend(1, 512);
  return results.emplace(key, compute(*formula, probe)).first->second;
}

Array Evaluator::compute(const Formula &formula, Probe probe) {
  if (!formula.node)
    return formula.source ? formula.source(probe) : Array::of(*formula.constant);
  return formula.node->blame([&] {
    IndexCall call{*this, *formula.node, {}, formula.output};
    for (const Formula *input : formula.inputs)
      call.inputs.push_back(input ? std::optional(evaluate(input, probe)) : std::nullopt);
    Array result = findIndexRule(formula.node->op)(call);
    if (result.count() > eagerElements)
      return result;
    spend(result.count(), 8);
    return Array(result.type(), result.shape(), read(result));
  });
}

std::vector<double> Evaluator::read(const Array &array, int64_t first, int64_t count) {
  if (count > mostElementsRead)
    refuse("needs {0} numbers computed while compiling, and the limit is {1}", count,
           mostElementsRead);
  spend(count, array.cost());
  std::vector<double> values(count);
  for (auto [index, value] : llvm::enumerate(values))
    value = array[first + index];
  return values;
}

void Evaluator::spend(int64_t count, int64_t cost) {
  if (count > (mostSteps - spent) / cost)
    refuse("takes more than {0} steps to evaluate shapes, masks and constants, which is the limit",
           mostSteps);
  spent += count * cost;
}

} // namespace diecast::onnx
