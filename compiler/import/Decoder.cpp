// The blocks that model families share. Each op's location is the name of the tensor or block that
// it belongs to, so that a diagnostic of any later pass speaks of the user's model.
#include "compiler/import/Decoder.h"

#include "compiler/import/Tensor.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

namespace diecast {
namespace {

struct Rotation {
  Tensor cosines;
  Tensor sines;
  /// What the dot products of turned heads are yet to be multiplied by.
  double scoreFactor;
};

class DecoderBuilder {
public:
  DecoderBuilder(mlir::ImplicitLocOpBuilder &builder, const DecoderConfig &config,
                 mlir::Type matrixType)
      : builder(builder), config(config), storage(config.storage), matrixType(matrixType) {}

  std::vector<WeightView> views;
  std::vector<mlir::Value> layerInputs;

  Tensor decoder(mlir::Value ids, const TableNames &tables) {
    Tensor::Shape tableShape = {config.vocabularySize, config.hiddenSize};
    bool isTied = tables.head == tables.embedding;
    Tensor embedding = weight(tables.embedding, tableShape,
                              isTied ? llm::WeightRole::Head : llm::WeightRole::Embedding);
    Tensor x = embedding.gather(ids);
    if (config.embeddingScale != 1)
      x = x * config.embeddingScale;
    if (config.learnedPositions != 0)
      x = x + embeddingsOfPositions();
    if (!config.rope.frequencies.empty())
      rotation = rotationOfPositions(config.rope);
    windowRotation = config.windowRope ? rotationOfPositions(*config.windowRope) : rotation;
    for (int64_t index = 0; index < config.layerCount; ++index) {
      layerInputs.push_back(x.value());
      x = layer(x, index);
    }
    x = norm(x, storage.finalNorm);
    locate(tables.head);
    x = x.matmul(isTied ? embedding : weight(tables.head, tableShape, llm::WeightRole::Head));
    return config.logitCap ? softCap(x, 1, *config.logitCap) : x;
  }

  Tensor features(const EagleConfig &head, llvm::ArrayRef<mlir::Value> hiddenStates) {
    std::optional<Tensor> all;
    for (auto [index, state] : llvm::enumerate(hiddenStates)) {
      Tensor x(builder, state);
      if (head.fcNorm)
        x = norm(x, "fc_norm." + std::to_string(index));
      all = all ? all->concat(x) : x;
    }
    return linear(head.normBeforeFc ? norm(*all, "input_norm") : *all, "fc", config.hiddenSize,
                  /*hasBias=*/false);
  }

  /// The first layer attends from the token and the features together, and adds to the features.
  llvm::SmallVector<mlir::Value> draft(const EagleConfig &head, mlir::ValueRange arguments,
                                       mlir::Operation *table) {
    Tensor embedding =
        table ? Tensor(builder, builder.clone(*table)->getResult(0))
              : weight("embed_tokens.weight", {config.vocabularySize, config.hiddenSize},
                       llm::WeightRole::Embedding);
    windowRotation = rotation = rotationOfPositions(config.rope);
    std::string name = head.firstLayer + ".";
    Tensor x(builder, arguments[1]);
    Tensor token = norm(embedding.gather(arguments[0]), name + storage.attentionNorm);
    Tensor normed = norm(x, name + "hidden_norm");
    Tensor attended = attention(token.concat(normed), name + storage.attention, 0);
    x = (head.normBeforeResidual ? normed : x) + attended;
    x = x + mlp(norm(x, name + storage.mlpNorm), name + "mlp");
    for (int64_t index = 1; index < config.layerCount; ++index)
      x = layer(x, index);
    normed = norm(x, "norm");
    Tensor logits = normed.matmul(weight(
        "lm_head.weight", {head.draftVocabularySize, config.hiddenSize}, llm::WeightRole::Head));
    return {logits.value(), (head.normOutput ? normed : x).value()};
  }

private:
  void locate(const std::string &name) {
    builder.setLoc(mlir::NameLoc::get(builder.getStringAttr(name)));
  }

  Tensor weight(const std::string &name, const Tensor::Shape &shape,
                std::optional<llm::WeightRole> role = std::nullopt) {
    locate(name);
    auto type =
        mlir::RankedTensorType::get(shape, shape.size() == 1 ? builder.getF32Type() : matrixType);
    auto op = builder.create<llm::WeightOp>(type, name);
    op.setRole(role);
    return {builder, op};
  }

  /// Rows of a stored matrix or, with no `depth`, of a vector. The name of a view says how it is
  /// made, as in "c_attn.weight.T[768:1536]".
  Tensor weightRows(const std::string &source, RowSelection rows, std::optional<int64_t> depth) {
    WeightView view{source, source, {rows.groups * rows.period}, depth && storage.transposed, rows};
    Tensor::Shape shape = {rows.groups * rows.count};
    if (depth) {
      view.shape.insert(view.transposed ? view.shape.begin() : view.shape.end(), *depth);
      shape.push_back(*depth);
    }
    if (view.transposed)
      view.name += ".T";
    if (rows.count != rows.period)
      view.name += llvm::formatv("[{0}:{1}{2}]", rows.first, rows.first + rows.count,
                                 rows.groups == 1 ? "" : "%" + std::to_string(rows.period));
    if (view.name != source)
      views.push_back(view);
    return weight(view.name, shape);
  }

  Tensor linear(Tensor x, const std::string &name, RowSelection rows, bool hasBias) {
    Tensor product = x.matmul(weightRows(name + ".weight", rows, x.lastSize()));
    return hasBias ? product + weightRows(name + ".bias", rows, std::nullopt) : product;
  }

  Tensor linear(Tensor x, const std::string &name, int64_t width, bool hasBias) {
    return linear(x, name, {.period = width, .count = width}, hasBias);
  }

  Tensor norm(Tensor x, const std::string &name) {
    auto mean = [](Tensor row) { return row.reduce(llm::ReduceKind::Sum) / row.lastSize(); };
    Tensor gain = weight(name + ".weight", {x.lastSize()});
    if (config.norm == NormKind::RMSFromOne)
      gain = gain + 1;
    if (config.norm == NormKind::Layer)
      x = x - mean(x);
    x = x * (mean(x * x) + config.normEpsilon).apply<mlir::math::RsqrtOp>() * gain;
    return config.norm == NormKind::Layer ? x + weight(name + ".bias", {x.lastSize()}) : x;
  }

  /// Of x * scale.
  static Tensor softCap(Tensor x, double scale, float cap) {
    return (x * (scale / cap)).apply<mlir::math::TanhOp>() * cap;
  }

  Tensor layer(Tensor x, int64_t index) {
    std::string name = storage.layers + "." + std::to_string(index) + ".";
    auto output = [&](Tensor added, const std::string &normName) {
      return config.outputNorms ? norm(added, name + normName) : added;
    };
    Tensor normed = norm(x, name + storage.attentionNorm);
    Tensor attended =
        x + output(attention(normed, name + storage.attention, index), storage.attentionOutputNorm);
    if (config.wiring != Wiring::ParallelSharedNorm)
      normed = norm(config.wiring == Wiring::Parallel ? x : attended, name + storage.mlpNorm);
    return attended + output(mlp(normed, name + "mlp"), storage.mlpOutputNorm);
  }

  Tensor mlp(Tensor x, const std::string &name) {
    int64_t width = config.intermediateSize;
    auto widen = [&](const std::string &own, int64_t half) {
      if (storage.fusedGateUp.empty())
        return linear(x, name + "." + own, width, config.mlpBias);
      return linear(x, name + "." + storage.fusedGateUp,
                    {.period = 2 * width, .first = half * width, .count = width}, config.mlpBias);
    };
    std::optional<Tensor> gate;
    if (config.gated)
      gate = widen("gate_proj", 0);
    Tensor up = widen(storage.up, 1);
    locate(name);
    Activation activate = activations().at(config.activation);
    return linear(gate ? activate(*gate) * up : activate(up), name + "." + storage.down,
                  config.hiddenSize, config.mlpBias);
  }

  Tensor positions() {
    auto type = mlir::RankedTensorType::get({Tensor::tokens}, builder.getF32Type());
    return {builder, builder.create<llm::PositionsOp>(type)};
  }

  Tensor embeddingsOfPositions() {
    Tensor table = weight(storage.positions + ".weight",
                          {config.learnedPositions, config.hiddenSize}, llm::WeightRole::Embedding);
    auto type = mlir::RankedTensorType::get({Tensor::tokens}, builder.getI32Type());
    return table.gather(builder.create<mlir::arith::FPToSIOp>(type, positions().value()));
  }

  Rotation rotationOfPositions(const Rope &rope) {
    locate("model.rotary_emb");
    std::vector<float> bothHalves = rope.frequencies;
    llvm::append_range(bothHalves, rope.frequencies);
    int64_t size = std::ssize(bothHalves);
    auto table = mlir::DenseElementsAttr::get(
        mlir::RankedTensorType::get({size}, builder.getF32Type()), llvm::ArrayRef(bothHalves));
    Tensor frequencies(builder, builder.create<mlir::arith::ConstantOp>(table));
    Tensor angles =
        positions().reshape({Tensor::tokens, 1, 1}).broadcast({Tensor::tokens, 1, size}) *
        frequencies;
    Tensor cosines = angles.apply<mlir::math::CosOp>();
    Tensor sines = angles.apply<mlir::math::SinOp>();
    // An amplitude that multiplies whole queries and whole keys joins the scale, squared.
    if (size == config.headSize)
      return {cosines, sines, rope.amplitude * rope.amplitude};
    return {cosines * rope.amplitude, sines * rope.amplitude, 1};
  }

  static Tensor rotate(Tensor heads, const Rotation &by) {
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

  static Tensor softmax(Tensor scores) {
    Tensor powers = (scores - scores.reduce(llm::ReduceKind::Max)).apply<mlir::math::ExpOp>();
    return powers / powers.reduce(llm::ReduceKind::Sum);
  }

  /// Takes `count` heads, which follow `earlier` ones where one tensor holds them all.
  Tensor project(Tensor x, const std::string &name, const char *own, int64_t earlier,
                 int64_t count) {
    auto inGroup = [&](int64_t heads) { return heads / storage.fusedGroups * config.headSize; };
    RowSelection rows{storage.fusedGroups, inGroup(config.headCount + 2 * config.kvHeadCount),
                      inGroup(earlier), inGroup(count)};
    Tensor heads = storage.fusedQKV.empty()
                       ? linear(x, name + "." + own, count * config.headSize, config.qkvBias)
                       : linear(x, name + "." + storage.fusedQKV, rows, config.qkvBias);
    return heads.reshape({Tensor::tokens, count, config.headSize});
  }

  Tensor score(Tensor products, double factor, int64_t layer) const {
    double scale = factor / std::sqrt(config.scoreVariance.value_or(config.headSize));
    if (config.scoresShrinkByLayer)
      scale /= layer + 1;
    return config.scoreCap ? softCap(products, scale, *config.scoreCap) : products * scale;
  }

  Tensor attention(Tensor x, const std::string &name, int64_t layer) {
    int64_t heads = config.headCount, kvHeads = config.kvHeadCount;
    Tensor queries = project(x, name, "q_proj", 0, heads);
    Tensor keys = project(x, name, "k_proj", heads, kvHeads);
    Tensor values = project(x, name, "v_proj", heads + kvHeads, kvHeads);
    if (config.headNorm) {
      queries = norm(queries, name + ".q_norm");
      keys = norm(keys, name + ".k_norm");
    }

    locate(name);
    int64_t window = config.windows.empty() ? 0 : config.windows[layer];
    const std::optional<Rotation> &turn = window != 0 ? windowRotation : rotation;
    if (turn) {
      queries = rotate(queries, *turn);
      keys = rotate(keys, *turn);
    }
    keys = keys.appendToCache(2 * layer).transpose({1, 0, 2}).repeat(heads / kvHeads);
    values = values.appendToCache(2 * layer + 1).transpose({1, 2, 0}).repeat(heads / kvHeads);
    Tensor products = queries.transpose({1, 0, 2}).matmul(keys);
    Tensor shares = softmax(score(products, turn ? turn->scoreFactor : 1, layer).mask(window));
    Tensor mixed = shares.matmul(values).transpose({1, 0, 2}).reshape(
        {Tensor::tokens, heads * config.headSize});
    return linear(mixed, name + "." + storage.output, config.hiddenSize, config.outputBias);
  }

  mlir::ImplicitLocOpBuilder &builder;
  const DecoderConfig &config;
  const Storage &storage;
  mlir::Type matrixType;
  std::optional<Rotation> rotation;
  std::optional<Rotation> windowRotation;
};

/// A module with one function of the ids, and of `features` if those have a width. `body` gives the
/// results.
mlir::OwningOpRef<mlir::ModuleOp>
buildModule(mlir::MLIRContext &context, mlir::Type matrixType, int64_t features,
            llvm::function_ref<llvm::SmallVector<mlir::Value>(mlir::ImplicitLocOpBuilder &,
                                                              mlir::ValueRange)>
                body) {
  mlir::ImplicitLocOpBuilder builder(mlir::NameLoc::get(mlir::StringAttr::get(&context, "model")),
                                     &context);
  mlir::OwningOpRef module = mlir::ModuleOp::create(builder.getLoc());
  builder.setInsertionPointToEnd(module->getBody());
  llvm::SmallVector<mlir::Type> inputs{
      mlir::RankedTensorType::get({Tensor::tokens}, builder.getI32Type())};
  if (features != 0)
    inputs.push_back(mlir::RankedTensorType::get({Tensor::tokens, features}, builder.getF32Type()));
  auto function =
      builder.create<mlir::func::FuncOp>(llm::modelName, builder.getFunctionType(inputs, {}));
  function->setAttr(llm::cacheTypeKey, mlir::TypeAttr::get(matrixType));
  builder.setInsertionPointToEnd(function.addEntryBlock());
  auto exit = builder.create<mlir::func::ReturnOp>(body(builder, function.getArguments()));
  function.setType(builder.getFunctionType(inputs, exit.getOperandTypes()));
  return module;
}

} // namespace

Decoder buildDecoder(mlir::MLIRContext &context, const DecoderConfig &config,
                     const TableNames &tables, mlir::Type matrixType) {
  Decoder built;
  built.module = buildModule(context, matrixType, 0, [&](auto &builder, mlir::ValueRange ids) {
    DecoderBuilder blocks(builder, config, matrixType);
    mlir::Value logits = blocks.decoder(ids.front(), tables).value();
    built.views = std::move(blocks.views);
    built.layerInputs = std::move(blocks.layerInputs);
    return llvm::SmallVector<mlir::Value>{logits};
  });
  return built;
}

mlir::Value buildFeatures(mlir::ImplicitLocOpBuilder &builder, const EagleConfig &config,
                          llvm::ArrayRef<mlir::Value> hiddenStates, mlir::Type matrixType) {
  return DecoderBuilder(builder, config.decoder, matrixType).features(config, hiddenStates).value();
}

mlir::OwningOpRef<mlir::ModuleOp> buildHead(mlir::MLIRContext &context, const EagleConfig &config,
                                            mlir::Operation *table, mlir::Type matrixType) {
  return buildModule(context, matrixType, config.decoder.hiddenSize,
                     [&](auto &builder, mlir::ValueRange arguments) {
                       DecoderBuilder blocks(builder, config.decoder, matrixType);
                       return blocks.draft(config, arguments, table);
                     });
}

} // namespace diecast
