// The settings of generation, as the command line and a line of --prompts give them.
#pragma once

#include "runtime/engine/Sampling.h"
#include "runtime/format/Manifest.h"
#include "runtime/grammar/Constraint.h"
#include "runtime/support/Result.h"

#include <string_view>

namespace diecast::runtime {

/// What is not set takes the model's default.
struct GenerationSettings {
  std::optional<int64_t> maxTokens;
  std::optional<int64_t> minTokens;
  std::optional<double> temperature;
  std::optional<int64_t> topK;
  std::optional<double> topP;
  std::optional<double> minP;
  std::optional<double> repetitionPenalty;
  std::optional<double> frequencyPenalty;
  std::optional<double> presencePenalty;
  std::map<int32_t, double> biases;
  std::optional<int32_t> logprobs;
  std::optional<uint64_t> seed;
  bool ignoreEos = false;
  std::vector<std::string> stops;
  std::optional<grammar::Constraint> constraint;
  std::vector<int32_t> stopIds;
  bool skipsSpecialTokens = true;
};

// These fail with a description of what they expect, for NaN too.

/// Whether `key`, such as "top_p", names a setting that `setNumber` takes.
bool isNumberSetting(std::string_view key);
Status setNumber(GenerationSettings &settings, std::string_view key, double value);
Status setBias(GenerationSettings &settings, std::string_view id, double value);

/// OpenAI's seeds have a sign. As in vLLM and llama.cpp, -1 asks for a random one.
void setSignedSeed(GenerationSettings &settings, int64_t seed);

/// The seed is 0 if it is not set.
Sampling applyDefaults(const GenerationSettings &settings, const format::Manifest &manifest);
/// The defaults that `applyDefaults` takes and that matter, such as "temperature 0.6, top_p 0.9".
std::string describeDefaults(const GenerationSettings &settings,
                             const format::SamplingDefaults &defaults);

} // namespace diecast::runtime
