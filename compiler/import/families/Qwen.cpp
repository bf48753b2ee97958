// Qwen 2, 3 and 3.5, dense and with experts.
#include "compiler/import/Keys.h"
#include "compiler/import/families/Readers.h"

#include "llvm/Support/FormatVariadic.h"

namespace diecast {

static DecoderConfig readQwen(const Settings &settings, std::optional<int64_t> headSize) {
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

constexpr ExpertKeys qwenExpertKeys{
    .count = "num_experts", .otherCount = "num_local_experts", .width = "moe_intermediate_size"};

DecoderConfig readQwen3Moe(const Settings &settings) {
  DecoderConfig config = readLlamaKeys(settings, {.vocabularySize = 151936,
                                                  .hiddenSize = 2048,
                                                  .intermediateSize = 6144,
                                                  .layerCount = 24,
                                                  .kvHeadCount = 4});
  config.rope = readRope(settings, config.headSize, readMaxPositions(settings, 32768));
  readAttentionBias(settings, config);
  config.headNorm = true;
  if (readFlag(settings, "use_sliding_window", false))
    giveAllLayers(settings, readWindow(settings, 4096), config);
  else
    readLayerTypes(settings, std::nullopt, [](int64_t) { return false; }, config);

  Experts experts =
      readExperts(settings, {.count = 128, .choices = 8, .width = 768}, qwenExpertKeys);
  experts.renormalized = readFlag(settings, "norm_topk_prob", false);
  int64_t period = settings.integer("decoder_sparse_step", 1, INT32_MAX).value_or(1);
  std::vector<int64_t> dense = settings.integers("mlp_only_layers");
  for (int64_t layer = 0; layer < config.layerCount; ++layer)
    if ((layer + 1) % period != 0 || llvm::is_contained(dense, layer))
      experts.denseLayers.insert(layer);
  config.experts = experts;
  return config;
}

static DeltaNet readDeltaNet(const Settings &settings, int64_t layerCount) {
  auto headSize = [&](llvm::StringRef key) {
    int64_t size = settings.integer(key, 8, 128).value_or(128);
    if (size % 8 != 0)
      settings.refuse(key, "it must be a multiple of 8");
    return size;
  };
  DeltaNet net;
  net.keyHeadCount = settings.integer("linear_num_key_heads", 1, maxHeads).value_or(16);
  net.keySize = headSize("linear_key_head_dim");
  net.valueHeadCount = settings.integer("linear_num_value_heads", 1, maxHeads).value_or(32);
  net.valueSize = headSize("linear_value_head_dim");
  net.taps = settings.integer("linear_conv_kernel_dim", 1, 16).value_or(4);
  if (net.valueHeadCount % net.keyHeadCount != 0)
    settings.refuse("linear_num_value_heads",
                    llvm::formatv("it must be a multiple of the {0} key heads", net.keyHeadCount));

  std::vector<std::string> types = settings.texts("layer_types");
  if (!types.empty() && std::ssize(types) != layerCount)
    settings.refuse("layer_types", llvm::formatv("there are {0} layers", layerCount));
  for (const std::string &type : types)
    if (type != "linear_attention" && type != "full_attention")
      settings.refuse("layer_types", type + " layers are not supported in this family");
  int64_t period = settings.integer("full_attention_interval", 1, INT32_MAX).value_or(4);
  for (int64_t layer = 0; layer < layerCount; ++layer)
    if (layer < std::ssize(types) ? types[layer] == "linear_attention" : (layer + 1) % period != 0)
      net.layers.insert(layer);
  return net;
}

/// On text, the three axes of multimodal RoPE have one position, so it is plain RoPE.
static DecoderConfig readHybrid(const Settings &settings, Defaults defaults) {
  defaults.vocabularySize = 248320;
  defaults.headCount = 16;
  defaults.headSize = 256;
  DecoderConfig config = readLlamaKeys(settings, defaults);
  config.rope = readRope(settings, config.headSize, readMaxPositions(settings, 32768),
                         {.allowsPartial = true, .usualShare = 0.25});
  readAttentionBias(settings, config);
  config.norm = NormKind::RMSFromOne;
  config.headNorm = config.outputGate = true;
  config.deltaNet = readDeltaNet(settings, config.layerCount);
  config.hasMtpLayer = true;
  return config;
}

DecoderConfig readQwen35Text(const Settings &settings) {
  return readHybrid(settings, {.intermediateSize = 12288, .kvHeadCount = 4});
}

DecoderConfig readQwen35MoeText(const Settings &settings) {
  DecoderConfig config =
      readHybrid(settings, {.hiddenSize = 2048, .layerCount = 40, .kvHeadCount = 2});
  int64_t sharedWidth =
      settings.integer("shared_expert_intermediate_size", 1, maxIntermediateSize).value_or(512);
  config.experts =
      readExperts(settings, {.count = 256, .choices = 8, .width = 512, .sharedWidth = sharedWidth},
                  qwenExpertKeys);
  return config;
}

static DecoderConfig withVision(const Settings &settings, DecoderConfig config) {
  config.tiedHead |= readFlag(settings, "tie_word_embeddings", false);
  config.storage.otherParts = {"visual."};
  return config;
}

DecoderConfig readQwen35(const Settings &settings) {
  return withVision(settings, readQwen35Text(settings.section("text_config")));
}

DecoderConfig readQwen35Moe(const Settings &settings) {
  return withVision(settings, readQwen35MoeText(settings.section("text_config")));
}

} // namespace diecast
