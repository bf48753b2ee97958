// A decoder from its embeddings to its head, and the parts that all blocks use.
#include "compiler/import/DecoderBuilder.h"

#include <cmath>
#include <numbers>

namespace diecast {

Tensor DecoderBuilder::embeddingTable(const TableNames &tables) {
  return weight(tables.embedding, {config.vocabularySize, config.hiddenSize},
                tables.head == tables.embedding ? llm::WeightRole::Head
                                                : llm::WeightRole::Embedding);
}

llvm::SmallVector<mlir::Value> DecoderBuilder::decoder(mlir::Value ids, const TableNames &tables) {
  Tensor embedding = embeddingTable(tables);
  Tensor x = embedding.gather(ids);
  if (config.embeddingScale != 1)
    x = x * config.embeddingScale;
  if (config.learnedPositions != 0)
    x = x + embeddingsOfPositions();
  if (config.layerEmbeddingSize != 0)
    layerEmbeddings = embeddingsOfLayers(ids, x);
  prepareRotations();
  for (int64_t index = 0; index < config.layerCount; ++index) {
    layerInputs.push_back(x.value());
    x = layer(x, index);
  }
  x = norm(x, storage.finalNorm);
  return {logits(x, embedding, tables).value(), x.value()};
}

llvm::SmallVector<mlir::Value> DecoderBuilder::predictNext(mlir::ValueRange arguments,
                                                           const TableNames &tables) {
  std::string name = mtpPrefix.str();
  Tensor embedding = embeddingTable(tables);
  prepareRotations();
  Tensor token = norm(embedding.gather(arguments[0]), name + "pre_fc_norm_embedding");
  Tensor state = norm({builder, arguments[1]}, name + "pre_fc_norm_hidden");
  Tensor x =
      norm(layer(linear(token.concat(state), name + "fc", config.hiddenSize), 0), name + "norm");
  return {logits(x, embedding, tables).value(), x.value()};
}

Tensor DecoderBuilder::logits(Tensor normed, Tensor embedding, const TableNames &tables) {
  locate(tables.head);
  Tensor x = normed.matmul(tables.head == tables.embedding
                               ? embedding
                               : weight(tables.head, embedding.shape(), llm::WeightRole::Head));
  if (config.logitDivisor != 1)
    x = x / config.logitDivisor;
  return config.logitCap ? softCap(x, 1, *config.logitCap) : x;
}

Tensor DecoderBuilder::features(const EagleConfig &head, llvm::ArrayRef<mlir::Value> hiddenStates) {
  std::optional<Tensor> all;
  for (auto [index, state] : llvm::enumerate(hiddenStates)) {
    Tensor x(builder, state);
    if (head.fcNorm)
      x = norm(x, "fc_norm." + std::to_string(index));
    all = all ? all->concat(x) : x;
  }
  return linear(head.normBeforeFc ? norm(*all, "input_norm") : *all, "fc", config.hiddenSize);
}

/// The first layer attends from the token and the features together, and adds to the features.
llvm::SmallVector<mlir::Value>
DecoderBuilder::draft(const EagleConfig &head, mlir::ValueRange arguments, mlir::Operation *table) {
  Tensor embedding = table
                         ? Tensor(builder, builder.clone(*table)->getResult(0))
                         : weight("embed_tokens.weight", {config.vocabularySize, config.hiddenSize},
                                  llm::WeightRole::Embedding);
  prepareRotations();
  std::string name = head.firstLayer + ".";
  Tensor x(builder, arguments[1]);
  Tensor token = norm(embedding.gather(arguments[0]), name + storage.attentionNorm);
  Tensor normed = norm(x, name + "hidden_norm");
  Tensor attended = attention(token.concat(normed), name + storage.attention, 0);
  x = (head.normBeforeResidual ? normed : x) + attended;
  x = x + mlp(norm(x, name + storage.mlpNorm), name + "mlp", config.intermediateSize);
  for (int64_t index = 1; index < config.layerCount; ++index)
    x = layer(x, index);
  normed = norm(x, "norm");
  Tensor scores = normed.matmul(weight(
      "lm_head.weight", {head.draftVocabularySize, config.hiddenSize}, llm::WeightRole::Head));
  return {scores.value(), (head.normOutput ? normed : x).value()};
}

void DecoderBuilder::locate(const std::string &name) {
  builder.setLoc(mlir::NameLoc::get(builder.getStringAttr(name)));
}

Tensor DecoderBuilder::weight(const std::string &name, const Tensor::Shape &shape,
                              mlir::Type element) {
  locate(name);
  return {builder,
          builder.create<llm::WeightOp>(mlir::RankedTensorType::get(shape, element), name)};
}

Tensor DecoderBuilder::weight(const std::string &name, const Tensor::Shape &shape,
                              std::optional<llm::WeightRole> role) {
  Tensor made = weight(name, shape, shape.size() == 1 ? builder.getF32Type() : matrixType);
  made.value().getDefiningOp<llm::WeightOp>().setRole(role);
  return made;
}

Tensor DecoderBuilder::numbers(WeightView view, const Tensor::Shape &shape) {
  std::string name = view.name();
  views[name] = std::move(view);
  return weight(name, shape, builder.getF32Type());
}

/// Rows of a stored matrix or, with no `depth`, of a vector.
Tensor DecoderBuilder::weightRows(const std::string &source, RowSelection rows,
                                  std::optional<int64_t> depth) {
  WeightView view{source, {rows.groups * rows.period}, depth && storage.transposed, rows};
  Tensor::Shape shape = {rows.selected()};
  if (depth) {
    view.shape.insert(view.transposed ? view.shape.begin() : view.shape.end(), *depth);
    shape.push_back(*depth);
  }
  if (view.name() != source)
    views[view.name()] = view;
  return weight(view.name(), shape);
}

Tensor DecoderBuilder::linear(Tensor x, const std::string &name, RowSelection rows, bool hasBias) {
  Tensor product = x.matmul(weightRows(name + ".weight", rows, x.lastSize()));
  return hasBias ? product + weightRows(name + ".bias", rows, std::nullopt) : product;
}

Tensor DecoderBuilder::linear(Tensor x, const std::string &name, int64_t width, bool hasBias) {
  return linear(x, name, RowSelection::all(width), hasBias);
}

static Tensor mean(Tensor row) { return row.reduce(llm::ReduceKind::Sum) / row.lastSize(); }

Tensor DecoderBuilder::normalize(Tensor x, float epsilon) {
  return x * (mean(x * x) + epsilon).apply<mlir::math::RsqrtOp>();
}

Tensor DecoderBuilder::norm(Tensor x, const std::string &name) {
  Tensor gain = weight(name + ".weight", {x.lastSize()});
  if (config.norm == NormKind::RMSFromOne)
    gain = gain + 1;
  if (config.norm == NormKind::Layer)
    x = x - mean(x);
  x = normalize(x, config.normEpsilon) * gain;
  return config.norm == NormKind::Layer ? x + weight(name + ".bias", {x.lastSize()}) : x;
}

Tensor DecoderBuilder::softCap(Tensor x, double scale, float cap) {
  return (x * (scale / cap)).apply<mlir::math::TanhOp>() * cap;
}

Tensor DecoderBuilder::activate(Tensor x) const { return activations().at(config.activation)(x); }

Tensor DecoderBuilder::layer(Tensor x, int64_t index) {
  std::string name = storage.layers + "." + std::to_string(index) + ".";
  auto input = [&](Tensor stream, const std::string &normName) {
    return config.inputNorms ? norm(stream, name + normName) : stream;
  };
  auto output = [&](Tensor added, const std::string &normName) {
    if (config.outputNorms)
      added = norm(added, name + normName);
    return config.residualScale == 1 ? added : added * config.residualScale;
  };
  Tensor normed = input(x, storage.attentionNorm);
  Tensor mixed = config.isRecurrent(index) ? deltaNet(normed, name + "linear_attn", index)
                                           : attention(normed, name + storage.attention, index);
  Tensor attended = x + output(mixed, storage.attentionOutputNorm);
  if (config.wiring != Wiring::ParallelSharedNorm)
    normed = input(config.wiring == Wiring::Parallel ? x : attended, storage.mlpNorm);
  x = attended + output(feedForward(attended, normed, name, index), storage.mlpOutputNorm);
  if (layerEmbeddings)
    x = x + layerEmbedding(x, *layerEmbeddings, name, index);
  return config.layerScales ? x * weight(name + "layer_scalar", {1}) : x;
}

Tensor DecoderBuilder::feedForward(Tensor x, Tensor normed, const std::string &layer,
                                   int64_t index) {
  bool hasExperts = config.experts && !config.experts->denseLayers.contains(index);
  if (hasExperts && !config.experts->besideMlp)
    return mixture(normed, layer);
  bool isWide = config.sharingLayersAreWide && config.sharesCache(index);
  Tensor dense = mlp(normed, layer + "mlp", config.intermediateSize * (isWide ? 2 : 1));
  return hasExperts ? mixtureBesideMlp(x, dense, layer) : dense;
}

Tensor DecoderBuilder::mlp(Tensor x, const std::string &name, int64_t width) {
  auto widen = [&](const std::string &own, int64_t half) {
    if (storage.fusedGateUp.empty())
      return linear(x, name + "." + own, width, config.mlpBias);
    return linear(x, name + "." + storage.fusedGateUp,
                  {.period = 2 * width, .first = half * width, .count = width}, config.mlpBias);
  };
  std::optional<Tensor> gate;
  if (config.gated)
    gate = widen(storage.gate, 0);
  Tensor up = widen(storage.up, 1);
  locate(name);
  return linear(gate ? activate(*gate) * up : activate(up), name + "." + storage.down,
                config.hiddenSize, config.mlpBias);
}

Tensor DecoderBuilder::positions() {
  auto type = mlir::RankedTensorType::get({Tensor::tokens}, builder.getF32Type());
  return {builder, builder.create<llm::PositionsOp>(type)};
}

Tensor DecoderBuilder::embeddingsOfPositions() {
  Tensor table = weight(storage.positions + ".weight", {config.learnedPositions, config.hiddenSize},
                        llm::WeightRole::Embedding);
  auto type = mlir::RankedTensorType::get({Tensor::tokens}, builder.getI32Type());
  return table.gather(builder.create<mlir::arith::FPToSIOp>(type, positions().value()));
}

/// Each token's embeddings for all layers, side by side: a lookup, and a projection of `embedded`.
Tensor DecoderBuilder::embeddingsOfLayers(mlir::Value ids, Tensor embedded) {
  int64_t size = config.layerEmbeddingSize, width = config.layerCount * size;
  Tensor projected =
      linear(embedded, "model.per_layer_model_projection", width) / std::sqrt(config.hiddenSize);
  projected = norm(projected.reshape({Tensor::tokens, config.layerCount, size}),
                   "model.per_layer_projection_norm")
                  .reshape({Tensor::tokens, width});
  Tensor table = weight("model.embed_tokens_per_layer.weight", {config.layerEmbeddingRows, width},
                        llm::WeightRole::Embedding);
  return (projected + table.gather(ids) * std::sqrt(size)) / std::numbers::sqrt2;
}

Tensor DecoderBuilder::layerEmbedding(Tensor x, Tensor embeddings, const std::string &layer,
                                      int64_t index) {
  int64_t size = config.layerEmbeddingSize;
  Tensor gate = activate(linear(x, layer + "per_layer_input_gate", size));
  Tensor added = linear(gate * embeddings.slice(index * size, size), layer + "per_layer_projection",
                        config.hiddenSize);
  return norm(added, layer + "post_per_layer_input_norm");
}

} // namespace diecast
