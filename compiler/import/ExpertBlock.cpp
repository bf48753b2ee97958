// Mixtures of experts: a router, and a gated MLP on each route.
#include "compiler/import/DecoderBuilder.h"

#include <cmath>

namespace diecast {

Tensor DecoderBuilder::routerScores(Tensor x, const std::string &name, int64_t count,
                                    bool hasBias) {
  Tensor scores =
      x.matmul(weight(name + ".weight", {count, x.lastSize()}, llm::WeightRole::Router));
  return hasBias ? scores + weight(name + ".bias", {count}) : scores;
}

llm::RouteOp DecoderBuilder::route(Tensor x, const std::string &layer) {
  const Experts &experts = config.experts.value();
  Tensor scores = routerScores(x, layer + storage.router, experts.count, experts.hasBias);
  return builder.create<llm::RouteOp>(scores.value(), experts.choices, experts.renormalized);
}

/// An expert calls the matrix `own`. In the `stacked` tensor, it is the rows `outputs`.
Tensor DecoderBuilder::expertLinear(Tensor rows, llm::RouteOp route, const std::string &layer,
                                    const std::string &own, const std::string &stacked,
                                    RowSelection outputs) {
  const Experts &experts = config.experts.value();
  int64_t depth = rows.lastSize(), all = outputs.groups * outputs.period;
  WeightView view{layer + stacked, {all, depth}, storage.interleavedExperts, outputs};
  if (view.transposed)
    view.shape = {depth, all};
  const ExpertStack &stack = stacks.emplace_back(layer + storage.experts, own, experts.count, view);
  Tensor product =
      rows.groupedMatmul(weight(stack.name(), {experts.count, outputs.selected(), depth}), route);
  if (!experts.hasBias)
    return product;
  outputs.groups *= experts.count;
  Tensor biases = numbers({layer + stacked + "_bias", {experts.count, all}, false, outputs},
                          {experts.count, product.lastSize()});
  return product + biases.gather(route.getExperts());
}

/// Gives a row for each route.
Tensor DecoderBuilder::runExperts(Tensor x, llm::RouteOp route, const std::string &layer) {
  const Experts &experts = config.experts.value();
  locate(layer + storage.experts);
  Tensor rows = x.gather(route.getTokens());
  auto widen = [&](const std::string &own, int64_t half) {
    RowSelection outputs =
        storage.interleavedExperts
            ? RowSelection{experts.width, 2, half, 1}
            : RowSelection{1, 2 * experts.width, half * experts.width, experts.width};
    return expertLinear(rows, route, layer, own, storage.stackedGateUp, outputs);
  };
  Tensor gate = widen(storage.gate, 0);
  Tensor up = widen(storage.up, 1);
  locate(layer + storage.experts);
  if (std::optional<float> limit = experts.limit) {
    gate = gate.atMost(*limit);
    up = up.atMost(*limit).atLeast(-*limit) + 1;
  }
  return expertLinear(activate(gate) * up, route, layer, storage.down, storage.stackedDown,
                      RowSelection::all(config.hiddenSize));
}

Tensor DecoderBuilder::mixture(Tensor x, const std::string &layer) {
  int64_t sharedWidth = config.experts.value().sharedWidth;
  llm::RouteOp routes = route(x, layer);
  if (sharedWidth == 0)
    return runExperts(x, routes, layer).combine(routes);
  Tensor gate = routerScores(x, layer + "mlp.shared_expert_gate", 1, /*hasBias=*/false);
  Tensor routed = runExperts(x, routes, layer).combine(routes);
  return routed + gated(mlp(x, layer + "mlp.shared_expert", sharedWidth), gate);
}

/// `x` is the residual stream, which the router and the experts each normalise.
Tensor DecoderBuilder::mixtureBesideMlp(Tensor x, Tensor ofMlp, const std::string &layer) {
  int64_t count = config.experts.value().count;
  Tensor gain = weight(layer + "router.scale", {config.hiddenSize}) / std::sqrt(config.hiddenSize);
  llm::RouteOp routes = route(normalize(x, config.normEpsilon) * gain, layer);
  Tensor rows = runExperts(norm(x, layer + "pre_feedforward_layernorm_2"), routes, layer);
  Tensor scales = numbers(
      {layer + "router.per_expert_scale", {count}, false, RowSelection::all(count)}, {count, 1});
  Tensor ofExperts = (rows * scales.gather(routes.getExperts())).combine(routes);
  ofMlp = norm(ofMlp, layer + "post_feedforward_layernorm_1");
  return ofMlp + norm(ofExperts, layer + "post_feedforward_layernorm_2");
}

} // namespace diecast
