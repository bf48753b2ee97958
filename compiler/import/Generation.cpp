// Reads generation_config.json. A setting that it leaves out is off.
#include "compiler/import/Generation.h"

#include "compiler/import/InputFile.h"
#include "compiler/import/Settings.h"
#include "compiler/support/Failure.h"

namespace diecast {
namespace {

constexpr const char *honouredKeys[] = {"begin_suppress_tokens",
                                        "do_sample",
                                        "max_length",
                                        "max_new_tokens",
                                        "min_new_tokens",
                                        "min_p",
                                        "repetition_penalty",
                                        "suppress_tokens",
                                        "temperature",
                                        "top_k",
                                        "top_p"};

/// A setting of transformers that changes the output, and that Diecast does not implement.
struct UnsupportedSetting {
  const char *key;
  /// The number that switches it off. Without one, any value that Python calls false does.
  std::optional<double> neutral = {};
  bool needsSampling = false;
  /// Whether it names tokens, so that 0 is a value like any other.
  bool isId = false;
};

constexpr UnsupportedSetting unsupportedSettings[] = {
    {"bad_words_ids"},
    {"constraints"},
    {"dola_layers"},
    {"encoder_no_repeat_ngram_size"},
    {"encoder_repetition_penalty", 1},
    {.key = "epsilon_cutoff", .needsSampling = true},
    {.key = "eta_cutoff", .needsSampling = true},
    {"exponential_decay_length_penalty"},
    {"force_words_ids"},
    {.key = "forced_bos_token_id", .isId = true},
    {.key = "forced_eos_token_id", .isId = true},
    {"guidance_scale", 1},
    {"max_time"},
    {"min_length"},
    {"no_repeat_ngram_size"},
    {"num_beams", 1},
    {"penalty_alpha"},
    {"sequence_bias"},
    {"stop_strings"},
    {"token_healing"},
    {.key = "top_h", .needsSampling = true},
    {.key = "typical_p", .neutral = 1, .needsSampling = true},
    {"watermarking_config"},
};

class GenerationReader {
public:
  GenerationReader(const Settings &settings, llvm::ArrayRef<std::string> ignoredKeys)
      : settings(settings), ignoredKeys(ignoredKeys) {}

  format::SamplingDefaults read() {
    bool samples = holder("do_sample").flag("do_sample").value_or(false);
    if (samples)
      readDistribution();
    sampling.repetitionPenalty =
        holder("repetition_penalty").positive("repetition_penalty").value_or(1);
    readLengths();
    sampling.suppressedIds = holder("suppress_tokens").integers("suppress_tokens");
    sampling.suppressedFirstIds = holder("begin_suppress_tokens").integers("begin_suppress_tokens");
    for (const UnsupportedSetting &setting : unsupportedSettings)
      if ((samples || !setting.needsSampling) && isOn(setting))
        settings.refuse(setting.key,
                        llvm::formatv("Diecast does not implement it; to generate without it, add "
                                      "--ignore-setting {0}",
                                      setting.key));
    return sampling;
  }

private:
  /// The settings in which to look for `key`, which are empty if it is ignored.
  const Settings &holder(llvm::StringRef key) const {
    return llvm::is_contained(ignoredKeys, key) ? none : settings;
  }

  std::optional<int64_t> count(const char *key, int64_t least) const {
    return holder(key).integer(key, least, INT64_MAX);
  }

  bool isOn(const UnsupportedSetting &setting) const {
    const Settings &own = holder(setting.key);
    if (setting.isId)
      return !own.integers(setting.key).empty();
    // Every prompt has a token, and min_new_tokens overrides this.
    if (setting.key == llvm::StringRef("min_length"))
      return own.number(setting.key) > 1 && !count("min_new_tokens", 0);
    return setting.neutral ? own.number(setting.key).value_or(*setting.neutral) != setting.neutral
                           : own.isSet(setting.key);
  }

  void readDistribution() {
    sampling.temperature = holder("temperature").number("temperature").value_or(1);
    // Other engines write -1 for "off".
    sampling.topK = std::clamp<int64_t>(count("top_k", -1).value_or(0), 0, INT32_MAX);
    auto probability = [&](const char *key, double usual) {
      double value = holder(key).number(key).value_or(usual);
      if (value > 1)
        settings.refuse(key, "it must be at most 1");
      return value;
    };
    sampling.topP = probability("top_p", 1);
    sampling.minP = probability("min_p", 0);
  }

  void readLengths() {
    // Transformers used to save its own default along with the model's settings.
    constexpr int64_t savedDefaultLength = 20;
    sampling.maxTokens = count("max_new_tokens", 1);
    sampling.minTokens = count("min_new_tokens", 0).value_or(0);
    if (std::optional<int64_t> length = count("max_length", 0); length != savedDefaultLength)
      sampling.maxLength = length;
  }

  const Settings &settings;
  llvm::ArrayRef<std::string> ignoredKeys;
  Settings none;
  format::SamplingDefaults sampling;
};

} // namespace

llvm::Expected<GenerationConfig> readGenerationConfig(const Settings &config,
                                                      llvm::StringRef folder,
                                                      llvm::ArrayRef<std::string> ignoredKeys) {
  std::string path = joinPath(folder, "generation_config.json");
  llvm::Expected<Settings> own = isPresent(path) ? Settings::read(path) : config;
  if (!own)
    return own.takeError();
  GenerationConfig generation{config.integers("eos_token_id"),
                              GenerationReader(*own, ignoredKeys).read()};
  llvm::append_range(generation.eosIds, own->integers("eos_token_id"));
  llvm::append_range(generation.eosIds, config.section("text_config").integers("eos_token_id"));
  DIECAST_CHECK(llvm::joinErrors(config.takeError(), own->takeError()));
  return generation;
}

llvm::Expected<GenerationConfig> readGenerationKeys(const Settings &settings,
                                                    llvm::ArrayRef<std::string> ignoredKeys) {
  GenerationConfig generation{settings.integers("eos_token_id"),
                              GenerationReader(settings, ignoredKeys).read()};
  DIECAST_CHECK(settings.takeError());
  return generation;
}

std::vector<std::string> generationKeys() {
  std::vector<std::string> keys(std::begin(honouredKeys), std::end(honouredKeys));
  for (const UnsupportedSetting &setting : unsupportedSettings)
    keys.emplace_back(setting.key);
  return keys;
}

} // namespace diecast
