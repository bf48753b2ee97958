// RoPE frequencies, rounded to f32 at the steps where transformers rounds them: an error in the
// last place of a frequency is multiplied by the position.
#include "compiler/import/Rope.h"

#include "llvm/Support/FormatVariadic.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace diecast {

static double requiredFactor(const Settings &parameters, llvm::StringRef key) {
  std::optional<double> value = parameters.positive(key);
  if (!value)
    parameters.refuse(key, "this kind of RoPE needs it");
  return value.value_or(1);
}

/// Slows the waves that are long against the original context, and blends those in between.
static void applyLlama3(Rope &rope, const Settings &parameters, double originalPositions) {
  float factor = requiredFactor(parameters, "factor");
  double low = requiredFactor(parameters, "low_freq_factor");
  double high = requiredFactor(parameters, "high_freq_factor");
  if (high < low)
    parameters.refuse("high_freq_factor", "it must not be below low_freq_factor");
  for (float &frequency : rope.frequencies) {
    // torch divides a scalar by a tensor through the tensor's reciprocal.
    float wavelength = 1 / frequency * static_cast<float>(2 * std::numbers::pi);
    if (wavelength > static_cast<float>(originalPositions / low)) {
      frequency /= factor;
    } else if (wavelength >= static_cast<float>(originalPositions / high)) {
      float turns = 1 / wavelength * static_cast<float>(originalPositions);
      float blend = (turns - static_cast<float>(low)) / static_cast<float>(high - low);
      frequency = (1 - blend) * frequency / factor + blend * frequency;
    }
  }
}

static double yarnAmplitude(const Settings &parameters, double factor) {
  if (auto stated = parameters.positive("attention_factor"))
    return *stated;
  auto gain = [&](double weight) { return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1; };
  double own = parameters.number("mscale").value_or(0);
  double overall = parameters.number("mscale_all_dim").value_or(0);
  return own != 0 && overall != 0 ? gain(own) / gain(overall) : gain(1);
}

static void applyYarn(Rope &rope, const Settings &parameters, double originalPositions, double base,
                      llvm::ArrayRef<float> periods) {
  double factor = parameters.positive("factor").value_or(rope.positionLimit / originalPositions);
  double headSize = 2.0 * periods.size();
  auto pairThatTurns = [&](llvm::StringRef key, double usual) {
    double turns = parameters.isSet(key) ? parameters.positive(key).value_or(usual) : usual;
    return headSize * std::log(originalPositions / (turns * 2 * std::numbers::pi)) /
           (2 * std::log(base));
  };
  double first = pairThatTurns("beta_fast", 32);
  double last = pairThatTurns("beta_slow", 1);
  if (parameters.flag("truncate").value_or(!parameters.mentions("truncate"))) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, headSize - 1);
  float span = first == last ? 0.001 : last - first;

  for (auto [pair, frequency] : llvm::enumerate(rope.frequencies)) {
    float kept = 1 - std::clamp((pair - static_cast<float>(first)) / span, 0.0F, 1.0F);
    float slowed = 1 / (static_cast<float>(factor) * periods[pair]);
    frequency = slowed * (1 - kept) + frequency * kept;
  }
  rope.amplitude = yarnAmplitude(parameters, factor);
  // Users turn YaRN on to reach this length, and often leave max_position_embeddings as it was.
  rope.positionLimit = std::max<int64_t>(rope.positionLimit,
                                         std::min<double>(factor * originalPositions, INT32_MAX));
}

/// Past the original length, transformers turns every position, early ones too, by another table.
/// No cached key would be right any more, so the context ends there.
static void applyLongrope(Rope &rope, const Settings &parameters, double originalPositions,
                          llvm::ArrayRef<float> periods) {
  std::vector<double> factors = parameters.positives("short_factor");
  if (factors.size() != periods.size())
    return parameters.refuse("short_factor",
                             llvm::formatv("it must be a list of {0} numbers", periods.size()));
  for (auto [frequency, factor, period] : llvm::zip_equal(rope.frequencies, factors, periods))
    frequency = 1 / (static_cast<float>(factor) * period);
  double factor = parameters.positive("factor").value_or(rope.positionLimit / originalPositions);
  rope.amplitude =
      parameters.positive("attention_factor")
          .value_or(factor <= 1 ? 1
                                : std::sqrt(1 + std::log(factor) / std::log(originalPositions)));
  if (originalPositions < rope.positionLimit) {
    rope.positionLimit = std::max(originalPositions, 1.0);
    rope.limitReason = "past that, longrope would change the keys that are already cached";
  }
}

constexpr llvm::StringLiteral shareKey = "partial_rotary_factor";

/// The frequencies are those of a whole head, but only the fastest pairs are turned.
static void applyProportional(Rope &rope, const Settings &parameters, double share) {
  if (share > 1)
    parameters.refuse(shareKey, "it must be at most 1");
  float factor = parameters.positive("factor").value_or(1);
  auto turned = static_cast<size_t>(std::min(share, 1.0) * rope.frequencies.size());
  for (auto [pair, frequency] : llvm::enumerate(rope.frequencies))
    frequency = pair < turned ? frequency / factor : 0;
}

static int64_t turnedColumns(const Settings &holder, double share, int64_t headSize,
                             bool allowsPartial) {
  auto columns = static_cast<int64_t>(headSize * std::min(share, 2.0));
  if (share != 1 && !allowsPartial)
    holder.refuse(shareKey, "this family rotates whole heads");
  else if (columns == 0 || columns % 2 != 0 || columns > headSize)
    holder.refuse(shareKey,
                  llvm::formatv("it must pick an even number of a head's {0} elements", headSize));
  else
    return columns;
  return headSize;
}

static Rope computeRope(const Settings &config, const Settings &parameters, double base,
                        int64_t headSize, int64_t maxPositions, const RopeRules &rules) {
  Rope rope;
  rope.positionLimit = maxPositions;
  std::vector<float> periods;
  llvm::StringRef kindKey = parameters.isSet("rope_type") ? "rope_type" : "type";
  std::string kind = parameters.text(kindKey).value_or("default");
  const Settings &holder = parameters.mentions(shareKey) ? parameters : config;
  double share =
      holder.positive(shareKey).value_or(holder.mentions(shareKey) ? 1 : rules.usualShare);
  int64_t columns = kind == "proportional"
                        ? headSize
                        : turnedColumns(holder, share, headSize, rules.allowsPartial);
  for (int64_t column = 0; column < columns; column += 2) {
    float exponent = static_cast<float>(column) / static_cast<float>(columns);
    periods.push_back(std::pow(static_cast<double>(static_cast<float>(base)), exponent));
    rope.frequencies.push_back(1 / periods.back());
  }

  auto originalPositions = [&] {
    return rules.originalPositions
               ? *rules.originalPositions
               : parameters.positive("original_max_position_embeddings").value_or(maxPositions);
  };
  if (kind == "longrope" || llvm::is_contained(rules.namesOfLongrope, kind)) {
    applyLongrope(rope, parameters, originalPositions(), periods);
  } else if (kind == "linear") {
    float factor = requiredFactor(parameters, "factor");
    for (float &frequency : rope.frequencies)
      frequency /= factor;
  } else if (kind == "llama3") {
    applyLlama3(rope, parameters, originalPositions());
  } else if (kind == "proportional") {
    applyProportional(rope, parameters, share);
  } else if (kind == "yarn") {
    applyYarn(rope, parameters, originalPositions(), base, periods);
  } else if (kind != "default") {
    parameters.refuse(
        kindKey,
        "the supported kinds of RoPE are default, linear, llama3, longrope, proportional and yarn");
  } else if (!parameters.isSet(kindKey) && parameters.positive("factor").value_or(1) != 1) {
    parameters.refuse("rope_type", "a factor needs it: linear, llama3, longrope or yarn");
  }
  if (!std::isfinite(rope.amplitude) ||
      !llvm::all_of(rope.frequencies, [](float frequency) { return std::isfinite(frequency); }))
    (parameters.mentions("rope_theta") ? parameters : config)
        .refuse("rope_theta",
                "with the other settings of RoPE it gives numbers that are not finite");
  return rope;
}

static llvm::StringRef parametersKey(const Settings &config) {
  return config.isSet("rope_scaling") ? "rope_scaling" : "rope_parameters";
}

Settings ropeParameters(const Settings &config, const RopeRules &rules) {
  Settings stated = config.section(parametersKey(config));
  return config.holdsSection(parametersKey(config)) || rules.usualParameters.keys().empty()
             ? stated
             : rules.usualParameters;
}

Rope readRope(const Settings &config, int64_t headSize, int64_t maxPositions, RopeRules rules) {
  Settings parameters = ropeParameters(config, rules);
  if (parameters.mentions("full_attention") || parameters.mentions("sliding_attention"))
    config.refuse(parametersKey(config), "this family has no RoPE settings per layer type");

  std::optional<double> stated = parameters.positive("rope_theta");
  double base = stated ? *stated : config.positive("rope_theta").value_or(rules.usualBase);
  // Beside rope_scaling, transformers drops rope_parameters, and with it the base.
  if (auto dropped = config.section("rope_parameters").positive("rope_theta");
      dropped && *dropped != base)
    config.refuse("rope_scaling", "rope_parameters is set too, with another rope_theta; move the "
                                  "scaling into rope_parameters");
  if (config.isSet("original_max_position_embeddings"))
    rules.originalPositions = config.positive("original_max_position_embeddings");
  return computeRope(config, parameters, base, headSize, maxPositions, rules);
}

std::pair<Rope, Rope> readRopeByLayerType(const Settings &config, int64_t maxPositions,
                                          const RopeOfLayerType &ofFull,
                                          const RopeOfLayerType &ofWindow) {
  Settings byType = config.section("rope_parameters");
  for (const std::string &key : byType.keys())
    if (key != "full_attention" && key != "sliding_attention")
      byType.refuse(key, "this family takes it under full_attention or sliding_attention");
  Settings full = config.holdsSection("rope_parameters") ? byType.section("full_attention")
                                                         : ofFull.rules.usualParameters;
  if (config.isSet("rope_scaling")) {
    if (byType.isSet("full_attention"))
      config.refuse("rope_scaling", "rope_parameters is set too; move the scaling into "
                                    "rope_parameters.full_attention");
    full = config.section("rope_scaling");
    // The older spelling never outweighs the rope_type that transformers starts from.
    if (full.isSet("type") && !full.isSet("rope_type"))
      full.refuse("type", "transformers ignores it in this family; call it rope_type");
  }
  auto read = [&](const Settings &parameters, const RopeOfLayerType &type) {
    return computeRope(config, parameters,
                       parameters.positive("rope_theta").value_or(type.rules.usualBase),
                       type.headSize, maxPositions, type.rules);
  };
  std::pair ropes(read(full, ofFull), read(byType.section("sliding_attention"), ofWindow));
  if (!ropes.second.limitReason.empty())
    byType.refuse("sliding_attention", "longrope is not supported there");
  return ropes;
}

} // namespace diecast
