// The limits keep every step of the sampler finite in f32.
#include "runtime/commands/Settings.h"

#include "runtime/support/Text.h"

#include <charconv>
#include <cmath>

namespace diecast::runtime {
namespace {

constexpr double largestAdjustment = 1e9;

struct NumberSetting {
  std::string_view key;
  std::optional<double> GenerationSettings::*member;
  double least;
  double most;
};

constexpr NumberSetting numberSettings[] = {
    {"temperature", &GenerationSettings::temperature, 0, std::numeric_limits<double>::max()},
    {"top_p", &GenerationSettings::topP, 0, 1},
    {"min_p", &GenerationSettings::minP, 0, 1},
    {"repetition_penalty", &GenerationSettings::repetitionPenalty, 1 / largestAdjustment,
     largestAdjustment},
    {"frequency_penalty", &GenerationSettings::frequencyPenalty, -largestAdjustment,
     largestAdjustment},
    {"presence_penalty", &GenerationSettings::presencePenalty, -largestAdjustment,
     largestAdjustment},
};

} // namespace

bool isNumberSetting(std::string_view key) {
  return std::ranges::count(numberSettings, key, &NumberSetting::key) != 0;
}

Status setNumber(GenerationSettings &settings, std::string_view key, double value) {
  const NumberSetting &setting = *std::ranges::find(numberSettings, key, &NumberSetting::key);
  if (value >= setting.least && value <= setting.most) {
    settings.*setting.member = value;
    return ok();
  }
  if (setting.most > largestAdjustment)
    return fail("a number that is ", setting.least, " or more");
  return fail("a number from ", setting.least, " to ", setting.most);
}

Status setBias(GenerationSettings &settings, std::string_view id, double value) {
  int32_t token = 0;
  auto [end, error] = std::from_chars(id.begin(), id.end(), token);
  if (error != std::errc() || end != id.end() || std::isnan(value) ||
      std::abs(value) > largestAdjustment)
    return fail("a token id and a number from ", -largestAdjustment, " to ", largestAdjustment);
  settings.biases[token] = value;
  return ok();
}

void setSignedSeed(GenerationSettings &settings, int64_t seed) {
  settings.seed = seed == -1 ? std::nullopt : std::optional(static_cast<uint64_t>(seed));
}

static std::vector<Suppression> suppressionsFor(const GenerationSettings &settings,
                                                const format::Manifest &manifest) {
  const format::SamplingDefaults &defaults = manifest.sampling;
  std::vector<int64_t> endingIds = manifest.eosIds;
  endingIds.insert(endingIds.end(), settings.stopIds.begin(), settings.stopIds.end());
  std::vector<Suppression> all = {{defaults.suppressedIds, INT64_MAX},
                                  {defaults.suppressedFirstIds, 1},
                                  {endingIds, settings.minTokens.value_or(defaults.minTokens)}};
  std::erase_if(all, [](const Suppression &each) { return each.ids.empty() || each.draws == 0; });
  return all;
}

Sampling applyDefaults(const GenerationSettings &settings, const format::Manifest &manifest) {
  const format::SamplingDefaults &defaults = manifest.sampling;
  std::optional<int64_t> maxTokens = settings.maxTokens ? settings.maxTokens : defaults.maxTokens;
  return {.maxTokens = maxTokens.value_or(Sampling().maxTokens),
          .maxLength = maxTokens ? std::nullopt : defaults.maxLength,
          .temperature = settings.temperature.value_or(defaults.temperature),
          .seed = settings.seed.value_or(0),
          .ignoreEos = settings.ignoreEos,
          .stopIds = settings.stopIds,
          .topK = settings.topK.value_or(defaults.topK),
          .topP = settings.topP.value_or(defaults.topP),
          .minP = settings.minP.value_or(defaults.minP),
          .repetitionPenalty = settings.repetitionPenalty.value_or(defaults.repetitionPenalty),
          .frequencyPenalty = settings.frequencyPenalty.value_or(0),
          .presencePenalty = settings.presencePenalty.value_or(0),
          .biases = settings.biases,
          .suppressions = suppressionsFor(settings, manifest),
          .logprobs = settings.logprobs};
}

std::string describeDefaults(const GenerationSettings &settings,
                             const format::SamplingDefaults &defaults) {
  std::string list;
  auto add = [&](bool matters, const auto &...words) {
    if (matters)
      list += concat(list.empty() ? "" : ", ", words...);
  };
  bool draws = settings.temperature.value_or(defaults.temperature) != 0;
  add(!settings.temperature, "temperature ", defaults.temperature, draws ? "" : " (greedy)");
  add(draws && !settings.topK && defaults.topK > 0, "top_k ", defaults.topK);
  add(draws && !settings.topP && defaults.topP < 1, "top_p ", defaults.topP);
  add(draws && !settings.minP && defaults.minP > 0, "min_p ", defaults.minP);
  add(!settings.repetitionPenalty && defaults.repetitionPenalty != 1, "repetition_penalty ",
      defaults.repetitionPenalty);
  add(!settings.minTokens && defaults.minTokens > 0, "min_new_tokens ", defaults.minTokens);
  if (!settings.maxTokens && defaults.maxTokens)
    add(true, "max_new_tokens ", *defaults.maxTokens);
  else if (!settings.maxTokens && defaults.maxLength)
    add(true, "max_length ", *defaults.maxLength);
  return list;
}

} // namespace diecast::runtime
