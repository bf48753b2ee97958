// The blocks that model families share. Each op's location is the name of the tensor or block that
// it belongs to, so that a diagnostic of any later pass speaks of the user's model.
#include "compiler/import/Decoder.h"

#include "compiler/import/Tensor.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <cmath>

namespace diecast {
namespace {

struct Rotation {
  Tensor cosines;
  Tensor sines;
};

class DecoderBuilder {
public:
  DecoderBuilder(mlir::ImplicitLocOpBuilder &builder, const DecoderConfig &config,
                 mlir::Type matrixType)
      : builder(builder), config(config), matrixType(matrixType) {}

  Tensor decoder(mlir::Value ids, const TableNames &tables) {
    Tensor::Shape tableShape = {config.vocabularySize, config.hiddenSize};
    Tensor embedding = weight(tables.embedding, tableShape);
    Tensor x = embedding.gather(ids);
    Rotation rotation = rotationOfPositions();
    for (int64_t layer = 0; layer < config.layerCount; ++layer) {
      std::string name = "model.layers." + std::to_string(layer);
      x = x + attention(norm(x, name + ".input_layernorm"), name + ".self_attn", layer, rotation);
      x = x + mlp(norm(x, name + ".post_attention_layernorm"), name + ".mlp");
    }
    x = norm(x, "model.norm");
    locate(tables.head);
    return x.matmul(tables.head == tables.embedding ? embedding : weight(tables.head, tableShape));
  }

private:
  void locate(const std::string &name) {
    builder.setLoc(mlir::NameLoc::get(builder.getStringAttr(name)));
  }

  Tensor weight(const std::string &name, const Tensor::Shape &shape) {
    locate(name);
    auto type =
        mlir::RankedTensorType::get(shape, shape.size() == 1 ? builder.getF32Type() : matrixType);
    return {builder, builder.create<llm::WeightOp>(type, name)};
  }

  Tensor linear(Tensor x, const std::string &name, int64_t width, bool hasBias) {
    Tensor product = x.matmul(weight(name + ".weight", {width, x.lastSize()}));
    return hasBias ? product + weight(name + ".bias", {width}) : product;
  }

  Tensor norm(Tensor x, const std::string &name) {
    Tensor gain = weight(name + ".weight", {x.lastSize()});
    Tensor meanSquare = (x * x).reduce(llm::ReduceKind::Sum) / x.lastSize();
    return x * (meanSquare + config.normEpsilon).apply<mlir::math::RsqrtOp>() * gain;
  }

  Tensor mlp(Tensor x, const std::string &name) {
    Tensor gate = linear(x, name + ".gate_proj", config.intermediateSize, config.mlpBias);
    Tensor up = linear(x, name + ".up_proj", config.intermediateSize, config.mlpBias);
    locate(name);
    Tensor gatedUp = activations().at(config.activation)(gate) * up;
    return linear(gatedUp, name + ".down_proj", config.hiddenSize, config.mlpBias);
  }

  Rotation rotationOfPositions() {
    locate("model.rotary_emb");
    std::vector<float> bothHalves = config.rope.frequencies;
    llvm::append_range(bothHalves, config.rope.frequencies);
    auto table = mlir::DenseElementsAttr::get(
        mlir::RankedTensorType::get({config.headSize}, builder.getF32Type()),
        llvm::ArrayRef(bothHalves));
    Tensor frequencies(builder, builder.create<mlir::arith::ConstantOp>(table));
    Tensor positions(builder, builder.create<llm::PositionsOp>(mlir::RankedTensorType::get(
                                  {Tensor::tokens}, builder.getF32Type())));
    Tensor angles =
        positions.reshape({Tensor::tokens, 1, 1}).broadcast({Tensor::tokens, 1, config.headSize}) *
        frequencies;
    return {angles.apply<mlir::math::CosOp>(), angles.apply<mlir::math::SinOp>()};
  }

  static Tensor rotate(Tensor heads, const Rotation &rotation) {
    int64_t half = heads.lastSize() / 2;
    Tensor low = heads.slice(0, half);
    Tensor turned = (-heads.slice(half, half)).concat(low);
    Tensor kept = heads * rotation.cosines;
    return kept + turned * rotation.sines;
  }

  static Tensor softmax(Tensor scores) {
    Tensor powers = (scores - scores.reduce(llm::ReduceKind::Max)).apply<mlir::math::ExpOp>();
    return powers / powers.reduce(llm::ReduceKind::Sum);
  }

  Tensor attention(Tensor x, const std::string &name, int64_t layer, const Rotation &rotation) {
    auto project = [&](const char *part, int64_t headCount) {
      return linear(x, name + part, headCount * config.headSize, config.attentionBias)
          .reshape({Tensor::tokens, headCount, config.headSize});
    };
    Tensor queries = project(".q_proj", config.headCount);
    Tensor keys = project(".k_proj", config.kvHeadCount);
    Tensor values = project(".v_proj", config.kvHeadCount);
    if (config.headNorm) {
      queries = norm(queries, name + ".q_norm");
      keys = norm(keys, name + ".k_norm");
    }

    locate(name);
    int64_t group = config.headCount / config.kvHeadCount;
    queries = rotate(queries, rotation).transpose({1, 0, 2});
    keys = rotate(keys, rotation).appendToCache(2 * layer).transpose({1, 0, 2}).repeat(group);
    values = values.appendToCache(2 * layer + 1).transpose({1, 2, 0}).repeat(group);
    // RoPE's amplitude multiplies whole queries and whole keys, so it joins the scale, squared.
    float scale = config.rope.amplitude * config.rope.amplitude / std::sqrt(config.headSize);
    Tensor shares = softmax((queries.matmul(keys) * scale).apply<llm::MaskOp>());
    Tensor mixed = shares.matmul(values).transpose({1, 0, 2}).reshape(
        {Tensor::tokens, config.headCount * config.headSize});
    return linear(mixed, name + ".o_proj", config.hiddenSize, config.attentionBias);
  }

  mlir::ImplicitLocOpBuilder &builder;
  const DecoderConfig &config;
  mlir::Type matrixType;
};

} // namespace

mlir::OwningOpRef<mlir::ModuleOp> buildDecoder(mlir::MLIRContext &context,
                                               const DecoderConfig &config,
                                               const TableNames &tables, mlir::Type matrixType) {
  mlir::ImplicitLocOpBuilder builder(mlir::NameLoc::get(mlir::StringAttr::get(&context, "model")),
                                     &context);
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(builder.getLoc());
  builder.setInsertionPointToEnd(module->getBody());
  mlir::Type ids = mlir::RankedTensorType::get({Tensor::tokens}, builder.getI32Type());
  mlir::Type logits =
      mlir::RankedTensorType::get({Tensor::tokens, config.vocabularySize}, builder.getF32Type());
  auto forward =
      builder.create<mlir::func::FuncOp>("forward", builder.getFunctionType(ids, logits));
  builder.setInsertionPointToEnd(forward.addEntryBlock());
  builder.create<mlir::func::ReturnOp>(
      DecoderBuilder(builder, config, matrixType).decoder(forward.getArgument(0), tables).value());
  return module;
}

} // namespace diecast
