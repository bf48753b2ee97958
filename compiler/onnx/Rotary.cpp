// RoPE as an operator takes tables of cosines and sines. Kernels that compute those from
// frequencies fuse better, so the frequencies are recovered, and held against the tables.
#include "compiler/onnx/Attention.h"

#include <numbers>

namespace diecast::onnx {
namespace {

using Row = Prober::Row;

class FrequencyFit {
public:
  FrequencyFit(Translation &state, const RotaryTables &tables)
      : state(state), tables(tables),
        first(state.evaluator.evaluate(tables.cosines, state.prober.probes().front())),
        width(first.shape().back()),
        rows(tables.areByPosition ? first.shape()[0] : state.prober.context()) {}

  /// Returns whether the tables are `amplitude` times the cosine and sine of a ramp.
  bool run() {
    amplitude = rowAt(tables.cosines, 0).front();
    frequencies.assign(width, 0);
    // At a power of two, an exporter's angle is its frequency with no rounding. Each such position
    // tells the whole turns of the next.
    for (int64_t position = 1; position < rows; position *= 2) {
      Row cosines = rowAt(tables.cosines, position), sines = rowAt(tables.sines, position);
      for (auto [frequency, cosine, sine] : llvm::zip_equal(frequencies, cosines, sines)) {
        double guess = frequency * position;
        double error = std::remainder(std::atan2(sine, cosine) - guess, 2 * std::numbers::pi);
        frequency = (guess + error) / position;
      }
    }
    return holds(tables.cosines, [](double x) { return std::cos(x); }) &&
           holds(tables.sines, [](double x) { return std::sin(x); });
  }

  Row rowAt(const Formula *table, int64_t position) {
    if (!tables.areByPosition)
      return state.prober.rowAt(table, position);
    return state.evaluator.read(state.evaluator.evaluate(table, {}), position * width, width);
  }

  std::vector<double> frequencies;
  double amplitude = 1;

private:
  bool holds(const Formula *table, double (*function)(double)) {
    double rounding = first.type() == DataType::F16    ? 0x1p-9
                      : first.type() == DataType::BF16 ? 0x1p-6
                                                       : 0x1p-20;
    auto fits = [&](int64_t position, const Row &row) {
      return llvm::all_of_zip(row, frequencies, [&](double value, double frequency) {
        double angle = position * frequency;
        return std::abs(value - amplitude * function(angle)) <=
               amplitude * (rounding + std::abs(angle) * 0x1p-22);
      });
    };
    if (!tables.areByPosition)
      return state.prober.allRows(table, fits);
    return llvm::all_of(llvm::seq(state.prober.context()),
                        [&](int64_t position) { return fits(position, rowAt(table, position)); });
  }

  Translation &state;
  const RotaryTables &tables;
  const Array &first;
  int64_t width;
  int64_t rows;
};

/// Each of [tokens, 1, n] for both of its partners.
Tensor forBothPartners(Tensor half, bool isInterleaved) {
  int64_t width = half.lastSize();
  if (!isInterleaved)
    return half.concat(half);
  Tensor column = half.reshape({Tensor::tokens, width, 1});
  return column.broadcast({Tensor::tokens, width, 2}).reshape({Tensor::tokens, 1, 2 * width});
}

std::pair<Tensor, Tensor> emitTables(Translation &state, const RotaryTables &tables,
                                     int64_t width) {
  Emitter &emitter = state.emitter;
  if (FrequencyFit fit(state, tables); fit.run()) {
    state.bakedNumbers.insert({fit.rowAt(tables.cosines, 1), fit.rowAt(tables.sines, 1)});
    std::vector<float> slopes;
    for (int64_t index = 0; index < 2 * width; ++index)
      slopes.push_back(fit.frequencies[tables.isInterleaved ? index / 2 : index % width]);
    Tensor angles = emitter.ramp(slopes);
    Tensor cosines = angles.apply<mlir::math::CosOp>() * fit.amplitude;
    return {cosines, angles.apply<mlir::math::SinOp>() * fit.amplitude};
  }
  auto read = [&](const Formula *formula) {
    Data table = lift(state, formula);
    Tensor rows = tables.areByPosition
                      ? emitter.rowsAtPositions(emitter.weights.matrix(table, true))
                      : emitter.tensor(table);
    return forBothPartners(rows.reshape({Tensor::tokens, 1, width}), tables.isInterleaved);
  };
  return {read(tables.cosines), read(tables.sines)};
}

Tensor quarterTurn(Tensor x) {
  int64_t half = x.lastSize() / 2;
  Tensor low = x.slice(0, half);
  return (-x.slice(half, half)).concat(low);
}

} // namespace

Data rotateHeads(Translation &state, const Data &heads, const RotaryTables &tables) {
  View view = state.prober.viewOf(tables.cosines);
  int64_t width = view.rank() == 0 ? 0 : featuresOf(view.axes.back()), size = widthOf(heads);
  bool hasRows = tables.areByPosition
                     ? view.rank() == 2 && !tables.cosines->mayVary && !tables.sines->mayVary
                     : view.along() == Along::Tokens && isStatic(view.axes.back()) &&
                           featuresOf(view.flat()) == width;
  if (!hasRows || view != state.prober.viewOf(tables.sines) || width == 0 || 2 * width > size ||
      !isPerToken(heads) || heads.view.axes[2] != axisAlong(Along::Tokens))
    refuse("has tables of cosines and sines that do not fit its heads");
  if (tables.areByPosition && featuresOf(view.axes[0]) < state.prober.context())
    refuse("has a table of only {0} positions", featuresOf(view.axes[0]));

  std::tuple key(tables.cosines, tables.sines, tables.isInterleaved);
  if (!state.rotations.contains(key))
    state.rotations.emplace(key, emitTables(state, tables, width));
  auto [cosines, sines] = state.rotations.at(key);
  Tensor whole = state.emitter.tensor(heads);
  Tensor x = 2 * width == size ? whole : whole.slice(0, 2 * width);
  Tensor turned =
      tables.isInterleaved
          ? quarterTurn(x.reshape({Tensor::tokens, x.shape()[1], width, 2})).reshape(x.shape())
          : quarterTurn(x);
  Tensor kept = x * cosines;
  x = kept + turned * sines;
  return Emitter::wrap(2 * width == size ? x : x.concat(whole.slice(2 * width, size - 2 * width)),
                       heads.view);
}

} // namespace diecast::onnx
