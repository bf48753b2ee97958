// The model families: how each one's config.json reads, with the defaults of transformers.
#include "compiler/import/Config.h"

#include "compiler/import/Settings.h"
#include "compiler/support/Failure.h"

#include "llvm/ADT/StringExtras.h"

namespace diecast {
namespace {

// Decode kernels unroll over a matmul's input, so much wider ones spill or take minutes to compile.
constexpr int64_t maxHiddenSize = 1 << 15;
constexpr int64_t maxIntermediateSize = 1 << 18;
constexpr int64_t maxVocabularySize = 1 << 22;
constexpr int64_t maxLayers = 1024;
constexpr int64_t maxHeads = 1024;
constexpr int64_t maxHeadSize = 256;
constexpr llvm::StringLiteral noWindows = "sliding windows are not supported yet";

/// What the keys mean when a config leaves them out.
struct Defaults {
  int64_t vocabularySize;
  int64_t intermediateSize;
  int64_t maxPositions;
  /// These two follow from the other sizes unless the family has a number of its own.
  std::optional<int64_t> kvHeadCount = std::nullopt;
  std::optional<int64_t> headSize = std::nullopt;
};

void readHeads(const Settings &settings, const Defaults &defaults, DecoderConfig &config) {
  config.headCount = settings.integer("num_attention_heads", 1, maxHeads).value_or(32);
  std::optional<int64_t> kvHeadCount = settings.mentions("num_key_value_heads")
                                           ? settings.integer("num_key_value_heads", 1, maxHeads)
                                           : defaults.kvHeadCount;
  config.kvHeadCount = kvHeadCount.value_or(config.headCount);
  if (config.headCount % config.kvHeadCount != 0)
    settings.refuse("num_key_value_heads",
                    llvm::formatv("{0} query heads do not divide into {1} KV groups",
                                  config.headCount, config.kvHeadCount));

  config.headSize = settings.integer("head_dim", 1, INT32_MAX)
                        .value_or(defaults.headSize.value_or(config.hiddenSize / config.headCount));
  if (config.headSize == 0 || config.headSize % 8 != 0 || config.headSize > maxHeadSize)
    settings.refuse("head_dim", llvm::formatv("heads of size {0} are not supported; the size must "
                                              "be a multiple of 8, at most {1}",
                                              config.headSize, maxHeadSize));
}

/// The keys that Llama and its descendants share.
DecoderConfig readSharedKeys(const Settings &settings, const Defaults &defaults) {
  auto width = [&](llvm::StringRef key, int64_t usual, int64_t most) {
    return settings.integer(key, 1, most).value_or(usual);
  };
  DecoderConfig config;
  config.vocabularySize = width("vocab_size", defaults.vocabularySize, maxVocabularySize);
  config.hiddenSize = width("hidden_size", 4096, maxHiddenSize);
  config.intermediateSize =
      width("intermediate_size", defaults.intermediateSize, maxIntermediateSize);
  config.layerCount = settings.integer("num_hidden_layers", 1, maxLayers).value_or(32);
  readHeads(settings, defaults, config);
  config.normEpsilon = settings.number("rms_norm_eps").value_or(1e-6);
  config.tiedHead = settings.flag("tie_word_embeddings").value_or(false);
  config.attentionBias = settings.flag("attention_bias").value_or(false);
  config.rope = readRope(
      settings, std::min(config.headSize, maxHeadSize),
      settings.integer("max_position_embeddings", 1, INT32_MAX).value_or(defaults.maxPositions));

  auto activation = activations().find(settings.text("hidden_act").value_or("silu"));
  if (activation != activations().end())
    config.activation = activation->first;
  else
    settings.refuse("hidden_act", "the supported activations are " +
                                      llvm::join(llvm::make_first_range(activations()), ", "));

  if (settings.text(settings.isSet("dtype") ? "dtype" : "torch_dtype") == "float16")
    config.declaredType = format::ElementType::F16;
  return config;
}

DecoderConfig readLlama(const Settings &settings) {
  DecoderConfig config = readSharedKeys(
      settings, {.vocabularySize = 32000, .intermediateSize = 11008, .maxPositions = 2048});
  config.mlpBias = settings.flag("mlp_bias").value_or(false);
  if (!settings.mentions("eos_token_id"))
    config.assumedEosId = 2;
  // Llama's layers have no window, but the cache of transformers obeys this key in any family.
  if (settings.isSet("sliding_window"))
    settings.refuse("sliding_window", noWindows);
  return config;
}

DecoderConfig readQwen3(const Settings &settings) {
  DecoderConfig config = readSharedKeys(settings, {.vocabularySize = 151936,
                                                   .intermediateSize = 22016,
                                                   .maxPositions = 32768,
                                                   .kvHeadCount = 32,
                                                   .headSize = 128});
  config.headNorm = true;
  bool hasWindow = settings.flag("use_sliding_window").value_or(false) &&
                   (settings.isSet("sliding_window") || !settings.mentions("sliding_window"));
  if (hasWindow && !settings.isSet("layer_types") &&
      settings.integer("max_window_layers", 0, INT32_MAX).value_or(28) < config.layerCount)
    settings.refuse("use_sliding_window", noWindows);
  return config;
}

using FamilyReader = DecoderConfig (*)(const Settings &);

const std::map<std::string_view, FamilyReader> &families() {
  static const std::map<std::string_view, FamilyReader> table = {{"llama", readLlama},
                                                                 {"qwen3", readQwen3}};
  return table;
}

/// Says what a model is when it is no plain decoder, whatever its family.
void refuseOtherKinds(const Settings &settings) {
  if (settings.isSet("peft_type"))
    settings.refuse("peft_type", "an adapter such as LoRA must first be merged into its base "
                                 "model, with PEFT's merge_and_unload()");
  for (const char *key : {"num_local_experts", "num_experts", "n_routed_experts"})
    if (settings.isSet(key))
      settings.refuse(key, "a mixture of experts is not supported; use a dense model");
  if (settings.isSet("is_encoder_decoder"))
    settings.refuse("is_encoder_decoder", "only decoders are supported; use a causal model");
  if (settings.flag("is_causal") == false)
    settings.refuse("is_causal", "an encoder generates no text; use a causal model");
  if (llvm::StringRef(settings.text("model_type").value_or("")).contains("bert"))
    settings.refuse("model_type", "an encoder generates no text; use a causal model");
  if (settings.isSet("quantization_config"))
    settings.refuse("quantization_config", "quantized checkpoints are not supported; use the "
                                           "model's bf16, f16 or f32 original");
}

void refuseOtherLayers(const Settings &settings) {
  for (const std::string &name : settings.texts("architectures"))
    if (!name.ends_with("ForCausalLM") && !name.ends_with("Model"))
      settings.refuse("architectures", "only a ForCausalLM model generates text");
  for (const std::string &type : settings.texts("layer_types"))
    if (type != "full_attention")
      settings.refuse("layer_types", type + " layers are not supported yet");
  if (settings.isSet("attention_chunk_size"))
    settings.refuse("attention_chunk_size", "chunked attention is not supported");
  if (settings.isSet("per_layer_config"))
    settings.refuse("per_layer_config", "layers that differ are not supported");
}

} // namespace

llvm::Expected<DecoderConfig> readDecoderConfig(const Settings &settings) {
  refuseOtherKinds(settings);
  DecoderConfig config;
  auto family = families().find(settings.text("model_type").value_or(""));
  if (family == families().end()) {
    settings.refuse("model_type", "the supported families are " +
                                      llvm::join(llvm::make_first_range(families()), ", "));
  } else {
    refuseOtherLayers(settings);
    config = family->second(settings);
    config.family = family->first;
  }
  bool hasOwnCode = settings.section("auto_map").isSet("AutoModelForCausalLM");
  DIECAST_CHECK(settings.takeError());
  if (hasOwnCode)
    printNote("auto_map names Python code of the model's own; this is the standard {0}, as in "
              "transformers without trust_remote_code",
              config.family);
  return config;
}

std::string spellIdentity(const DecoderConfig &config) {
  std::string text =
      llvm::formatv("{0} {1} {2} {3} {4} {5} {6} {7}", config.vocabularySize, config.hiddenSize,
                    config.intermediateSize, config.layerCount, config.headCount,
                    config.kvHeadCount, config.headSize, config.activation);
  std::vector<float> numbers = {config.normEpsilon, static_cast<float>(config.rope.amplitude)};
  llvm::append_range(numbers, config.rope.frequencies);
  for (float number : numbers)
    text += " " + std::to_string(llvm::bit_cast<uint32_t>(number));
  text += config.attentionBias ? " attention_bias" : "";
  text += config.mlpBias ? " mlp_bias" : "";
  text += config.headNorm ? " head_norm" : "";
  return text;
}

} // namespace diecast
