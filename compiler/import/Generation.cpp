// Reads generation_config.json. A setting that it leaves out is off.
#include "compiler/import/Generation.h"

#include "compiler/import/InputFile.h"
#include "compiler/import/Settings.h"
#include "compiler/support/Failure.h"

namespace diecast {

/// Lists the settings that change the output but have no field, so that the artifact can say so.
static void listOthers(const Settings &settings, bool samples, std::vector<std::string> &others) {
  auto listUnless = [&](const char *key, double neutral) {
    if (settings.number(key).value_or(neutral) != neutral)
      others.push_back(key + (" " + settings.show(key)));
  };
  listUnless("num_beams", 1);
  listUnless("guidance_scale", 1);
  listUnless("encoder_repetition_penalty", 1);
  if (samples)
    listUnless("typical_p", 1);

  std::vector<const char *> offWhenEmpty = {
      "bad_words_ids",       "begin_suppress_tokens", "exponential_decay_length_penalty",
      "forced_bos_token_id", "forced_eos_token_id",   "min_length",
      "min_new_tokens",      "no_repeat_ngram_size",  "penalty_alpha",
      "sequence_bias",       "stop_strings",          "suppress_tokens",
      "watermarking_config"};
  if (samples)
    llvm::append_values(offWhenEmpty, "epsilon_cutoff", "eta_cutoff", "top_h");
  for (const char *key : offWhenEmpty)
    if (settings.isSet(key))
      others.push_back(key + (" " + settings.show(key)));
}

static format::SamplingDefaults readSampling(const Settings &settings) {
  format::SamplingDefaults sampling;
  sampling.repetitionPenalty = settings.positive("repetition_penalty").value_or(1);
  bool samples = settings.flag("do_sample").value_or(false);
  if (samples) {
    sampling.temperature = settings.number("temperature").value_or(1);
    // Other engines write -1 for "off".
    sampling.topK = std::max<int64_t>(settings.integer("top_k", -1, INT32_MAX).value_or(0), 0);
    auto probability = [&](const char *key, double usual) {
      double value = settings.number(key).value_or(usual);
      if (value > 1)
        settings.refuse(key, "it must be at most 1");
      return value;
    };
    sampling.topP = probability("top_p", 1);
    sampling.minP = probability("min_p", 0);
  }
  listOthers(settings, samples, sampling.others);
  return sampling;
}

llvm::Expected<GenerationConfig> readGenerationConfig(const Settings &config,
                                                      llvm::StringRef folder) {
  std::string path = joinPath(folder, "generation_config.json");
  llvm::Expected<Settings> own = isPresent(path) ? Settings::read(path) : config;
  if (!own)
    return own.takeError();
  GenerationConfig generation{config.integers("eos_token_id"), readSampling(*own)};
  llvm::append_range(generation.eosIds, own->integers("eos_token_id"));
  llvm::append_range(generation.eosIds, config.section("text_config").integers("eos_token_id"));
  DIECAST_CHECK(llvm::joinErrors(config.takeError(), own->takeError()));
  return generation;
}

} // namespace diecast
