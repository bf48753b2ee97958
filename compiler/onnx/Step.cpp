// Access to a node's inputs, and the table of rules.
#include "compiler/onnx/Step.h"

namespace diecast::onnx {

bool Step::has(size_t index) const {
  return index < inputs.size() && !std::holds_alternative<std::monostate>(inputs[index]);
}

const Formula *Step::findFormula(size_t index) const {
  const auto *found = has(index) ? std::get_if<const Formula *>(&inputs[index]) : nullptr;
  return found ? *found : nullptr;
}

const Formula *Step::formula(size_t index) const {
  if (!findFormula(index))
    refuse(has(index) ? "has an input {0} that depends on the tokens, which is not supported"
                      : "lacks its input {0}",
           index);
  return findFormula(index);
}

const Constant &Step::constant(size_t index) const {
  if (!formula(index)->constant)
    refuse("needs a stored tensor as its input {0}", index);
  return *formula(index)->constant;
}

Data Step::data(size_t index) const {
  const Data *found = has(index) ? std::get_if<Data>(&inputs[index]) : nullptr;
  return found ? *found : lift(state, formula(index));
}

IndexCall Step::callAt(Probe probe, size_t output) const {
  IndexCall call{state.evaluator, node, {}, output};
  call.inputs.push_back(Array::filled(DataType::F32, data(0).view.shapeAt(probe), 0));
  for (size_t index = 1; index < inputs.size(); ++index)
    call.inputs.push_back(
        has(index) ? std::optional(state.evaluator.evaluate(formula(index), probe)) : std::nullopt);
  return call;
}

void Step::give(Value value, size_t output) {
  if (output < outputs.size())
    outputs[output] = std::move(value);
}

const DataRule &findDataRule(llvm::StringRef op) {
  static const DataRules rules = [] {
    DataRules all;
    addLayoutRules(all);
    addArithmeticRules(all);
    addAttentionRules(all);
    addExpertRules(all);
    addQuantizedRules(all);
    return all;
  }();
  static const DataRule none;
  auto found = rules.find(op);
  return found == rules.end() ? none : found->second;
}

} // namespace diecast::onnx
