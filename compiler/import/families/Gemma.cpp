// Gemma 2, 3 and 4.
#include "compiler/import/Keys.h"
#include "compiler/import/families/Readers.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>

namespace diecast {

/// Of each `period` layers, all but the last have the window.
static DecoderConfig readGemmaKeys(const Settings &settings, int64_t vocabularySize,
                                   int64_t layerCount, int64_t window, int64_t period) {
  DecoderConfig config = readLlamaKeys(settings, {.vocabularySize = vocabularySize,
                                                  .hiddenSize = 2304,
                                                  .intermediateSize = 9216,
                                                  .layerCount = layerCount,
                                                  .headCount = 8,
                                                  .kvHeadCount = 4,
                                                  .headSize = 256,
                                                  .tiedHead = true,
                                                  .activationKey = "hidden_activation",
                                                  .activation = "gelu_pytorch_tanh",
                                                  .eosId = 1});
  config.embeddingScale = std::sqrt(static_cast<double>(config.hiddenSize));
  config.outputNorms = true;
  readAttentionBias(settings, config);
  readLayerTypes(
      settings, readWindow(settings, window),
      [&](int64_t layer) { return (layer + 1) % period != 0; }, config);
  constexpr llvm::StringLiteral key = "use_bidirectional_attention";
  if (settings.isSet(key) && settings.show(key) != R"("vision")")
    settings.refuse(key, "an encoder generates no text; use a causal model");
  config.storage.attentionOutputNorm = "post_attention_layernorm";
  config.storage.mlpNorm = "pre_feedforward_layernorm";
  config.storage.mlpOutputNorm = "post_feedforward_layernorm";
  return config;
}

/// What Gemma 2 and 3 share.
static DecoderConfig readGemma(const Settings &settings, int64_t vocabularySize, int64_t period) {
  DecoderConfig config = readGemmaKeys(settings, vocabularySize, 26, 4096, period);
  config.norm = NormKind::RMSFromOne;
  config.scoreVariance = settings.positive("query_pre_attn_scalar").value_or(256);
  return config;
}

DecoderConfig readGemma2(const Settings &settings) {
  DecoderConfig config = readGemma(settings, 256000, 2);
  config.rope = readRope(settings, config.headSize, readMaxPositions(settings, 8192));
  config.scoreCap = readCap(settings, "attn_logit_softcapping", 50);
  config.logitCap = readCap(settings, "final_logit_softcapping", 30);
  return config;
}

static void refuseIdleCap(const Settings &settings, llvm::StringRef key) {
  if (settings.isSet(key))
    settings.refuse(key, "transformers does not apply it in this family; set it to null");
}

DecoderConfig readGemma3Text(const Settings &settings) {
  DecoderConfig config = readGemma(
      settings, 262208, settings.integer("sliding_window_pattern", 1, INT32_MAX).value_or(6));
  std::tie(config.rope, config.windowRope) = readRopeByLayerType(
      settings, readMaxPositions(settings, 131072),
      {config.headSize, {.usualBase = settings.positive("rope_theta").value_or(1e6)}},
      {config.headSize, {.usualBase = settings.positive("rope_local_base_freq").value_or(1e4)}});
  config.headNorm = true;
  config.logitCap = readCap(settings, "final_logit_softcapping", std::nullopt);
  refuseIdleCap(settings, "attn_logit_softcapping");
  return config;
}

DecoderConfig readGemma3(const Settings &settings) {
  Settings text = settings.section("text_config");
  DecoderConfig config = readGemma3Text(text);
  refuseIdleCap(text, "final_logit_softcapping");
  config.tiedHead = readFlag(settings, "tie_word_embeddings", true);
  config.storage.otherParts = {"vision_tower.", "multi_modal_projector."};
  return config;
}

/// transformers saves the shape of these heads once for each layer that has them.
static void readSavedGlobalHeads(const Settings &layers, const DecoderConfig &config,
                                 HeadShape &heads) {
  int64_t stated = 0;
  for (const std::string &key : layers.keys()) {
    Settings own = layers.section(key);
    for (const std::string &name : own.keys())
      if (name != "head_dim" && name != "num_key_value_heads")
        own.refuse(name, "layers may differ only in head_dim and num_key_value_heads");
    int64_t kvHeadCount =
        own.integer("num_key_value_heads", 1, maxHeads).value_or(config.kvHeadCount);
    int64_t size = checkHeadSize(own, "head_dim",
                                 own.integer("head_dim", 1, INT32_MAX).value_or(config.headSize));
    int64_t layer = 0;
    if (llvm::StringRef(key).getAsInteger(10, layer) || layer < 0 || layer >= config.layerCount ||
        config.windowOf(layer) != 0)
      layers.refuse(key, "only the layers without a window may differ from the others");
    else if (stated++ != 0 && (kvHeadCount != heads.kvHeadCount || size != heads.headSize))
      layers.refuse(key, "the layers without a window must have heads of one shape");
    heads.kvHeadCount = kvHeadCount;
    heads.headSize = size;
  }
  int64_t global = config.windows.empty() ? config.layerCount : llvm::count(config.windows, 0);
  if (stated != 0 && stated != global)
    layers.refuse(layers.keys().front(),
                  "the layers without a window must have heads of one shape");
}

static HeadShape readGlobalHeads(const Settings &settings, const DecoderConfig &config) {
  HeadShape heads{config.kvHeadCount, config.headSize,
                  readFlag(settings, "attention_k_eq_v", false)};
  llvm::StringRef key = "per_layer_config";
  if (settings.mentions(key)) {
    readSavedGlobalHeads(settings.section(key), config, heads);
  } else {
    key = "num_global_key_value_heads";
    heads.headSize = checkHeadSize(settings, "global_head_dim",
                                   settings.integer("global_head_dim", 1, INT32_MAX).value_or(512));
    if (heads.projectsOnce)
      heads.kvHeadCount = settings.integer(key, 1, maxHeads).value_or(config.kvHeadCount);
  }
  if (config.headCount % heads.kvHeadCount != 0)
    settings.refuse(key, llvm::formatv("{0} query heads do not divide into {1} KV groups",
                                       config.headCount, heads.kvHeadCount));
  return heads;
}

static void readSharedCaches(const Settings &settings, DecoderConfig &config) {
  constexpr llvm::StringLiteral key = "num_kv_shared_layers";
  int64_t first = config.layerCount - settings.integer(key, 0, config.layerCount - 1).value_or(0);
  if (first == config.layerCount)
    return;
  config.firstSharingLayer = first;
  config.sharingLayersAreWide = readFlag(settings, "use_double_wide_mlp", false);
  for (int64_t layer = first; layer < config.layerCount; ++layer) {
    if (!config.windows.empty() &&
        !llvm::is_contained(llvm::ArrayRef(config.windows).take_front(first),
                            config.windows[layer]))
      settings.refuse(key, llvm::formatv("layer {0} has no earlier layer of its type", layer));
    for (const char *part : {"k_proj", "v_proj", "k_norm"})
      config.storage.idleParts.push_back(llvm::formatv("layers.{0}.self_attn.{1}.", layer, part));
  }
}

DecoderConfig readGemma4Text(const Settings &settings) {
  DecoderConfig config = readGemmaKeys(settings, 262144, 30, 512, 6);
  // transformers takes the window from the last layer, whatever layer_types says.
  if (!config.windows.empty())
    config.windows.back() = 0;
  HeadShape global = readGlobalHeads(settings, config);
  config.globalHeads = global;
  if (settings.isSet("rope_scaling"))
    settings.refuse("rope_scaling", "this family takes it under rope_parameters.full_attention");
  Settings proportional(
      llvm::json::Object{{"rope_type", "proportional"}, {"partial_rotary_factor", 0.25}});
  std::tie(config.rope, config.windowRope) =
      readRopeByLayerType(settings, readMaxPositions(settings, 131072),
                          {global.headSize, {.usualBase = 1e6, .usualParameters = proportional}},
                          {config.headSize, {}});
  config.headNorm = config.valueNorm = config.layerScales = true;
  config.scoreVariance = 1;
  config.logitCap = readCap(settings, "final_logit_softcapping", std::nullopt);
  readSharedCaches(settings, config);

  constexpr llvm::StringLiteral sizeKey = "hidden_size_per_layer_input";
  config.layerEmbeddingSize = settings.integer(sizeKey, 0, maxIntermediateSize / config.layerCount)
                                  .value_or(settings.mentions(sizeKey) ? 0 : 256);
  if (config.layerEmbeddingSize != 0)
    config.layerEmbeddingRows =
        settings.integer("vocab_size_per_layer_input", 1, maxVocabularySize).value_or(262144);
  if (config.layerEmbeddingSize != 0 && config.layerEmbeddingRows < config.vocabularySize)
    settings.refuse("vocab_size_per_layer_input", "it must be at least vocab_size");

  if (readFlag(settings, "enable_moe_block", false))
    config.experts = readExperts(
        settings, {.besideMlp = true},
        {.count = "num_experts", .choices = "top_k_experts", .width = "moe_intermediate_size"});
  config.storage.router = "router.proj";
  config.storage.experts = "experts";
  config.storage.stackedGateUp = "experts.gate_up_proj";
  config.storage.stackedDown = "experts.down_proj";
  return config;
}

DecoderConfig readGemma4(const Settings &settings) {
  DecoderConfig config = readGemma4Text(settings.section("text_config"));
  config.tiedHead = readFlag(settings, "tie_word_embeddings", true);
  config.storage.otherParts = {"vision_tower.", "embed_vision.", "audio_tower.", "embed_audio."};
  return config;
}

} // namespace diecast
