// Reads both layouts of an EAGLE-3 head's settings into one.
#include "compiler/import/EagleConfig.h"

#include "compiler/import/Families.h"
#include "compiler/import/Keys.h"
#include "compiler/support/Failure.h"

namespace diecast {

constexpr llvm::StringLiteral layerIdsKey = "eagle_aux_hidden_state_layer_ids";

bool describesHead(const Settings &settings) {
  return settings.mentions("speculators_model_type") || settings.mentions("draft_vocab_size") ||
         llvm::any_of(settings.texts("architectures"),
                      [](llvm::StringRef name) { return name.contains_insensitive("eagle3"); });
}

/// The section that SpecForge and ModelOpt write. It counts the outputs of layers, not their
/// inputs.
static void readEagleSection(const Settings &section, EagleConfig &config) {
  if (config.modelLayers.empty())
    for (int64_t layer : section.integers(layerIdsKey))
      config.modelLayers.push_back(std::min(layer, maxLayers) + 1);
  for (const char *key :
       {"use_aux_hidden_state", "use_input_layernorm_in_first_layer", "use_last_layernorm"})
    if (section.flag(key) == false)
      section.refuse(key, "only a head that has this is supported");
  if (section.isSet("use_mtp_layernorm"))
    section.refuse("use_mtp_layernorm", "only a head without this is supported");
}

llvm::Expected<EagleConfig> readEagleConfig(const Settings &settings) {
  std::optional<std::string> kind = settings.text("speculators_model_type");
  if (kind && kind != "eagle3") {
    settings.refuse("speculators_model_type", "only eagle3 heads are supported");
    return settings.takeError();
  }
  if (settings.isSet("quantization_config"))
    settings.refuse("quantization_config", "use the head's original, which --quant quantizes");

  EagleConfig config;
  Settings layer = kind ? settings.section("transformer_layer_config") : settings;
  std::string family = layer.text("model_type").value_or(kind ? "qwen3" : "llama");
  if (family == "llama" || family == "qwen3")
    config.decoder = families().at(family)(layer);
  else
    layer.refuse("model_type", "the layers of a head must be those of llama or qwen3");
  config.decoder.family = "eagle3";
  config.draftVocabularySize = settings.integer("draft_vocab_size", 1, maxVocabularySize)
                                   .value_or(kind ? 32000 : config.decoder.vocabularySize);
  config.modelHiddenSize =
      settings.integer("target_hidden_size", 1, maxHiddenSize).value_or(config.decoder.hiddenSize);
  config.modelLayers = settings.integers(layerIdsKey);
  config.modelArchitectures =
      settings.section("speculators_config").section("verifier").texts("architectures");
  config.normBeforeResidual = readFlag(settings, "norm_before_residual", false);
  config.normBeforeFc = readFlag(settings, "norm_before_fc", false);
  config.fcNorm = readFlag(settings, "fc_norm", false);
  config.normOutput = readFlag(settings, "norm_output", false);
  readEagleSection(settings.section("eagle_config"), config);
  DIECAST_CHECK(settings.takeError());
  return config;
}

} // namespace diecast
