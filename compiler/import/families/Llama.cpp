// Llama, and the families that differ from it in a few settings.
#include "compiler/import/Keys.h"
#include "compiler/import/families/Readers.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>

namespace diecast {

DecoderConfig readLlama(const Settings &settings) {
  DecoderConfig config = readLlamaKeys(settings, {.eosId = 2});
  config.rope = readRope(settings, config.headSize, readMaxPositions(settings, 2048));
  readAttentionBias(settings, config);
  config.mlpBias = readFlag(settings, "mlp_bias", false);
  giveAllLayers(settings, std::nullopt, config);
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

DecoderConfig readSmolLM3(const Settings &settings) {
  DecoderConfig config = readLlamaKeys(settings, {.vocabularySize = 128256,
                                                  .hiddenSize = 2048,
                                                  .layerCount = 36,
                                                  .headCount = 16,
                                                  .kvHeadCount = 4,
                                                  .tiedHead = true,
                                                  .eosId = 128001});
  config.rope =
      readRope(settings, config.headSize, readMaxPositions(settings, 32768), {.usualBase = 2e6});
  readAttentionBias(settings, config);
  config.mlpBias = readFlag(settings, "mlp_bias", false);

  // Despite its name, the list has a 1 for each layer with RoPE.
  std::vector<int64_t> hasRope = settings.integers("no_rope_layers");
  if (!hasRope.empty() && std::ssize(hasRope) < config.layerCount)
    settings.refuse("no_rope_layers", llvm::formatv("there are {0} layers", config.layerCount));
  int64_t period = settings.integer("no_rope_layer_interval", 1, INT32_MAX).value_or(4);
  for (int64_t layer = 0; layer < config.layerCount; ++layer)
    if (layer < std::ssize(hasRope) ? hasRope[layer] == 0 : (layer + 1) % period == 0)
      config.layersWithoutRope.insert(layer);
  std::optional<int64_t> window;
  if (readFlag(settings, "use_sliding_window", false))
    window = readWindow(settings, std::nullopt);
  readLayerTypes(
      settings, window,
      [&](int64_t layer) { return window && config.layersWithoutRope.contains(layer); }, config);
  return config;
}

DecoderConfig readOlmo3(const Settings &settings) {
  DecoderConfig config =
      readLlamaKeys(settings, {.vocabularySize = 50304, .normEpsilon = 1e-5, .eosId = 50279});
  // transformers gives a top-level rope_theta to the layers without a window alone.
  constexpr double base = 5e5;
  std::tie(config.rope, config.windowRope) = readRopeByLayerType(
      settings, readMaxPositions(settings, 2048),
      {config.headSize, {.usualBase = settings.positive("rope_theta").value_or(base)}},
      {config.headSize, {.usualBase = base}});
  readAttentionBias(settings, config);
  readLayerTypes(
      settings, readWindow(settings, 4096), [](int64_t layer) { return (layer + 1) % 4 != 0; },
      config);
  config.headNorm = config.headsShareNorm = true;
  config.inputNorms = false;
  config.outputNorms = true;
  config.storage.attentionOutputNorm = "post_attention_layernorm";
  config.storage.mlpOutputNorm = "post_feedforward_layernorm";
  return config;
}

DecoderConfig readGranite(const Settings &settings) {
  DecoderConfig config = readLlama(settings);
  auto factor = [&](llvm::StringRef key) { return settings.positive(key).value_or(1); };
  config.embeddingScale = factor("embedding_multiplier");
  config.residualScale = factor("residual_multiplier");
  config.logitDivisor = factor("logits_scaling");
  config.scoreVariance = std::pow(factor("attention_multiplier"), -2);
  return config;
}

DecoderConfig readGraniteMoe(const Settings &settings) {
  DecoderConfig config = readGranite(settings);
  config.experts =
      readExperts(settings, {.count = 8, .choices = 2, .width = config.intermediateSize},
                  {.otherCount = "num_local_experts"});
  Storage &storage = config.storage;
  storage.router = "block_sparse_moe.router.layer";
  storage.experts = "block_sparse_moe.experts";
  storage.stackedGateUp = "block_sparse_moe.input_linear.weight";
  storage.stackedDown = "block_sparse_moe.output_linear.weight";
  storage.synonyms = {{".router.weight", ".router.layer.weight"},
                      {".experts.gate_up_proj", ".input_linear.weight"},
                      {".experts.down_proj", ".output_linear.weight"}};
  return config;
}

DecoderConfig readGptOss(const Settings &settings) {
  DecoderConfig config = readLlamaKeys(settings, {.vocabularySize = 201088,
                                                  .hiddenSize = 2880,
                                                  .intermediateSize = 2880,
                                                  .layerCount = 36,
                                                  .headCount = 64,
                                                  .kvHeadCount = 8,
                                                  .headSize = 64,
                                                  .normEpsilon = 1e-5});
  Settings yarn(llvm::json::Object{{"rope_type", "yarn"},
                                   {"factor", 32},
                                   {"truncate", false},
                                   {"original_max_position_embeddings", 4096}});
  config.rope = readRope(settings, config.headSize, readMaxPositions(settings, 131072),
                         {.usualBase = 150000, .usualParameters = yarn});
  readAttentionBias(settings, config, true);
  readLayerTypes(
      settings, readWindow(settings, 128), [](int64_t layer) { return layer % 2 == 0; }, config);
  config.sinks = true;

  // transformers heeds neither hidden_act nor swiglu_limit.
  constexpr float limit = 7;
  if (settings.number("swiglu_limit").value_or(limit) != limit)
    settings.refuse("swiglu_limit", "transformers clamps at 7 in this family");
  config.activation = "quick_gelu";
  config.experts = readExperts(settings, {.count = 128,
                                          .choices = 4,
                                          .width = config.intermediateSize,
                                          .hasBias = true,
                                          .limit = limit});
  config.storage.router = "mlp.router";
  config.storage.interleavedExperts = true;
  return config;
}

} // namespace diecast
