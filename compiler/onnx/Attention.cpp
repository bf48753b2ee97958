// Whatever order a graph has heads and tokens in, this emits softmax(mask(f(q k))) v.
#include "compiler/onnx/Attention.h"

#include <numeric>

namespace diecast::onnx {
namespace {

constexpr int64_t mostHeads = 1024, mostLayers = 1024, widestHead = 256;

/// Of [..., rows, columns], all but the last `dropped` axes.
View leadingAxes(const View &view, size_t dropped) {
  return {{view.axes.begin(), view.axes.end() - dropped}, view.offset};
}

/// Keys or values, [..., history, size], as [1, heads, history, size]. `readers` is the view of
/// their queries or shares without its last axis. Heads that are copies in a row are cached once.
Data distinctHeads(Translation &state, const Data &data, const View &readers) {
  View batch = leadingAxes(readers, 1);
  View own = leadingAxes(data.view, 2).stretch(batch);
  if (!isPerToken(data) || data.view.axes.rbegin()[1] != axisAlong(state.prober.keysAlong()))
    refuse("attends to keys or values that are not those of all positions so far");
  if (own.dynamicAxis() || own.packed() != batch.withRank(own.rank()).packed())
    refuse("has heads of keys or values that do not go with those of the queries");
  Axis heads = own.flat();
  while (!heads.empty() && heads.back().stride == 0)
    heads.pop_back();
  widthOf(data);
  return data.seenAs({{{}, heads, axisAlong(Along::Tokens), data.view.axes.back()}, own.offset});
}

int64_t countHeads(const Data &distinct) { return featuresOf(distinct.view.axes[1]); }

/// Appends a result of `distinctHeads` to a cache of `heads` heads, which may be a multiple of its
/// own.
Tensor appendHeads(Emitter &emitter, const Data &distinct, int64_t heads, int64_t cache) {
  View view = distinct.view.repeat({1, heads / countHeads(distinct), 1, 1});
  return emitter.tensor(distinct.seenAs(view)).appendToCache(cache);
}

/// Exporters may scale queries and keys, but a scale is cheapest on the scores.
float takeScale(Data &data) {
  const Computed *computed = data.as<Computed>();
  auto product = computed ? computed->value.getDefiningOp<mlir::arith::MulFOp>() : nullptr;
  auto splat = product ? product.getRhs().getDefiningOp<llm::SplatOp>() : nullptr;
  if (!splat)
    return 1;
  data = Data::make(Computed{product.getLhs()}, data.view);
  return splat.getValue().convertToFloat();
}

const Scores &scoresByHistory(const Data &data) {
  const Scores *scores = data.as<Scores>();
  if (!scores || data.view.rank() < 2 || data.view.axes.back() != axisAlong(Along::History) ||
      !data.view.isPacked() || featuresOf(data.view.flat()) != llm::shapeOf(scores->value)[0])
    refuse("needs attention scores with their heads in order and the keys on the last axis");
  return *scores;
}

} // namespace

Shape shapeOfCache(const Input &cache, Probe probe) {
  Shape shape = cache.shape;
  if (shape.size() < 3 || llvm::count(llvm::drop_begin(shape), -1) != 1)
    refuse("asks for the shape of '{0}', of which the file fixes too little", cache.name);
  shape[0] = std::abs(shape[0]);
  *llvm::find(shape, -1) = probe.past;
  return shape;
}

Data joinCache(Step &step, size_t past, const Data &fresh, int64_t axis) {
  const Past *cache = step.find<Past>(past);
  axis = resolveAxis(axis, fresh.view.rank());
  if (!cache || !isPerToken(fresh) || fresh.view.axes[axis] != axisAlong(Along::Tokens))
    refuse("must join a cache to the new keys or values, along their tokens");
  Shape declared = cache->input->shape, found = fresh.view.shapeAt({});
  found[axis] = -1;
  if (!declared.empty() &&
      !llvm::all_of_zip(declared, found, [](int64_t a, int64_t b) { return a == -1 || a == b; }))
    refuse("joins a cache of {0} to {1}", spellShape(declared), spellShape(found));
  Data history = fresh;
  history.view.axes[axis] = axisAlong(step.state.prober.keysAlong());
  step.state.joins.push_back({cache->input, &step.node, history});
  return history;
}

Data scoreKeys(Translation &state, const Data &queries, const Data &keys) {
  Data rows = queries, columns = keys.seenAs(keys.view.swap(-1, -2));
  int64_t size = widthOf(rows);
  if (!isPerToken(rows) || rows.view.rank() < 2 || rows.view.along() != Along::Tokens ||
      rows.view.dynamicAxis() != static_cast<size_t>(rows.view.rank() - 2) ||
      widthOf(columns) != size)
    refuse("multiplies two activations, but not queries by keys");
  rows.view = rows.view.withRank(columns.view.rank());
  View readers = leadingAxes(rows.view, 1);
  float scale = takeScale(rows);
  scale *= takeScale(columns);
  columns = distinctHeads(state, columns, readers);
  Axis heads = staticPart(readers.flat());
  int64_t headCount = featuresOf(heads), kvHeadCount = countHeads(columns);
  if (size % 8 != 0 || size > widestHead)
    refuse("has heads of {0}, which must be a multiple of 8 and at most {1}", size, widestHead);
  if (headCount > mostHeads || state.layerCount == mostLayers)
    refuse("is beyond the limits of {0} heads and {1} layers", mostHeads, mostLayers);

  Emitter &emitter = state.emitter;
  Tensor q = emitter.tensor(rows.seenAs(
      {{{}, heads, axisAlong(Along::Tokens), rows.view.axes.back()}, rows.view.offset}));
  int64_t layer = state.layerCount++;
  Tensor k = appendHeads(emitter, columns, kvHeadCount, 2 * layer);
  Tensor dots =
      q.transpose({1, 0, 2}).matmul(k.transpose({1, 0, 2}).repeat(headCount / kvHeadCount));
  if (layer == 0)
    std::tie(state.headCount, state.headSize) = {headCount, size};
  readers.axes.push_back(axisAlong(Along::History));
  Scores scores{dots.value(), columns, dots.value().getDefiningOp(), layer};
  return emitter.scale(Data::make(scores, readers.packed()), scale);
}

Data applyMask(const Data &scores, Mask mask) {
  Scores masked = scoresByHistory(scores);
  if (masked.isSoftmax)
    refuse("changes attention after its softmax, which is not supported");
  if (!mask.hidesAnything())
    return scores;
  Mask &both = masked.mask;
  both.isCausal |= mask.isCausal;
  both.window =
      both.window && mask.window ? std::min(both.window, mask.window) : both.window + mask.window;
  both.fill = std::max(both.fill, mask.fill);
  return Data::make(masked, scores.view);
}

Data applyMask(Translation &state, const Data &scores, const Formula *formula, MaskKind kind,
               double fill) {
  scoresByHistory(scores);
  Mask mask = state.prober.classify(formula, kind, scores.view);
  mask.fill = std::max(mask.fill, fill);
  return applyMask(scores, mask);
}

static Tensor softmaxBesideSinks(Emitter &emitter, Tensor rows, const Data &sinks) {
  int64_t heads = rows.shape().front();
  const Stored *stored = sinks.as<Stored>();
  if (!stored || featuresOf(sinks.view.flat()) != heads)
    refuse("needs a stored sink for each of its {0} heads", heads);
  Tensor scores = emitter.weights.vector(*stored, sinks.view.offset, sinks.view.flat());
  return rows.softmax(&scores);
}

Data softmaxOfScores(Translation &state, const Data &data, const std::optional<Data> &sinks) {
  Scores scores = scoresByHistory(data);
  if (scores.isSoftmax || !scores.mask.isCausal)
    refuse("lets a position see later ones, but only causal attention can be compiled");
  if (!(scores.mask.fill <= hidingValue))
    refuse("has a mask that leaves hidden scores at {0}, where they still count", scores.mask.fill);
  Tensor dots = Tensor(state.emitter.builder, scores.value).mask(scores.mask.window);
  scores.value = (sinks ? softmaxBesideSinks(state.emitter, dots, *sinks) : dots.softmax()).value();
  scores.isSoftmax = true;
  return Data::make(scores, data.view);
}

Data mixValues(Translation &state, const Data &shares, const Data &values) {
  const Scores &scores = scoresByHistory(shares);
  View readers = leadingAxes(shares.view.withRank(values.view.rank()), 1);
  if (!scores.isSoftmax || values.view.rank() < 2 || isStatic(readers.axes.back()))
    refuse("must multiply the softmax of attention scores by the values");
  Data distinct = distinctHeads(state, values, readers);
  if (widthOf(distinct) != widthOf(scores.keys))
    refuse("has heads of {0} for its values and of {1} for its keys, which must be of one size",
           widthOf(distinct), widthOf(scores.keys));

  // The two caches have one shape, so heads stay shared only as far as both keys and values are.
  Emitter &emitter = state.emitter;
  Tensor softmax(emitter.builder, scores.value);
  int64_t kvHeadCount = std::lcm(countHeads(scores.keys), countHeads(distinct));
  int64_t groupSize = softmax.shape()[0] / kvHeadCount;
  if (kvHeadCount != countHeads(scores.keys)) {
    mlir::OpBuilder::InsertionGuard guard(emitter.builder);
    emitter.builder.setInsertionPoint(scores.product);
    Tensor k = appendHeads(emitter, scores.keys, kvHeadCount, 2 * scores.layer);
    scores.product->setOperand(1, k.transpose({1, 0, 2}).repeat(groupSize).value());
  }
  if (scores.layer == 0)
    state.kvHeadCount = kvHeadCount;
  Tensor v = appendHeads(emitter, distinct, kvHeadCount, 2 * scores.layer + 1);
  Tensor mixed = softmax.matmul(v.transpose({1, 2, 0}).repeat(groupSize));
  readers.axes.push_back({Run{v.lastSize(), 1}});
  return Emitter::wrap(mixed.transpose({1, 0, 2}), readers);
}

} // namespace diecast::onnx
