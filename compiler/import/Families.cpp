// How each family's config.json reads, with the defaults of transformers. Nothing else in the
// compiler knows a family.
#include "compiler/import/Families.h"

#include "compiler/import/Keys.h"

#include <cmath>

namespace diecast {
namespace {

void readAttentionBias(const Settings &settings, DecoderConfig &config) {
  config.qkvBias = config.outputBias = readFlag(settings, "attention_bias", false);
}

DecoderConfig readLlama(const Settings &settings) {
  DecoderConfig config = readLlamaKeys(settings, {.eosId = 2});
  config.rope = readRope(settings, config.headSize, readMaxPositions(settings, 2048));
  readAttentionBias(settings, config);
  config.mlpBias = readFlag(settings, "mlp_bias", false);
  giveAllLayers(settings, std::nullopt, config);
  return config;
}

DecoderConfig readMistral(const Settings &settings) {
  DecoderConfig config =
      readLlamaKeys(settings, {.intermediateSize = 14336, .kvHeadCount = 8, .eosId = 2});
  config.rope = readRope(settings, config.headSize, readMaxPositions(settings, 131072));
  std::optional<int64_t> window = readWindow(settings, 4096);
  readLayerTypes(settings, window, [&](int64_t) { return window.has_value(); }, config);
  return config;
}

DecoderConfig readQwen(const Settings &settings, std::optional<int64_t> headSize) {
  DecoderConfig config = readLlamaKeys(settings, {.vocabularySize = 151936,
                                                  .intermediateSize = 22016,
                                                  .kvHeadCount = 32,
                                                  .headSize = headSize});
  config.rope = readRope(settings, config.headSize, readMaxPositions(settings, 32768));
  std::optional<int64_t> window;
  if (readFlag(settings, "use_sliding_window", false))
    window = readWindow(settings, 4096);
  int64_t fullLayers = settings.integer("max_window_layers", 0, INT32_MAX).value_or(28);
  readLayerTypes(
      settings, window, [&](int64_t layer) { return window && layer >= fullLayers; }, config);
  return config;
}

DecoderConfig readQwen2(const Settings &settings) {
  DecoderConfig config = readQwen(settings, std::nullopt);
  config.qkvBias = true;
  return config;
}

DecoderConfig readQwen3(const Settings &settings) {
  DecoderConfig config = readQwen(settings, 128);
  readAttentionBias(settings, config);
  config.headNorm = true;
  return config;
}

DecoderConfig readPhi3(const Settings &settings) {
  DecoderConfig config = readLlamaKeys(settings, {.vocabularySize = 32064,
                                                  .hiddenSize = 3072,
                                                  .intermediateSize = 8192,
                                                  .normEpsilon = 1e-5,
                                                  .eosId = 32000});
  config.rope = readRope(
      settings, config.headSize, readMaxPositions(settings, 4096),
      {.allowsPartial = true, .originalPositions = 4096, .namesOfLongrope = {"su", "yarn"}});
  giveAllLayers(settings, readWindow(settings, std::nullopt), config);
  config.storage.fusedQKV = "qkv_proj";
  config.storage.fusedGateUp = "gate_up_proj";
  return config;
}

/// Of each `period` layers, all but the last have the window.
DecoderConfig readGemma(const Settings &settings, int64_t vocabularySize, int64_t period) {
  DecoderConfig config = readLlamaKeys(settings, {.vocabularySize = vocabularySize,
                                                  .hiddenSize = 2304,
                                                  .intermediateSize = 9216,
                                                  .layerCount = 26,
                                                  .headCount = 8,
                                                  .kvHeadCount = 4,
                                                  .headSize = 256,
                                                  .tiedHead = true,
                                                  .activationKey = "hidden_activation",
                                                  .activation = "gelu_pytorch_tanh",
                                                  .eosId = 1});
  config.embeddingScale = std::sqrt(static_cast<double>(config.hiddenSize));
  config.norm = NormKind::RMSFromOne;
  config.outputNorms = true;
  config.scoreVariance = settings.positive("query_pre_attn_scalar").value_or(256);
  readAttentionBias(settings, config);
  readLayerTypes(
      settings, readWindow(settings, 4096),
      [&](int64_t layer) { return (layer + 1) % period != 0; }, config);
  if (settings.isSet("use_bidirectional_attention"))
    settings.refuse("use_bidirectional_attention",
                    "an encoder generates no text; use a causal model");
  config.storage.attentionOutputNorm = "post_attention_layernorm";
  config.storage.mlpNorm = "pre_feedforward_layernorm";
  config.storage.mlpOutputNorm = "post_feedforward_layernorm";
  return config;
}

DecoderConfig readGemma2(const Settings &settings) {
  DecoderConfig config = readGemma(settings, 256000, 2);
  config.rope = readRope(settings, config.headSize, readMaxPositions(settings, 8192));
  config.scoreCap = readCap(settings, "attn_logit_softcapping", 50);
  config.logitCap = readCap(settings, "final_logit_softcapping", 30);
  return config;
}

void refuseIdleCap(const Settings &settings, llvm::StringRef key) {
  if (settings.isSet(key))
    settings.refuse(key, "transformers does not apply it in this family; set it to null");
}

DecoderConfig readGemma3Text(const Settings &settings) {
  DecoderConfig config = readGemma(
      settings, 262208, settings.integer("sliding_window_pattern", 1, INT32_MAX).value_or(6));
  std::tie(config.rope, config.windowRope) =
      readRopeByLayerType(settings, config.headSize, readMaxPositions(settings, 131072),
                          settings.positive("rope_theta").value_or(1e6),
                          settings.positive("rope_local_base_freq").value_or(1e4));
  config.headNorm = true;
  config.logitCap = readCap(settings, "final_logit_softcapping", std::nullopt);
  refuseIdleCap(settings, "attn_logit_softcapping");
  return config;
}

/// The text decoder of the model that also reads images.
DecoderConfig readGemma3(const Settings &settings) {
  Settings text = settings.section("text_config");
  DecoderConfig config = readGemma3Text(text);
  refuseIdleCap(text, "final_logit_softcapping");
  config.tiedHead = readFlag(settings, "tie_word_embeddings", true);
  config.storage.otherParts = {"vision_tower.", "multi_modal_projector."};
  return config;
}

void readFalconHeads(const Settings &settings, bool isNew, DecoderConfig &config) {
  config.headCount = settings.integer("num_attention_heads", 1, maxHeads).value_or(71);
  deriveHeadSize(settings, "num_attention_heads", config);
  if (!isNew && readFlag(settings, "multi_query", true)) {
    config.kvHeadCount = 1;
    return;
  }
  config.kvHeadCount = settings.integer("num_kv_heads", 1, maxHeads).value_or(config.headCount);
  if (!isNew && config.kvHeadCount != config.headCount)
    settings.refuse("num_kv_heads", "only new_decoder_architecture has groups of heads");
  checkGroups(settings, "num_kv_heads", config);
}

Wiring readFalconWiring(const Settings &settings, bool isNew) {
  if (!readFlag(settings, "parallel_attn", true)) {
    if (isNew)
      settings.refuse("parallel_attn", "new_decoder_architecture needs it");
    return Wiring::Sequential;
  }
  int64_t norms = settings.integer("num_ln_in_parallel_attn", 1, 2).value_or(isNew ? 2 : 1);
  if (norms == 2 && !isNew)
    settings.refuse("num_ln_in_parallel_attn", "only new_decoder_architecture has two norms");
  return norms == 2 ? Wiring::Parallel : Wiring::ParallelSharedNorm;
}

DecoderConfig readFalcon(const Settings &settings) {
  DecoderConfig config;
  config.vocabularySize = settings.integer("vocab_size", 1, maxVocabularySize).value_or(65024);
  config.hiddenSize =
      settings.integer(settings.isSet("n_embed") ? "n_embed" : "hidden_size", 1, maxHiddenSize)
          .value_or(4544);
  config.intermediateSize =
      settings.integer("ffn_hidden_size", 1, maxIntermediateSize).value_or(4 * config.hiddenSize);
  config.layerCount = settings.integer("num_hidden_layers", 1, maxLayers).value_or(32);
  bool isNew = readFlag(settings, "new_decoder_architecture", false);
  readFalconHeads(settings, isNew, config);
  config.wiring = readFalconWiring(settings, isNew);
  if (settings.isSet("alibi"))
    settings.refuse("alibi", "ALiBi is not supported; use a Falcon with rotary positions");
  config.rope = readRope(settings, config.headSize, readMaxPositions(settings, 2048));
  giveAllLayers(settings, std::nullopt, config);
  config.norm = NormKind::Layer;
  config.normEpsilon = settings.number("layer_norm_epsilon").value_or(1e-5);
  config.qkvBias = config.outputBias = config.mlpBias = readFlag(settings, "bias", false);
  config.gated = false;
  config.activation = readActivation(settings, "activation", "gelu");
  config.tiedHead = readFlag(settings, "tie_word_embeddings", true);
  config.assumedEosId = readEosId(settings, 11);

  Storage &storage = config.storage;
  storage.embedding = "transformer.word_embeddings";
  storage.layers = "transformer.h";
  storage.finalNorm = "transformer.ln_f";
  if (config.wiring == Wiring::Parallel) {
    storage.attentionNorm = "ln_attn";
    storage.mlpNorm = "ln_mlp";
  }
  storage.attention = "self_attention";
  storage.fusedQKV = "query_key_value";
  storage.fusedGroups = config.kvHeadCount;
  storage.output = "dense";
  storage.up = "dense_h_to_4h";
  storage.down = "dense_4h_to_h";
  return config;
}

DecoderConfig readGPT2(const Settings &settings) {
  // The names that other families use win over GPT-2's own.
  auto either = [&](llvm::StringRef common, llvm::StringRef own) {
    return settings.mentions(common) ? common : own;
  };
  DecoderConfig config;
  config.vocabularySize = settings.integer("vocab_size", 1, maxVocabularySize).value_or(50257);
  config.hiddenSize =
      settings.integer(either("hidden_size", "n_embd"), 1, maxHiddenSize).value_or(768);
  config.intermediateSize =
      settings.integer("n_inner", 1, maxIntermediateSize).value_or(4 * config.hiddenSize);
  config.layerCount =
      settings.integer(either("num_hidden_layers", "n_layer"), 1, maxLayers).value_or(12);
  llvm::StringRef heads = either("num_attention_heads", "n_head");
  config.headCount = config.kvHeadCount = settings.integer(heads, 1, maxHeads).value_or(12);
  deriveHeadSize(settings, heads, config);
  config.learnedPositions =
      settings.integer(either("max_position_embeddings", "n_positions"), 1, maxVocabularySize)
          .value_or(1024);
  giveAllLayers(settings, std::nullopt, config);
  if (settings.isSet("add_cross_attention"))
    settings.refuse("add_cross_attention", "only decoders that need no encoder are supported");
  config.norm = NormKind::Layer;
  config.normEpsilon = settings.number("layer_norm_epsilon").value_or(1e-5);
  config.qkvBias = config.outputBias = config.mlpBias = true;
  if (!readFlag(settings, "scale_attn_weights", true))
    config.scoreVariance = 1;
  config.scoresShrinkByLayer = readFlag(settings, "scale_attn_by_inverse_layer_idx", false);
  config.gated = false;
  config.activation = readActivation(settings, "activation_function", "gelu_new");
  config.tiedHead = readFlag(settings, "tie_word_embeddings", true);
  config.assumedEosId = readEosId(settings, 50256);

  Storage &storage = config.storage;
  storage.embedding = "transformer.wte";
  storage.positions = "transformer.wpe";
  storage.layers = "transformer.h";
  storage.finalNorm = "transformer.ln_f";
  storage.attentionNorm = "ln_1";
  storage.attention = "attn";
  storage.mlpNorm = "ln_2";
  storage.fusedQKV = "c_attn";
  storage.output = storage.down = "c_proj";
  storage.up = "c_fc";
  storage.transposed = true;
  return config;
}

} // namespace

const std::map<std::string_view, FamilyReader> &families() {
  static const std::map<std::string_view, FamilyReader> table = {
      {"falcon", readFalcon},   {"gemma2", readGemma2},
      {"gemma3", readGemma3},   {"gemma3_text", readGemma3Text},
      {"gpt2", readGPT2},       {"llama", readLlama},
      {"mistral", readMistral}, {"phi3", readPhi3},
      {"qwen2", readQwen2},     {"qwen3", readQwen3}};
  return table;
}

} // namespace diecast
