// Where an activation meets a formula, the formula has to become part of the compiled model.
#include "compiler/onnx/Step.h"

namespace diecast::onnx {
namespace {

constexpr int64_t mostTableElements = 1 << 24;

/// The ones that keep a stored tensor in its file, or the form of RoPE's angles.
bool isTranslatedAsItStands(const Formula *formula, DataType type) {
  static const std::set<llvm::StringRef> ops = {
      "Cast", "CastLike", "Cos",   "Expand",  "Flatten",   "Gather",   "Reshape",
      "Sin",  "Slice",    "Split", "Squeeze", "Transpose", "Unsqueeze"};
  return formula->node && ops.contains(formula->node->op) && isFloat(type);
}

/// Runs the node's own rule on its lifted inputs. Evaluating may still work where that fails.
std::optional<Data> translateNode(Translation &state, const Formula *formula) {
  if (!formula->node || !findDataRule(formula->node->op))
    return std::nullopt;
  Step step{state, *formula->node, {}};
  for (const Formula *input : formula->inputs)
    step.inputs.push_back(input ? Value(input) : Value());
  try {
    findDataRule(step.node.op)(step);
  } catch (const Refusal &) {
    return std::nullopt;
  }
  const Data *result = std::get_if<Data>(&step.outputs[formula->output]);
  return result ? std::optional(*result) : std::nullopt;
}

/// Position times a constant row, to within the rounding of f32.
std::optional<Data> fitRamp(Translation &state, const Formula *formula, const View &view) {
  Prober::Row slopes = state.prober.rowAt(formula, 1);
  auto grows = [&](int64_t position, const Prober::Row &row) {
    return llvm::all_of_zip(row, slopes, [&](double value, double slope) {
      return std::abs(value - position * slope) <= std::abs(value) * 0x1p-22;
    });
  };
  if (slopes.empty() || !state.prober.allRows(formula, grows))
    return std::nullopt;
  state.bakedNumbers.insert(slopes);
  return Emitter::wrap(state.emitter.ramp(std::vector<float>(slopes.begin(), slopes.end())), view);
}

Data tabulate(Translation &state, const Formula *formula, const View &view) {
  int64_t width = featuresOf(view.flat()), rows = state.prober.context();
  if (width > mostTableElements / rows)
    refuse("needs a table of {0} numbers for each of {1} positions, and the limit is {2} in all",
           width, rows, mostTableElements);
  auto isByPosition = [&](int64_t position, const Prober::Row &row) {
    return row == state.prober.rowAt(formula, position);
  };
  if (!state.prober.allRows(formula, isByPosition))
    refuse("has an input that depends on the length of the sequence, and not only on positions");
  const Array &all = state.evaluator.evaluate(formula, {0, rows});
  if (all.shape() != view.shapeAt({0, rows}))
    refuse("has an input that lacks a row for some position");
  int64_t inner = all.strides()[*view.dynamicAxis()];
  Array byPosition =
      all.strided({rows, width / std::max<int64_t>(inner, 1), inner}, 0, {inner, rows * inner, 1});
  Stored table{holdFloats(formula->name, state.evaluator.read(byPosition))};
  Tensor matrix = state.emitter.weights.matrix(Data::make(table, View::of({rows, width})), true);
  return Emitter::wrap(state.emitter.rowsAtPositions(matrix), view);
}

Data liftAnew(Translation &state, const Formula *formula) {
  View view = state.prober.viewOf(formula);
  DataType type = state.evaluator.evaluate(formula, state.prober.probes().front()).type();
  if (std::optional<double> number = state.prober.number(formula)) {
    if (formula->node)
      state.bakedNumbers.insert({*number});
    return Data::make(Number{static_cast<float>(*number)}, view);
  }
  if (formula->constant && formula->constant->stored.type)
    return Data::make(Stored{formula->constant->stored}, view);

  bool isTried = isTranslatedAsItStands(formula, type);
  std::optional<Data> data = isTried ? translateNode(state, formula) : std::nullopt;
  if (!data && !view.dynamicAxis())
    return Data::make(Stored{holdFloats(formula->name, state.prober.constant(formula))}, view);
  if (!data)
    data = fitRamp(state, formula, view);
  if (!data && !isTried && isFloat(type))
    data = translateNode(state, formula);
  return data ? *data : tabulate(state, formula, view);
}

} // namespace

Data lift(Translation &state, const Formula *formula) {
  if (auto known = state.lifted.find(formula); known != state.lifted.end())
    return known->second;
  state.evaluator.spend(1, 1024);
  return state.lifted.emplace(formula, liftAnew(state, formula)).first->second;
}

Data lookUp(Translation &state, const Data &table, const Value &indices) {
  if (table.view.rank() != 2 || table.view.dynamicAxis())
    refuse("needs a table with two axes");
  int64_t rows = featuresOf(table.view.axes[0]), width = widthOf(table);
  Emitter &emitter = state.emitter;
  auto withRows = [&](Tensor found, View view) {
    view.axes.push_back({Run{width, 1}});
    return Emitter::wrap(found, view);
  };
  if (const Data *ids = std::get_if<Data>(&indices)) {
    if (!ids->as<TokenIds>() || featuresOf(ids->view.flat()) != 1)
      refuse("reads a table at indices that are neither the token ids nor the positions");
    state.vocabularySize = std::min(state.vocabularySize, rows);
    state.hiddenSize = state.hiddenSize ? state.hiddenSize : width;
    return withRows(emitter.weights.matrix(table).gather(state.ids), ids->view);
  }

  const auto *positions = std::get_if<const Formula *>(&indices);
  std::optional<int64_t> first = positions ? state.prober.positionOffset(*positions) : std::nullopt;
  if (!first || *first < 0)
    refuse("reads a table at indices that are neither the token ids nor the positions");
  if (rows - *first < state.prober.context())
    refuse("has a table of only {0} positions", std::max<int64_t>(rows - *first, 0));
  std::optional<View> rest = table.view.cut(0, {*first, rows - *first, 1});
  // Embeddings are rounded like all weights, but sines and cosines are not.
  Tensor matrix = emitter.weights.matrix(table.seenAs(rest.value_or(View())),
                                         /*isExact=*/width != state.hiddenSize);
  return withRows(emitter.rowsAtPositions(matrix), state.prober.viewOf(*positions));
}

} // namespace diecast::onnx
