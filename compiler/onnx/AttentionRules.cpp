// Translates the operators that are all of attention, or all of RoPE.
#include "compiler/onnx/Attention.h"

namespace diecast::onnx {
namespace {

/// [1, rows, heads * size] as [1, heads, rows, size]. What has four axes is so already.
Data splitHeads(const Step &step, const Data &data, int64_t heads) {
  if (data.view.rank() == 4 && data.view.axes[0].empty() && isStatic(data.view.axes[1]))
    return data;
  if (data.view.rank() != 3 || heads < 1 || widthOf(data) % heads != 0)
    refuse("cannot split an input into {0} heads", heads);
  Data split = step.emitter().reshape(data, step.state.prober.probes(), [&](Probe probe) {
    return Shape{1, data.view.shapeAt(probe)[1], heads, widthOf(data) / heads};
  });
  return split.seenAs(split.view.swap(1, 2));
}

/// Undoes `splitHeads` of `original`.
Data joinHeads(Data heads, const Data &original) {
  if (original.view.rank() == 3) {
    heads.view.axes[1].append(heads.view.axes[3]);
    heads.view.axes = {{}, heads.view.axes[2], merge(heads.view.axes[1])};
  }
  return heads;
}

void expectPositions(const Step &step, size_t input) {
  if (step.state.prober.positionOffset(step.formula(input)) != 0)
    refuse("has position ids that do not count the tokens from 0");
}

void refuseInputs(const Step &step, size_t first, size_t end, const char *what) {
  for (size_t index = first; index < std::min(end, step.inputs.size()); ++index)
    if (step.has(index))
      refuse("has {0} as its input {1}, which is not supported", what, index);
}

/// The inputs and outputs of attention, as [1, heads, rows, size].
class Heads {
public:
  Heads(Step &step, Data queries, Data keys, Data values)
      : queries(std::move(queries)), keys(std::move(keys)), values(std::move(values)), step(step) {}

  /// The caches are inputs `past` and `past + 1`, and outputs 1 and 2.
  void joinCaches(size_t past) {
    hasOwnCache = step.has(past);
    if (hasOwnCache) {
      keys = joinCache(step, past, keys, 2);
      values = joinCache(step, past + 1, values, 2);
    }
    step.give(keys, 1);
    step.give(values, 2);
  }

  Data score() {
    int64_t heads = featuresOf(queries.view.axes[1]), kvHeads = featuresOf(keys.view.axes[1]);
    if (kvHeads == 0 || heads % kvHeads != 0)
      refuse("has {0} query heads, which do not divide into {1} groups", heads, kvHeads);
    for (Data *shared : {&keys, &values}) {
      shared->view.axes[1].push_back({heads / kvHeads, 0});
      shared->view.axes[1] = merge(shared->view.axes[1]);
    }
    Data scores = scoreKeys(step.state, queries, keys.seenAs(keys.view.swap(2, 3)));
    double scale = step.node.number("scale", 0);
    bool isUsual = step.node.op == "Attention" ? !step.node.find("scale") : scale == 0;
    return step.emitter().scale(scores, isUsual ? 1 / std::sqrt(widthOf(queries)) : scale);
  }

  /// An operator's own mask counts positions from its own cache.
  Data maskCausally(const Data &scores, int64_t window = 0) const {
    if (!hasOwnCache && step.state.prober.keysAlong() == Along::History)
      refuse("is causal without being given the cache, and so masks the wrong positions");
    return applyMask(scores, {.isCausal = true, .window = window});
  }

  void finish(const Data &scores, const std::optional<Data> &sinks = {}) {
    Data mixed = mixValues(step.state, softmaxOfScores(step.state, scores, sinks), values);
    step.give(joinHeads(mixed, step.data(0)));
  }

  Data queries, keys, values;

private:
  Step &step;
  bool hasOwnCache = false;
};

Heads separateHeads(Step &step, int64_t heads, int64_t kvHeads) {
  return {step, splitHeads(step, step.data(0), heads), splitHeads(step, step.data(1), kvHeads),
          splitHeads(step, step.data(2), kvHeads)};
}

Heads packedHeads(Step &step, int64_t heads, int64_t kvHeads) {
  if (heads < 1 || kvHeads < 1 || step.data(0).view.rank() != 3)
    refuse("cannot split its input into queries, keys and values");
  Data all = splitHeads(step, step.data(0), heads + 2 * kvHeads);
  if (merge(all.view.axes[1]).size() != 1)
    all = step.emitter().pack(all);
  auto take = [&](int64_t first, int64_t count) {
    return Emitter::separate(all.seenAs(*all.view.cut(1, {first, count, 1})));
  };
  return {step, take(0, heads), take(heads, kvHeads), take(heads + kvHeads, kvHeads)};
}

void translateGroupQueryAttention(Step &step) {
  const Node &node = step.node;
  Prober &prober = step.state.prober;
  refuseInputs(step, 12, 14, "the scales of a quantized cache");
  refuseInputs(step, 16, SIZE_MAX, "something unknown");
  if (node.integer("smooth_softmax", 0) == 1 || node.integer("qk_output", 0) != 0)
    refuse("has smooth_softmax or qk_output, which are not supported");
  if (!prober.equals(step.formula(5), [](Probe probe) { return probe.total() - 1; }) ||
      !prober.equals(step.formula(6), [](Probe probe) { return probe.total(); }))
    refuse("is given lengths that are not those of the sequence");

  Heads heads = (step.has(1) ? separateHeads : packedHeads)(step, node.integer("num_heads", 0),
                                                            node.integer("kv_num_heads", 0));
  if (step.has(14) || step.has(15)) {
    double epsilon = node.number("qk_norm_epsilon", 1e-6);
    heads.queries = normalizeRows(step.emitter(), heads.queries, false, epsilon, step.data(14));
    heads.keys = normalizeRows(step.emitter(), heads.keys, false, epsilon, step.data(15));
  }
  if (node.integer("do_rotary", 0) == 1) {
    if (step.has(9))
      expectPositions(step, 9);
    RotaryTables tables{step.formula(7), step.formula(8), true,
                        node.integer("rotary_interleaved", 0) == 1};
    heads.queries = rotateHeads(step.state, heads.queries, tables);
    heads.keys = rotateHeads(step.state, heads.keys, tables);
  }
  heads.joinCaches(3);
  Data scores = heads.score();
  if (auto cap = static_cast<float>(node.number("softcap", 0)); cap > 0)
    scores = step.emitter().map(
        scores, [&](Operands x) { return (x[0] / cap).apply<mlir::math::TanhOp>() * cap; });
  if (step.has(10))
    scores = applyMask(step.state, scores, step.formula(10), MaskKind::Added);
  int64_t window = node.integer("local_window_size", -1);
  if (window == 0)
    refuse("has a local_window_size of 0, which leaves nothing to attend to");
  heads.finish(heads.maskCausally(scores, window < 0 || window >= prober.context() ? 0 : window),
               step.has(11) ? std::optional(step.data(11)) : std::nullopt);
}

void translateMultiHeadAttention(Step &step) {
  refuseInputs(step, 3, 4, "a bias");
  refuseInputs(step, 8, SIZE_MAX, "a shared buffer or beams");
  int64_t count = step.node.integer("num_heads", 0);
  Heads heads = separateHeads(step, count, count);
  heads.joinCaches(6);
  Data scores = heads.score();
  if (step.has(4)) {
    if (step.state.evaluator.evaluate(step.formula(4), {}).rank() < 2)
      refuse("has lengths as its key_padding_mask, which is not supported");
    scores = applyMask(step.state, scores, step.formula(4), MaskKind::ShowsIfTrue);
  }
  if (step.has(5))
    scores = applyMask(step.state, scores, step.formula(5), MaskKind::Added);
  heads.finish(step.node.integer("unidirectional", 0) == 1 ? heads.maskCausally(scores) : scores);
}

void translateAttention(Step &step) {
  refuseInputs(step, 6, SIZE_MAX, "lengths");
  if (step.node.number("softcap", 0) != 0)
    refuse("has a softcap, which is not supported");
  Heads heads = separateHeads(step, step.node.integer("q_num_heads", 0),
                              step.node.integer("kv_num_heads", 0));
  heads.joinCaches(4);
  Data scores = heads.score();
  if (step.has(3)) {
    bool isBoolean = step.state.evaluator.evaluate(step.formula(3), {}).type() == DataType::Bool;
    scores = applyMask(step.state, scores, step.formula(3),
                       isBoolean ? MaskKind::ShowsIfTrue : MaskKind::Added);
  }
  heads.finish(step.node.integer("is_causal", 0) != 0 ? heads.maskCausally(scores) : scores);
}

void translateRotaryEmbedding(Step &step) {
  const Node &node = step.node;
  bool isStandard = node.op == "RotaryEmbedding";
  size_t positions = isStandard ? 3 : 1, cosines = isStandard ? 1 : 2;
  if (node.integer("is_packed_batching", 0) != 0 || node.number("scale", 1) != 1)
    refuse("has is_packed_batching or a scale, which are not supported");
  if (step.has(positions) || !isStandard)
    expectPositions(step, positions);
  RotaryTables tables{step.formula(cosines), step.formula(cosines + 1), step.has(positions),
                      node.integer("interleaved", 0) == 1};

  const Shape &shape = step.state.evaluator.evaluate(tables.cosines, {}).shape();
  int64_t turned = shape.empty() ? 0 : 2 * shape.back();
  Data input = step.data(0);
  int64_t count = node.integer("num_heads", 0);
  Data heads = splitHeads(step, input, count != 0 || turned == 0 ? count : widthOf(input) / turned);
  int64_t stated = node.integer("rotary_embedding_dim", 0);
  if (turned != (stated != 0 ? stated : widthOf(heads)))
    refuse("has tables of cosines and sines that do not fit its heads");
  step.give(joinHeads(rotateHeads(step.state, heads, tables), input));
}

} // namespace

void addAttentionRules(DataRules &rules) {
  rules.insert({
      {"Attention", translateAttention},
      {"RotaryEmbedding", translateRotaryEmbedding},
      {"com.microsoft.GroupQueryAttention", translateGroupQueryAttention},
      {"com.microsoft.MultiHeadAttention", translateMultiHeadAttention},
      {"com.microsoft.RotaryEmbedding", translateRotaryEmbedding},
  });
}

} // namespace diecast::onnx
