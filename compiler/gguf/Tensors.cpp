// Undoes what llama.cpp's converter has done to each tensor, with a view wherever one can.
#include "compiler/gguf/Tensors.h"

#include "compiler/import/BlockWeights.h"
#include "compiler/import/TensorReader.h"
#include "compiler/support/Failure.h"

#include <cmath>

namespace diecast::gguf {
namespace {

/// By a whole name, or by one without its ".weight" or ".bias".
using Names = llvm::StringMap<std::string>;

Names namesOutsideLayers(const Storage &storage) {
  return {{"token_embd", storage.embedding},
          {"position_embd", storage.positions},
          {"output_norm", storage.finalNorm},
          {"output", storage.head},
          {"per_layer_token_embd", "model.embed_tokens_per_layer"},
          {"per_layer_model_proj", "model.per_layer_model_projection"},
          {"per_layer_proj_norm", "model.per_layer_projection_norm"}};
}

Names namesInLayer(const DecoderConfig &config) {
  const Storage &storage = config.storage;
  return {
      // Of Falcon's two norms, the first is the MLP's.
      {"attn_norm", config.wiring == Wiring::Parallel ? storage.mlpNorm : storage.attentionNorm},
      {"attn_norm_2", storage.attentionNorm},
      {"post_attention_norm", config.outputNorms ? storage.attentionOutputNorm : storage.mlpNorm},
      {"ffn_norm", storage.mlpNorm},
      {"post_ffw_norm", storage.mlpOutputNorm},
      {"attn_q", "self_attn.q_proj"},
      {"attn_k", "self_attn.k_proj"},
      {"attn_v", "self_attn.v_proj"},
      {"attn_qkv", "self_attn." + storage.fusedQKV},
      {"attn_output", "self_attn.o_proj"},
      {"attn_q_norm", "self_attn.q_norm"},
      {"attn_k_norm", "self_attn.k_norm"},
      {"attn_sinks.weight", "self_attn.sinks"},
      {"ffn_gate", "mlp.gate_proj"},
      {"ffn_up", "mlp." + (storage.fusedGateUp.empty() ? storage.up : storage.fusedGateUp)},
      {"ffn_down", "mlp.down_proj"},
      {"ffn_gate_inp", storage.router},
      {"ffn_down_exps.bias", storage.stackedDown + "_bias"},
      {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
      {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
      {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
      {"ffn_down_shexp", "mlp.shared_expert.down_proj"},
      {"ffn_gate_inp.scale", "router.scale"},
      {"ffn_down_exps.scale", "router.per_expert_scale"},
      {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
      {"post_ffw_norm_1", "post_feedforward_layernorm_1"},
      {"post_ffw_norm_2", "post_feedforward_layernorm_2"},
      {"inp_gate", "per_layer_input_gate"},
      {"proj", "per_layer_projection"},
      {"post_norm", "post_per_layer_input_norm"},
      {"layer_output_scale.weight", "layer_scalar"}};
}

Names namesInDeltaNet() {
  return {{"attn_qkv", "linear_attn.in_proj_qkv"}, {"attn_gate", "linear_attn.in_proj_z"},
          {"ssm_alpha", "linear_attn.in_proj_a"},  {"ssm_beta", "linear_attn.in_proj_b"},
          {"ssm_a", "linear_attn.A_log"},          {"ssm_dt.bias", "linear_attn.dt_bias"},
          {"ssm_conv1d", "linear_attn.conv1d"},    {"ssm_norm", "linear_attn.norm"},
          {"ssm_out", "linear_attn.out_proj"}};
}

Names namesAroundMtpLayer() {
  return {{"nextn.eh_proj", "mtp.fc"},
          {"nextn.enorm", "mtp.pre_fc_norm_embedding"},
          {"nextn.hnorm", "mtp.pre_fc_norm_hidden"},
          {"nextn.shared_head_norm", "mtp.norm"}};
}

std::optional<std::string> lookUp(const Names &names, llvm::StringRef name) {
  if (names.contains(name))
    return names.at(name);
  auto [stem, ending] = name.rsplit('.');
  return names.contains(stem) ? std::optional(names.at(stem) + "." + ending.str()) : std::nullopt;
}

StoredTensor inFloats(const StoredTensor &tensor) {
  return tensor.quantization ? dequantizeBlocks(tensor) : tensor;
}

/// A tensor that does not fit stays as it is, and is refused for its shape.
StoredTensor separateRopeHalves(const StoredTensor &tensor, int64_t headSize) {
  int64_t rows = tensor.shape.front();
  if (rows % headSize != 0)
    return tensor;
  StoredTensor pairs =
      tensor.reshape({rows / headSize, headSize / 2, 2, tensor.elementCount() / rows}).value();
  return pairs.permute({0, 2, 1, 3}).value().reshape(tensor.shape).value();
}

/// The file has -exp(A_log).
StoredTensor logarithmOfRates(const StoredTensor &rates) {
  return computeFloats(rates, rates.shape,
                       [rates](int64_t first, llvm::MutableArrayRef<float> numbers) {
                         llvm::Error failed = TensorReader().readFloats(rates, first, numbers);
                         for (float &number : numbers)
                           number = std::log(std::max(-number, std::numeric_limits<float>::min()));
                         return failed;
                       });
}

/// Each row of `left`, followed by that of `right`.
StoredTensor sideBySide(const StoredTensor &left, const StoredTensor &right) {
  int64_t width = left.shape.back();
  return computeFloats(left, {left.elementCount() / width, 2 * width},
                       [=](int64_t first, llvm::MutableArrayRef<float> numbers) -> llvm::Error {
                         while (!numbers.empty()) {
                           int64_t count = std::min(std::ssize(numbers), width - first % width),
                                   run = first / width;
                           DIECAST_CHECK(TensorReader().readFloats(run % 2 == 0 ? left : right,
                                                                   run / 2 * width + first % width,
                                                                   numbers.take_front(count)));
                           numbers = numbers.drop_front(count);
                           first += count;
                         }
                         return llvm::Error::success();
                       });
}

class TensorNamer {
public:
  TensorNamer(const File &file, const Model &model)
      : file(file), model(model), config(model.config) {}

  llvm::Expected<Checkpoint> run() && {
    for (const auto &[name, stored] : file.tensors) {
      StoredTensor tensor =
          stored.shape.size() == 1 || name == "position_embd.weight" ? inFloats(stored) : stored;
      llvm::StringRef rest = name;
      if (unsigned layer = 0;
          rest.consume_front("blk.") && !rest.consumeInteger(10, layer) && rest.consume_front("."))
        DIECAST_CHECK(addToLayer(layer, rest, tensor));
      else if (!llvm::is_contained(
                   {"rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"},
                   name))
        DIECAST_CHECK(checkpoint.add(lookUp(outside, name).value_or(name), tensor));
    }
    return std::move(checkpoint);
  }

private:
  /// `parts` are the names of an expert's matrices, which take equal shares of its rows.
  llvm::Error addExperts(const std::string &layer, const StoredTensor &stack,
                         llvm::ArrayRef<const char *> parts) {
    int64_t experts = config.experts.value().count;
    if (stack.shape.size() != 3 || stack.shape[0] != experts ||
        stack.shape[1] % std::ssize(parts) != 0)
      return makeError(
          "{0}: tensor {1} is not a matrix for each of {2} experts; convert the model again",
          stack.file->path(), stack.name, experts);
    int64_t rows = stack.shape[1] / std::ssize(parts);
    StoredTensor all = stack.reshape({experts * stack.shape[1], stack.shape[2]}).value();
    for (int64_t index = 0; index < experts * std::ssize(parts); ++index)
      DIECAST_CHECK(
          checkpoint.add(llvm::formatv("{0}{1}.{2}.{3}.weight", layer, config.storage.experts,
                                       index / parts.size(), parts[index % parts.size()])
                             .str(),
                         all.select(0, index * rows, rows).value()));
    return llvm::Error::success();
  }

  /// The partner of the experts' bias of `own`, which is "gate" or "up", if that has its shape.
  const StoredTensor *partnerOfBias(int64_t index, llvm::StringRef own,
                                    const StoredTensor &bias) const {
    auto found = file.tensors.find(
        llvm::formatv("blk.{0}.ffn_{1}_exps.bias", index, own == "gate" ? "up" : "gate").str());
    return found != file.tensors.end() && found->second.type && bias.type &&
                   found->second.shape == bias.shape
               ? &found->second
               : nullptr;
  }

  llvm::Expected<StoredTensor> restore(int64_t layer, llvm::StringRef name,
                                       const StoredTensor &tensor) const {
    llvm::StringRef stem = name.split('.').first;
    bool isTurned = model.architecture->interleavesRope;
    if (stem == "attn_qkv" && !config.isRecurrent(layer) &&
        (isTurned || config.outputGate || config.globalHeads))
      return makeError("{0} has queries, keys and values in one tensor, {1}, which is not "
                       "supported in this family; convert the model without --fuse-qkv",
                       file.path(), tensor.name);
    if (isTurned && (stem == "attn_q" || stem == "attn_k"))
      return separateRopeHalves(tensor, config.headSize);
    if (stem == "ssm_a")
      return logarithmOfRates(inFloats(tensor));
    // Routers are not quantized, and the converter has dropped axes of size 1.
    if (stem == "ffn_gate_inp")
      return inFloats(tensor);
    if (stem != "ffn_gate_inp_shexp" && stem != "ssm_conv1d")
      return tensor;
    StoredTensor own = inFloats(tensor);
    int64_t rows = own.shape.front(), count = own.elementCount();
    return (stem == "ssm_conv1d" ? own.reshape({rows, 1, count / rows}) : own.reshape({1, count}))
        .value();
  }

  llvm::Error addToLayer(int64_t index, llvm::StringRef name, const StoredTensor &tensor) {
    bool isOfMtp = index >= config.layerCount && config.hasMtpLayer;
    std::string layer = isOfMtp ? llvm::formatv("mtp.layers.{0}.", index - config.layerCount).str()
                                : llvm::formatv("{0}.{1}.", config.storage.layers, index).str();
    if (std::optional<std::string> own = lookUp(aroundMtp, name); own && isOfMtp)
      return checkpoint.add(*own, tensor);
    if (llvm::StringRef part = name; config.experts && part.consume_front("ffn_")) {
      if (part == "gate_up_exps.weight")
        return addExperts(layer, tensor, {"gate_proj", "up_proj"});
      if (part.consume_back("_exps.weight"))
        return addExperts(layer, tensor, {(part + "_proj").str().c_str()});
      if (part.consume_back("_exps.bias") && (part == "gate" || part == "up"))
        if (const StoredTensor *partner = partnerOfBias(index, part, tensor))
          return part == "up" ? llvm::Error::success()
                              : checkpoint.add(layer + config.storage.stackedGateUp + "_bias",
                                               sideBySide(tensor, *partner));
    }
    std::optional<std::string> own =
        config.isRecurrent(index) ? lookUp(inDeltaNet, name) : std::nullopt;
    StoredTensor restored;
    DIECAST_CHECK(restore(index, name, tensor).moveInto(restored));
    return checkpoint.add(layer + (own ? *own : lookUp(inLayer, name).value_or(tensor.name)),
                          std::move(restored));
  }

  const File &file;
  const Model &model;
  const DecoderConfig &config;
  Names outside = namesOutsideLayers(config.storage), inLayer = namesInLayer(config),
        inDeltaNet = namesInDeltaNet(), aroundMtp = namesAroundMtpLayer();
  Checkpoint checkpoint{file.path(), file.paths};
};

} // namespace

llvm::Expected<Checkpoint> nameTensors(const File &file, const Model &model) {
  return TensorNamer(file, model).run();
}

} // namespace diecast::gguf
