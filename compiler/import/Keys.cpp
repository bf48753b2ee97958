// Reads and bounds the keys that families share.
#include "compiler/import/Keys.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace diecast {

int64_t checkHeadSize(const Settings &settings, llvm::StringRef key, int64_t size) {
  constexpr int64_t maxHeadSize = 256;
  if ((size != 0 && size % 8 == 0 && size <= maxHeadSize) || size == 2 * maxHeadSize)
    return size;
  settings.refuse(key, llvm::formatv("heads of size {0} are not supported; the size must be a "
                                     "multiple of 8, at most {1}, or else {2}",
                                     size, maxHeadSize, 2 * maxHeadSize));
  return std::clamp<int64_t>(size + size % 2, 2, maxHeadSize);
}

void deriveHeadSize(const Settings &settings, llvm::StringRef key, DecoderConfig &config) {
  if (config.hiddenSize % config.headCount != 0)
    settings.refuse(key, llvm::formatv("{0} heads do not divide the hidden size of {1}",
                                       config.headCount, config.hiddenSize));
  config.headSize = checkHeadSize(settings, key, config.hiddenSize / config.headCount);
}

void checkGroups(const Settings &settings, llvm::StringRef key, const DecoderConfig &config) {
  if (config.headCount % config.kvHeadCount != 0)
    settings.refuse(key, llvm::formatv("{0} query heads do not divide into {1} KV groups",
                                       config.headCount, config.kvHeadCount));
}

DecoderConfig readLlamaKeys(const Settings &settings, const Defaults &defaults) {
  auto size = [&](llvm::StringRef key, int64_t usual, int64_t most) {
    return settings.integer(key, 1, most).value_or(usual);
  };
  DecoderConfig config;
  config.vocabularySize = size("vocab_size", defaults.vocabularySize, maxVocabularySize);
  config.hiddenSize = size("hidden_size", defaults.hiddenSize, maxHiddenSize);
  config.intermediateSize =
      size("intermediate_size", defaults.intermediateSize, maxIntermediateSize);
  config.layerCount = size("num_hidden_layers", defaults.layerCount, maxLayers);

  config.headCount = size("num_attention_heads", defaults.headCount, maxHeads);
  config.kvHeadCount = settings.mentions("num_key_value_heads")
                           ? size("num_key_value_heads", config.headCount, maxHeads)
                           : defaults.kvHeadCount.value_or(config.headCount);
  checkGroups(settings, "num_key_value_heads", config);
  config.headSize =
      size("head_dim", defaults.headSize.value_or(config.hiddenSize / config.headCount), INT32_MAX);
  config.headSize = checkHeadSize(settings, "head_dim", config.headSize);

  config.normEpsilon = settings.number("rms_norm_eps").value_or(defaults.normEpsilon);
  config.tiedHead = readFlag(settings, "tie_word_embeddings", defaults.tiedHead);
  config.activation = readActivation(settings, defaults.activationKey, defaults.activation);
  config.assumedEosId = readEosId(settings, defaults.eosId);
  return config;
}

void readAttentionBias(const Settings &settings, DecoderConfig &config, bool usual) {
  config.qkvBias = config.outputBias = readFlag(settings, "attention_bias", usual);
}

Experts readExperts(const Settings &settings, Experts usual, const ExpertKeys &keys) {
  // The limits of llm.route.
  constexpr int64_t maxExperts = 1024, maxChoices = 16;
  auto read = [&](llvm::StringRef key, int64_t most, int64_t &number) {
    number = settings.integer(key, 1, most).value_or(number);
    if (number == 0)
      settings.refuse(key, "a mixture of experts needs it");
  };
  read(settings.mentions(keys.otherCount) ? keys.otherCount : keys.count, maxExperts, usual.count);
  read(keys.choices, maxChoices, usual.choices);
  read(keys.width, maxIntermediateSize, usual.width);
  if (usual.choices > usual.count)
    settings.refuse(keys.choices, llvm::formatv("there are only {0} experts", usual.count));
  return usual;
}

bool readFlag(const Settings &settings, llvm::StringRef key, bool usual) {
  return settings.flag(key).value_or(usual && !settings.mentions(key));
}

std::optional<float> readCap(const Settings &settings, llvm::StringRef key,
                             std::optional<float> usual) {
  if (!settings.mentions(key))
    return usual;
  return settings.positive(key);
}

std::optional<int64_t> readWindow(const Settings &settings, std::optional<int64_t> usual) {
  constexpr llvm::StringLiteral key = "sliding_window";
  return settings.mentions(key) ? settings.integer(key, 1, INT32_MAX) : usual;
}

std::optional<int64_t> readEosId(const Settings &settings, std::optional<int64_t> usual) {
  return settings.mentions("eos_token_id") ? std::nullopt : usual;
}

std::string readActivation(const Settings &settings, llvm::StringRef key, llvm::StringRef usual) {
  std::string name = settings.text(key).value_or(usual.str());
  if (!activations().contains(name))
    settings.refuse(key, "the supported activations are " +
                             llvm::join(llvm::make_first_range(activations()), ", "));
  return name;
}

int64_t readMaxPositions(const Settings &settings, int64_t usual) {
  return settings.integer("max_position_embeddings", 1, INT32_MAX).value_or(usual);
}

void readLayerTypes(const Settings &settings, std::optional<int64_t> window,
                    llvm::function_ref<bool(int64_t)> slides, DecoderConfig &config) {
  std::vector<std::string> types = settings.texts("layer_types");
  if (!types.empty() && std::ssize(types) != config.layerCount)
    return settings.refuse("layer_types", llvm::formatv("there are {0} layers", config.layerCount));
  for (int64_t layer = 0; layer < config.layerCount; ++layer) {
    bool hasWindow = types.empty() ? slides(layer) : types[layer] == "sliding_attention";
    if (!types.empty() && !hasWindow && types[layer] != "full_attention")
      settings.refuse("layer_types", types[layer] + " layers are not supported");
    if (hasWindow && !window)
      settings.refuse(types.empty() ? "sliding_window" : "layer_types",
                      "sliding_attention layers need a window, and this model has none");
    config.windows.push_back(hasWindow ? window.value_or(0) : 0);
  }
  if (llvm::count(config.windows, 0) == config.layerCount)
    config.windows.clear();
}

void giveAllLayers(const Settings &settings, std::optional<int64_t> window, DecoderConfig &config) {
  // The layers of such a family heed neither key, but the cache of transformers obeys both.
  if (!window && settings.isSet("sliding_window"))
    settings.refuse("sliding_window", "this family has no window");
  if (window && llvm::is_contained(settings.texts("layer_types"), "full_attention"))
    settings.refuse("layer_types", "this family gives every layer the window");
  readLayerTypes(settings, window, [&](int64_t) { return window.has_value(); }, config);
}

} // namespace diecast
