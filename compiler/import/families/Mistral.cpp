// Mistral, Mixtral and Ministral.
#include "compiler/import/Keys.h"
#include "compiler/import/families/Readers.h"

namespace diecast {

DecoderConfig readMistral(const Settings &settings) {
  DecoderConfig config =
      readLlamaKeys(settings, {.intermediateSize = 14336, .kvHeadCount = 8, .eosId = 2});
  config.rope = readRope(settings, config.headSize, readMaxPositions(settings, 131072));
  std::optional<int64_t> window = readWindow(settings, 4096);
  readLayerTypes(settings, window, [&](int64_t) { return window.has_value(); }, config);
  return config;
}

DecoderConfig readMixtral(const Settings &settings) {
  DecoderConfig config = readLlamaKeys(
      settings, {.intermediateSize = 14336, .kvHeadCount = 8, .normEpsilon = 1e-5, .eosId = 2});
  config.rope =
      readRope(settings, config.headSize, readMaxPositions(settings, 131072), {.usualBase = 1e6});
  giveAllLayers(settings, readWindow(settings, std::nullopt), config);
  config.experts =
      readExperts(settings, {.count = 8, .choices = 2, .width = config.intermediateSize});
  Storage &storage = config.storage;
  storage.router = "block_sparse_moe.gate";
  storage.experts = "block_sparse_moe.experts";
  storage.stackedGateUp = "block_sparse_moe.experts.gate_up_proj";
  storage.stackedDown = "block_sparse_moe.experts.down_proj";
  storage.gate = "w1";
  storage.up = "w3";
  storage.down = "w2";
  storage.synonyms = {{".mlp.", ".block_sparse_moe."}};
  return config;
}

DecoderConfig readMinistral3(const Settings &settings) {
  DecoderConfig config = readLlamaKeys(settings, {.vocabularySize = 131072,
                                                  .intermediateSize = 14336,
                                                  .layerCount = 34,
                                                  .kvHeadCount = 8,
                                                  .headSize = 128,
                                                  .normEpsilon = 1e-5,
                                                  .eosId = 2});
  constexpr llvm::StringLiteral gainKey = "llama_4_scaling_beta";
  constexpr llvm::StringLiteral periodKey = "original_max_position_embeddings";
  RopeRules rules{.usualParameters = Settings(llvm::json::Object{{"rope_type", "yarn"},
                                                                 {"rope_theta", 1e6},
                                                                 {"factor", 16},
                                                                 {"mscale", 1},
                                                                 {"mscale_all_dim", 1},
                                                                 {periodKey, 16384},
                                                                 {gainKey, 0.1}})};
  int64_t positions = readMaxPositions(settings, 262144);
  config.rope = readRope(settings, config.headSize, positions, rules);
  Settings parameters = ropeParameters(settings, rules);
  const Settings &holder = settings.isSet(periodKey) ? settings : parameters;
  if (float gain = parameters.number(gainKey).value_or(0); gain != 0)
    config.queryGrowth = {gain, holder.integer(periodKey, 1, INT32_MAX).value_or(positions)};
  giveAllLayers(settings, readWindow(settings, std::nullopt), config);
  return config;
}

DecoderConfig readMistral3(const Settings &settings) {
  Settings text = settings.section("text_config");
  std::string family = text.text("model_type").value_or("mistral");
  if (!settings.holdsSection("text_config"))
    settings.refuse("text_config", "it must describe the decoder");
  if (family != "mistral" && family != "ministral3")
    text.refuse("model_type", "the decoder must be mistral or ministral3");
  DecoderConfig config = family == "mistral" ? readMistral(text) : readMinistral3(text);
  config.tiedHead = readFlag(settings, "tie_word_embeddings", true);
  config.storage.otherParts = {"vision_tower.", "multi_modal_projector."};
  return config;
}

} // namespace diecast
