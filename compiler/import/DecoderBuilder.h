// The blocks that model families share. Each op's location is the name of the tensor or block that
// it belongs to, so that a diagnostic of any later pass speaks of the user's model.
#pragma once

#include "compiler/import/Decoder.h"
#include "compiler/import/Tensor.h"

namespace diecast {

/// Layer n has the caches 2n and 2n + 1. Those of the convolutions follow the last layer's.
class DecoderBuilder {
public:
  DecoderBuilder(mlir::ImplicitLocOpBuilder &builder, const DecoderConfig &config,
                 mlir::Type matrixType)
      : builder(builder), config(config), storage(config.storage), matrixType(matrixType) {}

  WeightViews views;
  std::vector<ExpertStack> stacks;
  std::vector<mlir::Value> layerInputs;

  // These two give the logits, and the hidden state that the head has made them from.
  llvm::SmallVector<mlir::Value> decoder(mlir::Value ids, const TableNames &tables);
  /// Multi-token prediction, from the ids of the next tokens and such a state.
  llvm::SmallVector<mlir::Value> predictNext(mlir::ValueRange arguments, const TableNames &tables);

  Tensor features(const EagleConfig &head, llvm::ArrayRef<mlir::Value> hiddenStates);
  llvm::SmallVector<mlir::Value> draft(const EagleConfig &head, mlir::ValueRange arguments,
                                       mlir::Operation *table);

private:
  struct Rotation {
    Tensor cosines;
    Tensor sines;
    /// What the dot products of turned heads are yet to be multiplied by.
    double scoreFactor;
  };

  // DecoderBuilder.cpp. The name of a layer ends in a dot.
  void locate(const std::string &name);
  Tensor embeddingTable(const TableNames &tables);
  Tensor logits(Tensor normed, Tensor embedding, const TableNames &tables);
  Tensor weight(const std::string &name, const Tensor::Shape &shape,
                std::optional<llm::WeightRole> role = std::nullopt);
  Tensor weight(const std::string &name, const Tensor::Shape &shape, mlir::Type element);
  /// Of f32, whatever its shape.
  Tensor numbers(WeightView view, const Tensor::Shape &shape);
  Tensor weightRows(const std::string &source, RowSelection rows, std::optional<int64_t> depth);
  Tensor linear(Tensor x, const std::string &name, RowSelection rows, bool hasBias);
  Tensor linear(Tensor x, const std::string &name, int64_t width, bool hasBias = false);
  /// RMSNorm with no gain.
  static Tensor normalize(Tensor x, float epsilon);
  Tensor norm(Tensor x, const std::string &name);
  /// Of x * scale.
  static Tensor softCap(Tensor x, double scale, float cap);
  Tensor activate(Tensor x) const;
  Tensor positions();
  Tensor embeddingsOfPositions();
  Tensor embeddingsOfLayers(mlir::Value ids, Tensor embedded);
  Tensor layerEmbedding(Tensor x, Tensor embeddings, const std::string &layer, int64_t index);
  Tensor layer(Tensor x, int64_t index);
  Tensor feedForward(Tensor x, Tensor normed, const std::string &layer, int64_t index);
  Tensor mlp(Tensor x, const std::string &name, int64_t width);

  // AttentionBlock.cpp
  void prepareRotations();
  Rotation rotationOfPositions(const Rope &rope, int64_t headSize);
  static Tensor rotate(Tensor heads, const Rotation &by);
  Tensor project(Tensor x, const std::string &name, const char *own, int64_t earlier, int64_t count,
                 int64_t size);
  Tensor projectBesideGate(Tensor x, const std::string &name, int64_t half, int64_t size);
  Tensor normOfHeads(Tensor heads, const std::string &name);
  Tensor growth(QueryGrowth by);
  Tensor score(Tensor products, double factor, int64_t layer) const;
  Tensor softmax(Tensor scores, const std::string &name);
  Tensor attention(Tensor x, const std::string &name, int64_t layer);

  // DeltaNetBlock.cpp
  Tensor convolve(Tensor x, const std::string &name, RowSelection channels, int64_t heads,
                  int64_t cache);
  Tensor deltaNet(Tensor x, const std::string &name, int64_t layer);

  // ExpertBlock.cpp
  Tensor routerScores(Tensor x, const std::string &name, int64_t count, bool hasBias);
  Tensor expertLinear(Tensor rows, llm::RouteOp route, const std::string &layer,
                      const std::string &own, const std::string &stacked, RowSelection outputs);
  Tensor runExperts(Tensor x, llm::RouteOp route, const std::string &layer);
  llm::RouteOp route(Tensor x, const std::string &layer);
  Tensor mixture(Tensor x, const std::string &layer);
  Tensor mixtureBesideMlp(Tensor x, Tensor ofMlp, const std::string &layer);

  mlir::ImplicitLocOpBuilder &builder;
  const DecoderConfig &config;
  const Storage &storage;
  mlir::Type matrixType;
  std::optional<Rotation> rotation;
  std::optional<Rotation> windowRotation;
  std::optional<Tensor> layerEmbeddings;
  /// By window, the cached keys and values of the last layer that has its own.
  std::map<int64_t, std::pair<Tensor, Tensor>> lastCaches;
};

} // namespace diecast
