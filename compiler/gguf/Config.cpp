// Spells the keys as the family's config.json would, so that its one reader describes the model.
// What the converter leaves out, such as whether there are biases, follows from the tensors.
#include "compiler/gguf/Config.h"

#include "compiler/import/Keys.h"
#include "compiler/import/TensorReader.h"

#include "llvm/ADT/StringExtras.h"

namespace diecast::gguf {
namespace {

namespace json = llvm::json;

constexpr Architecture architectures[] = {
    {"falcon", "falcon"},         {"gemma2", "gemma2"},
    {"gemma3", "gemma3_text"},    {"gemma4", "gemma4_text"},
    {"gpt-oss", "gpt_oss"},       {"gpt2", "gpt2"},
    {"granite", "granite", true}, {"granitemoe", "granitemoe", true},
    {"llama", "llama", true},     {"mistral3", "ministral3", true},
    {"olmo2", "olmo3"},           {"phi3", "phi3"},
    {"qwen2", "qwen2"},           {"qwen3", "qwen3"},
    {"qwen35", "qwen3_5_text"},   {"qwen35moe", "qwen3_5_moe_text"},
    {"qwen3moe", "qwen3_moe"},    {"smollm3", "smollm3", true}};

/// A key that config.json has too, in the families whose names start with `family`.
struct PlainKey {
  const char *own;
  const char *inConfig;
  std::string_view family = {};
};

constexpr PlainKey plainKeys[] = {
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"attention.layer_norm_epsilon", "layer_norm_epsilon"},
    {"expert_count", "num_local_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size", "qwen3_5_moe"},
    {"attn_logit_softcapping", "attn_logit_softcapping", "gemma"},
    {"final_logit_softcapping", "final_logit_softcapping", "gemma"},
    {"attention.shared_kv_layers", "num_kv_shared_layers", "gemma4"},
    {"embedding_length_per_layer_input", "hidden_size_per_layer_input", "gemma4"},
    {"expert_count", "num_experts", "gemma4"},
    {"expert_used_count", "top_k_experts", "gemma4"},
    {"attention.scale", "attention_multiplier", "granite"},
    {"embedding_scale", "embedding_multiplier", "granite"},
    {"residual_scale", "residual_multiplier", "granite"},
    {"logit_scale", "logits_scaling", "granite"},
    {"ssm.conv_kernel", "linear_conv_kernel_dim", "qwen3_5"},
    {"ssm.state_size", "linear_key_head_dim", "qwen3_5"},
    {"ssm.group_count", "linear_num_key_heads", "qwen3_5"},
    {"ssm.time_step_rank", "linear_num_value_heads", "qwen3_5"},
    {"full_attention_interval", "full_attention_interval", "qwen3_5"}};

constexpr PlainKey ropeKeys[] = {
    {"rope.freq_base", "rope_theta"},
    {"rope.scaling.factor", "factor"},
    {"rope.scale_linear", "factor"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
    {"rope.scaling.yarn_attn_factor", "attention_factor"},
    {"rope.scaling.yarn_beta_fast", "beta_fast"},
    {"rope.scaling.yarn_beta_slow", "beta_slow"},
    {"rope.scaling.yarn_log_multiplier", "mscale_all_dim"},
    {"attention.temperature_scale", "llama_4_scaling_beta", "ministral3"}};

/// These say nothing of the logits of a text, or nothing that the tensors' shapes do not.
constexpr llvm::StringLiteral idleKeys[] = {"attention.value_length",
                                            "attention.value_length_swa",
                                            "deepstack_mapping",
                                            "n_deepstack_layers",
                                            "rope.dimension_sections",
                                            "tensor_data_layout",
                                            "vocab_size"};
/// And these change nothing if they are 1 or true.
constexpr llvm::StringLiteral neutralKeys[] = {"attention.causal", "expert_gating_func",
                                               "expert_group_count", "expert_group_used_count",
                                               "rope.scaling.yarn_ext_factor"};

json::Object keysUnder(const File &file, const std::string &prefix) {
  json::Object keys;
  for (const auto &[key, value] : file.keys)
    if (llvm::StringRef(key).starts_with(prefix))
      keys[key.str()] = value;
  return keys;
}

class ConfigTranslator {
public:
  ConfigTranslator(const File &file, const Architecture &architecture)
      : file(file), prefix(std::string(architecture.name) + "."), family(architecture.family),
        settings(keysUnder(file, prefix), file.path()) {}

  llvm::Expected<DecoderConfig> run() {
    copyKeys(plainKeys, config);
    readSizes();
    readWindows();
    DIECAST_CHECK(readRopeKeys());
    readFamilyKeys();
    double amplitude = settings.positive(take("rope.scaling.attn_factor")).value_or(1);
    refuseUnreadKeys();
    DIECAST_CHECK(settings.takeError());
    config["model_type"] =
        family == "llama" && settings.isSet(take("expert_count")) ? "mixtral" : std::string(family);

    DecoderConfig decoder;
    DIECAST_CHECK(
        readDecoderConfig(Settings(std::move(config), file.path() + ", read as a config.json"))
            .moveInto(decoder));
    decoder.rope.amplitude *= amplitude;
    DIECAST_CHECK(slowFrequencies(decoder.rope));
    followTensors(decoder);
    return decoder;
  }

private:
  /// The whole name of a key, which counts as read from now on.
  llvm::StringRef take(llvm::StringRef key) {
    return read.insert(prefix + key.str()).first->getKey();
  }

  std::optional<int64_t> size(llvm::StringRef key) {
    return settings.integer(take(key), 1, INT32_MAX);
  }

  void copyKeys(llvm::ArrayRef<PlainKey> keys, json::Object &to) {
    for (const PlainKey &key : keys)
      if (family.starts_with(key.family) && settings.isSet(take(key.own)))
        to[key.inConfig] = *file.keys.get(take(key.own));
  }

  /// One number for all layers, or a list. The tensors' shapes hold each layer to the result.
  std::vector<int64_t> byLayer(llvm::StringRef key, int64_t usual) {
    std::vector<int64_t> values = settings.integers(take(key));
    values.resize(layerCount, values.empty() ? usual : values.front());
    return values;
  }

  /// A list of flags, or else the period of the layers that lack the flag.
  std::optional<std::vector<bool>> flagsByLayer(llvm::StringRef key) {
    if (!settings.mentions(take(key)))
      return std::nullopt;
    const json::Array *list = file.keys.getArray(take(key));
    int64_t period = list ? 1 : size(key).value_or(1);
    if (list && std::ssize(*list) < layerCount)
      settings.refuse(take(key), "there are " + llvm::Twine(layerCount) + " layers");
    std::vector<bool> flags(layerCount);
    for (int64_t layer = 0; layer < layerCount; ++layer)
      flags[layer] = list && layer < std::ssize(*list)
                         ? (*list)[layer] != false && (*list)[layer] != 0
                         : (layer + 1) % period != 0;
    return flags;
  }

  void stateLayerTypes(const std::vector<bool> &flags, const char *flagged) {
    json::Array types;
    for (bool flag : flags)
      types.push_back(flag ? flagged : "full_attention");
    config["layer_types"] = std::move(types);
  }

  int64_t rowsOf(llvm::StringRef tensor) const {
    return file.has(tensor) ? file.tensors.find(tensor)->second.shape.front() : 1;
  }

  void readSizes() {
    for (const char *key :
         {"block_count", "embedding_length", "attention.head_count", "context_length"})
      if (!settings.isSet(take(key)))
        settings.refuse(take(key), "every model needs it; convert the model again");
    int64_t blocks = settings.integer(take("block_count"), 1, maxLayers).value_or(1);
    layerCount = blocks - settings.integer(take("nextn_predict_layers"), 0, blocks - 1).value_or(0);
    headCount = size("attention.head_count").value_or(1);
    headSize =
        size("attention.key_length").value_or(size("embedding_length").value_or(1) / headCount);
    config["num_hidden_layers"] = layerCount;
    config["head_dim"] = headSize;
    config["vocab_size"] = rowsOf("token_embd.weight");
    config["num_key_value_heads"] = byLayer("attention.head_count_kv", headCount).front();
    if (int64_t width = byLayer("feed_forward_length", 0).front(); width != 0)
      config["intermediate_size"] = width;
    // Without the key, a null keeps the family from assuming an id.
    config["eos_token_id"] = nullptr;
  }

  void readWindows() {
    bool hasWindow = settings.isSet(take("attention.sliding_window"));
    if (hasWindow || family != "gemma2")
      config["sliding_window"] = hasWindow ? size("attention.sliding_window") : std::nullopt;
    slides = flagsByLayer("attention.sliding_window_pattern");
    if (!hasWindow && (family == "gemma3_text" || family == "olmo3"))
      slides.emplace(layerCount);
    if (slides)
      stateLayerTypes(*slides, "sliding_attention");
  }

  llvm::Expected<std::vector<float>> readFactors(llvm::StringRef name) const {
    if (!file.has(name))
      return std::vector<float>();
    const StoredTensor &tensor = file.tensors.find(name)->second;
    std::vector<float> factors(
        tensor.type && tensor.elementCount() <= maxHiddenSize ? tensor.elementCount() : 0);
    if (!factors.empty())
      DIECAST_CHECK(TensorReader().readFloats(tensor, 0, factors));
    if (factors.empty() || !llvm::all_of(factors, [](float factor) {
          return factor > 0x1p-20F && std::isfinite(factor);
        }))
      return makeError(
          "{0}: tensor {1} is no short list of positive numbers; convert the model again",
          file.path(), name);
    return factors;
  }

  llvm::Error readRopeKeys() {
    json::Object rope{{"rope_theta", 10000}, {"mscale", 1}, {"truncate", family != "gpt_oss"}};
    copyKeys(ropeKeys, rope);
    std::string kind =
        settings.text(take("rope.scaling.type")).value_or(rope.get("factor") ? "linear" : "none");
    std::vector<float> shortFactors;
    DIECAST_CHECK(readFactors("rope_factors_short.weight").moveInto(shortFactors));
    if (!shortFactors.empty()) {
      kind = "longrope";
      rope["short_factor"] = shortFactors;
      rope["attention_factor"] = 1;
    }
    rope["rope_type"] = kind == "none" ? "default" : kind;
    rope["partial_rotary_factor"] = 1;
    // Half a column more makes sure that the product is not rounded down.
    if (int64_t turned = size("rope.dimension_count").value_or(headSize); turned != headSize)
      rope["partial_rotary_factor"] =
          (static_cast<double>(turned) + 0.5) / static_cast<double>(std::max<int64_t>(headSize, 1));
    if (const json::Value *original = rope.get("original_max_position_embeddings"))
      config["original_max_position_embeddings"] = *original;
    if (!llvm::is_contained({"gemma3_text", "gemma4_text", "olmo3"}, family)) {
      config["rope_parameters"] = std::move(rope);
      return llvm::Error::success();
    }
    double usualBase = family == "olmo3" ? rope.getNumber("rope_theta").value_or(1) : 10000;
    json::Object ofWindow{
        {"rope_theta", settings.positive(take("rope.freq_base_swa")).value_or(usualBase)}};
    config["rope_parameters"] = json::Object{{"full_attention", std::move(rope)},
                                             {"sliding_attention", std::move(ofWindow)}};
    return llvm::Error::success();
  }

  /// Llama 3's scaling and Gemma 4's unturned columns are a tensor of divisors.
  llvm::Error slowFrequencies(Rope &rope) const {
    std::vector<float> divisors;
    DIECAST_CHECK(readFactors("rope_freqs.weight").moveInto(divisors));
    if (!divisors.empty() && divisors.size() != rope.frequencies.size())
      return makeError("{0}: tensor rope_freqs.weight has {1} numbers, but the model needs {2}; "
                       "convert the model again",
                       file.path(), divisors.size(), rope.frequencies.size());
    for (auto [divisor, frequency] : llvm::zip(divisors, rope.frequencies))
      frequency = divisor > 1e20F ? 0 : frequency / divisor;
    return llvm::Error::success();
  }

  void readGemma4Keys() {
    int64_t windowSize = size("attention.key_length_swa").value_or(headSize);
    if (size("rope.dimension_count_swa").value_or(windowSize) != windowSize)
      settings.refuse(take("rope.dimension_count_swa"), "this family rotates whole heads");
    std::vector<int64_t> kvHeads = byLayer("attention.head_count_kv", headCount),
                         widths = byLayer("feed_forward_length", 0);
    json::Object globalLayers;
    // The first layer of each kind has keys of its own, and so speaks for the others.
    for (int64_t layer = layerCount - 1; slides && layer >= 0; --layer) {
      if ((*slides)[layer]) {
        config["num_key_value_heads"] = kvHeads[layer];
      } else {
        globalLayers[std::to_string(layer)] =
            json::Object{{"head_dim", headSize}, {"num_key_value_heads", kvHeads[layer]}};
        config["attention_k_eq_v"] = !file.has("blk." + std::to_string(layer) + ".attn_v.weight");
      }
    }
    config["head_dim"] = windowSize;
    config["per_layer_config"] = std::move(globalLayers);
    config["use_double_wide_mlp"] = widths.back() != widths.front();
    config["enable_moe_block"] = settings.isSet(take("expert_count"));
    config["vocab_size_per_layer_input"] = rowsOf("per_layer_token_embd.weight");
    config.try_emplace("hidden_size_per_layer_input", 0);
  }

  void readFamilyKeys() {
    if (family == "gemma4_text") {
      readGemma4Keys();
    } else if (family.starts_with("gemma")) {
      // No key has this. llama.cpp too knows the 27B models by their layers.
      bool isLargest = layerCount == (family == "gemma2" ? 46 : 62);
      config["query_pre_attn_scalar"] =
          isLargest ? size("embedding_length").value_or(1) / headCount : headSize;
    } else if (family.starts_with("granite")) {
      config.try_emplace("attention_multiplier", 1 / std::sqrt(std::max<int64_t>(headSize, 1)));
      if (settings.flag(take("rope.scaling.finetuned")) == false)
        settings.refuse(take("rope.scaling.finetuned"), "a Granite without RoPE is not supported");
    } else if (family.starts_with("qwen3_5")) {
      config["linear_value_head_dim"] =
          size("ssm.inner_size").value_or(1) / size("ssm.time_step_rank").value_or(1);
      if (auto isRecurrent = flagsByLayer("attention.recurrent_layers"))
        stateLayerTypes(*isRecurrent, "linear_attention");
    } else if (family == "falcon") {
      config["new_decoder_architecture"] = true;
      config["num_kv_heads"] = byLayer("attention.head_count_kv", headCount).front();
      config["num_ln_in_parallel_attn"] = file.has("blk.0.attn_norm_2.weight") ? 2 : 1;
    }
    // The converter assumes the width of the first two, and no file says the third.
    config["ffn_hidden_size"] = config["n_inner"] = rowsOf("blk.0.ffn_up.weight");
    config["norm_topk_prob"] = true;
  }

  void refuseUnreadKeys() {
    take("rope.scaling.finetuned");
    for (const std::string &key : settings.keys()) {
      llvm::StringRef own = llvm::StringRef(key).drop_front(prefix.size());
      if (read.contains(key) || llvm::is_contained(idleKeys, own))
        continue;
      bool isNeutral = llvm::is_contained(neutralKeys, own) &&
                       llvm::is_contained({"1", "true"}, settings.show(key));
      if (!isNeutral && (settings.isSet(key) || own == "attention.causal"))
        settings.refuse(key, "Diecast does not implement it in this family");
    }
  }

  void followTensors(DecoderConfig &decoder) const {
    auto anyLayerHas = [&](const char *name) {
      return llvm::any_of(llvm::seq(layerCount), [&](int64_t layer) {
        return !decoder.isRecurrent(layer) && file.has("blk." + std::to_string(layer) + "." + name);
      });
    };
    decoder.tiedHead = !file.has("output.weight");
    decoder.qkvBias = anyLayerHas("attn_q.bias") || anyLayerHas("attn_qkv.bias");
    decoder.outputBias = anyLayerHas("attn_output.bias");
    decoder.mlpBias = anyLayerHas("ffn_up.bias");
    for (int64_t layer = 0; decoder.experts && layer < layerCount; ++layer)
      if (!file.has("blk." + std::to_string(layer) + ".ffn_gate_inp.weight"))
        decoder.experts->denseLayers.insert(layer);
    // The converter has added the 1 to the gains, and has put the value heads in another order.
    if (decoder.norm == NormKind::RMSFromOne)
      decoder.norm = NormKind::RMS;
    if (decoder.deltaNet)
      decoder.deltaNet->isTiled =
          decoder.deltaNet->keyHeadCount != decoder.deltaNet->valueHeadCount;

    Storage storage;
    storage.idleParts = decoder.storage.idleParts;
    storage.positions = "model.embed_positions";
    storage.attentionOutputNorm = "attention_output_norm";
    storage.mlpOutputNorm = "mlp_output_norm";
    if (anyLayerHas("attn_qkv.weight"))
      storage.fusedQKV = "qkv_proj";
    if (decoder.gated && anyLayerHas("ffn_up.weight") && !anyLayerHas("ffn_gate.weight"))
      storage.fusedGateUp = "gate_up_proj";
    decoder.storage = std::move(storage);
  }

  const File &file;
  std::string prefix;
  std::string_view family;
  /// The keys of the architecture, and those of them that have been read.
  Settings settings;
  llvm::StringSet<> read;
  json::Object config;
  int64_t layerCount = 0, headCount = 0, headSize = 0;
  /// Whether each layer has the window, if the file says.
  std::optional<std::vector<bool>> slides;
};

} // namespace

llvm::Expected<Model> readModel(const File &file) {
  if (llvm::StringRef kind = file.keys.getString("general.type").value_or("model"); kind != "model")
    return makeError(
        "{0} is not a language model: its general.type is {1}; name the model's own file",
        file.path(), kind);
  llvm::StringRef name = file.keys.getString("general.architecture").value_or("none");
  const auto *found = std::ranges::find(architectures, std::string_view(name), &Architecture::name);
  if (found == std::end(architectures))
    return makeError("{0} has the architecture {1}, but the supported ones are {2}", file.path(),
                     name,
                     llvm::join(llvm::map_range(architectures,
                                                [](const Architecture &each) {
                                                  return llvm::StringRef(each.name);
                                                }),
                                ", "));
  if (!file.has("token_embd.weight"))
    return makeError(
        "{0} lacks tensor token_embd.weight, so it is not a whole model; name the model's own file",
        file.path());
  Model model{found, {}};
  DIECAST_CHECK(ConfigTranslator(file, *found).run().moveInto(model.config));
  return model;
}

} // namespace diecast::gguf
