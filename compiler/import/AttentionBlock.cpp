// Attention over a KV cache, with RoPE.
#include "compiler/import/DecoderBuilder.h"

#include <cmath>

namespace diecast {

void DecoderBuilder::prepareRotations() {
  int64_t globalSize = config.globalHeads ? config.globalHeads->headSize : config.headSize;
  if (!config.rope.frequencies.empty())
    rotation = rotationOfPositions(config.rope, globalSize);
  windowRotation =
      config.windowRope ? rotationOfPositions(*config.windowRope, config.headSize) : rotation;
}

DecoderBuilder::Rotation DecoderBuilder::rotationOfPositions(const Rope &rope, int64_t headSize) {
  locate("model.rotary_emb");
  std::vector<float> bothHalves = rope.frequencies;
  llvm::append_range(bothHalves, rope.frequencies);
  int64_t size = std::ssize(bothHalves);
  auto table = mlir::DenseElementsAttr::get(
      mlir::RankedTensorType::get({size}, builder.getF32Type()), llvm::ArrayRef(bothHalves));
  Tensor frequencies(builder, builder.create<mlir::arith::ConstantOp>(table));
  Tensor angles = positions().reshape({Tensor::tokens, 1, 1}).broadcast({Tensor::tokens, 1, size}) *
                  frequencies;
  Tensor cosines = angles.apply<mlir::math::CosOp>();
  Tensor sines = angles.apply<mlir::math::SinOp>();
  // An amplitude that multiplies whole queries and whole keys joins the scale, squared.
  if (size == headSize)
    return {cosines, sines, rope.amplitude * rope.amplitude};
  return {cosines * rope.amplitude, sines * rope.amplitude, 1};
}

Tensor DecoderBuilder::rotate(Tensor heads, const Rotation &by) {
  int64_t size = by.cosines.lastSize();
  if (size < heads.lastSize()) {
    Tensor front = rotate(heads.slice(0, size), by);
    return front.concat(heads.slice(size, heads.lastSize() - size));
  }
  Tensor low = heads.slice(0, size / 2);
  Tensor turned = (-heads.slice(size / 2, size / 2)).concat(low);
  Tensor kept = heads * by.cosines;
  return kept + turned * by.sines;
}

Tensor DecoderBuilder::softmax(Tensor scores, const std::string &name) {
  if (!config.sinks)
    return scores.softmax();
  Tensor sinks = weight(name + ".sinks", {config.headCount});
  locate(name);
  return scores.softmax(&sinks);
}

/// Takes `count` heads, which follow `earlier` ones where one tensor holds them all.
Tensor DecoderBuilder::project(Tensor x, const std::string &name, const char *own, int64_t earlier,
                               int64_t count, int64_t size) {
  auto inGroup = [&](int64_t heads) { return heads / storage.fusedGroups * size; };
  RowSelection rows{storage.fusedGroups, inGroup(config.headCount + 2 * config.kvHeadCount),
                    inGroup(earlier), inGroup(count)};
  Tensor heads = storage.fusedQKV.empty()
                     ? linear(x, name + "." + own, count * size, config.qkvBias)
                     : linear(x, name + "." + storage.fusedQKV, rows, config.qkvBias);
  return heads.reshape({Tensor::tokens, count, size});
}

Tensor DecoderBuilder::score(Tensor products, double factor, int64_t layer) const {
  double scale = factor / std::sqrt(config.scoreVariance.value_or(config.headsOf(layer).headSize));
  if (config.scoresShrinkByLayer)
    scale /= layer + 1;
  return config.scoreCap ? softCap(products, scale, *config.scoreCap) : products * scale;
}

/// Each head's queries, or with `half` 1 the gate that follows them in their projection.
Tensor DecoderBuilder::projectBesideGate(Tensor x, const std::string &name, int64_t half,
                                         int64_t size) {
  RowSelection rows{config.headCount, 2 * size, half * size, size};
  return linear(x, name + ".q_proj", rows, config.qkvBias)
      .reshape({Tensor::tokens, config.headCount, size});
}

Tensor DecoderBuilder::normOfHeads(Tensor heads, const std::string &name) {
  if (!config.headsShareNorm)
    return config.headNorm ? norm(heads, name) : heads;
  Tensor::Shape shape = heads.shape();
  return norm(heads.reshape({Tensor::tokens, shape[1] * shape[2]}), name).reshape(shape);
}

Tensor DecoderBuilder::growth(QueryGrowth by) {
  // Half a position keeps the quotient away from whole numbers, however it is rounded.
  Tensor periods = ((positions() + 0.5) / by.period).apply<mlir::math::FloorOp>();
  return ((periods + 1).apply<mlir::math::LogOp>() * by.gain + 1).reshape({Tensor::tokens, 1, 1});
}

Tensor DecoderBuilder::attention(Tensor x, const std::string &name, int64_t layer) {
  int64_t heads = config.headCount, window = config.windowOf(layer);
  auto [kvHeads, size, projectsOnce] = config.headsOf(layer);
  std::optional<Rotation> turn = window != 0 ? windowRotation : rotation;
  if (config.layersWithoutRope.contains(layer))
    turn.reset();

  Tensor queries = config.outputGate ? projectBesideGate(x, name, 0, size)
                                     : project(x, name, "q_proj", 0, heads, size);
  std::optional<Tensor> keys, values, gate;
  if (!config.sharesCache(layer)) {
    keys = project(x, name, "k_proj", heads, kvHeads, size);
    values = projectsOnce ? keys : project(x, name, "v_proj", heads + kvHeads, kvHeads, size);
  }
  if (config.outputGate)
    gate = projectBesideGate(x, name, 1, size);
  queries = normOfHeads(queries, name + ".q_norm");
  if (keys)
    keys = normOfHeads(*keys, name + ".k_norm");

  locate(name);
  if (config.queryGrowth)
    queries = queries * growth(*config.queryGrowth);
  if (turn)
    queries = rotate(queries, *turn);
  if (keys && values) {
    if (turn)
      keys = rotate(*keys, *turn);
    if (config.valueNorm)
      values = normalize(*values, config.normEpsilon);
    keys = keys->appendToCache(2 * layer).transpose({1, 0, 2}).repeat(heads / kvHeads);
    values = values->appendToCache(2 * layer + 1).transpose({1, 2, 0}).repeat(heads / kvHeads);
    lastCaches.insert_or_assign(window, std::pair(*keys, *values));
  }

  auto [allKeys, allValues] = lastCaches.at(window);
  Tensor products = queries.transpose({1, 0, 2}).matmul(allKeys);
  Tensor shares = softmax(score(products, turn ? turn->scoreFactor : 1, layer).mask(window), name);
  Tensor mixed = shares.matmul(allValues).transpose({1, 0, 2});
  if (gate)
    mixed = gated(mixed, *gate);
  return linear(mixed.reshape({Tensor::tokens, heads * size}), name + "." + storage.output,
                config.hiddenSize, config.outputBias);
}

} // namespace diecast
