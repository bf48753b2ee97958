// Gated DeltaNet (arXiv 2412.06464), behind a causal convolution of each channel.
#include "compiler/import/DecoderBuilder.h"

#include <cmath>

namespace diecast {

/// log(1 + exp(x)), with no overflow.
static Tensor softplus(Tensor x) {
  Tensor small = (-x.apply<mlir::math::AbsFOp>()).apply<mlir::math::ExpOp>();
  return x.atLeast(0) + (small + 1).apply<mlir::math::LogOp>();
}

static void fillWithHeads(mlir::ImplicitLocOpBuilder &builder, mlir::Region &region, Tensor heads) {
  mlir::OpBuilder::InsertionGuard guard(builder);
  mlir::Block *block = builder.createBlock(&region);
  for (size_t axis = 0; axis < heads.shape().size(); ++axis)
    block->addArgument(builder.getI32Type(), builder.getLoc());
  mlir::Value element = builder.create<llm::ElementOp>(heads.value(), block->getArguments());
  builder.create<llm::YieldOp>(element);
}

/// Projects `x` to some of the channels, as heads, and gives their activated convolution.
Tensor DecoderBuilder::convolve(Tensor x, const std::string &name, RowSelection channels,
                                int64_t heads, int64_t cache) {
  int64_t taps = config.deltaNet.value().taps, size = channels.count / heads;
  Tensor projected = linear(x, name + ".in_proj_qkv", channels, /*hasBias=*/false);
  Tensor history = projected.reshape({Tensor::tokens, heads, size}).appendToCache(cache);
  auto term = [&](int64_t tap) {
    WeightView view{.source = name + ".conv1d.weight",
                    .shape = {channels.period, 1, taps},
                    .rows = channels,
                    .column = tap};
    Tensor factors = numbers(view, {channels.count}).reshape({heads, size});
    return history.delay(taps - 1 - tap) * factors;
  };
  Tensor sum = term(0);
  for (int64_t tap = 1; tap < taps; ++tap)
    sum = sum + term(tap);
  return activate(sum);
}

Tensor DecoderBuilder::deltaNet(Tensor x, const std::string &name, int64_t layer) {
  const DeltaNet &net = config.deltaNet.value();
  int64_t heads = net.valueHeadCount;
  int64_t keyWidth = net.keyHeadCount * net.keySize, valueWidth = heads * net.valueSize;
  int64_t channels = 2 * keyWidth + valueWidth, cache = 2 * config.layerCount + 3 * layer;
  Tensor queries = convolve(x, name, {1, channels, 0, keyWidth}, net.keyHeadCount, cache);
  Tensor keys = convolve(x, name, {1, channels, keyWidth, keyWidth}, net.keyHeadCount, cache + 1);
  Tensor values = convolve(x, name, {1, channels, 2 * keyWidth, valueWidth}, heads, cache + 2);
  Tensor gate = linear(x, name + ".in_proj_z", valueWidth);
  Tensor strengths = activations().at("sigmoid")(linear(x, name + ".in_proj_b", heads));
  Tensor steps = linear(x, name + ".in_proj_a", heads);
  steps = softplus(steps + weight(name + ".dt_bias", {heads}));
  Tensor decays = -steps * weight(name + ".A_log", {heads}).apply<mlir::math::ExpOp>();

  // A key has the length 1, and a query that over the root of its size.
  locate(name);
  float epsilon = 1e-6F / net.keySize;
  queries = normalize(queries, epsilon) / net.keySize;
  keys = normalize(keys, epsilon) / std::sqrt(net.keySize);
  auto rule =
      builder.create<llm::DeltaRuleOp>(values.value().getType(), decays.value(), strengths.value(),
                                       net.keyHeadCount, net.keySize, 2 * layer, net.isTiled);
  fillWithHeads(builder, rule.getQuery(), queries);
  fillWithHeads(builder, rule.getKey(), keys);
  fillWithHeads(builder, rule.getValue(), values);

  Tensor mixed = normalize(Tensor(builder, rule), config.normEpsilon);
  mixed = mixed * weight(name + ".norm.weight", {net.valueSize});
  mixed = mixed * gated(gate, gate).reshape(mixed.shape());
  return linear(mixed.reshape({Tensor::tokens, valueWidth}), name + ".out_proj", config.hiddenSize);
}

} // namespace diecast
