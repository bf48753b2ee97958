// Settings that would change nothing are switched off here, so that they cost the device nothing.
#include "runtime/engine/Sampling.h"

#include <algorithm>
#include <cmath>

namespace diecast::runtime {

/// Below this, dividing a logit by the temperature could overflow. The draw is the greedy one.
constexpr double smallestTemperature = 1e-30;

format::SequenceState stateFor(const Sampling &sampling) {
  format::SequenceState state;
  state.logprobs = sampling.logprobs.value_or(-1);
  state.hasBiases = !sampling.biases.empty() || !sampling.suppressions.empty();
  state.hasMask = sampling.grammar != nullptr;
  state.repetitionPenalty = static_cast<float>(sampling.repetitionPenalty);
  state.frequencyPenalty = static_cast<float>(sampling.frequencyPenalty);
  state.presencePenalty = static_cast<float>(sampling.presencePenalty);
  state.hasPenalties =
      state.repetitionPenalty != 1 || state.frequencyPenalty != 0 || state.presencePenalty != 0;
  if (sampling.temperature < smallestTemperature)
    return state;

  state.temperature = static_cast<float>(std::min(sampling.temperature, 1 / smallestTemperature));
  state.seedLow = static_cast<uint32_t>(sampling.seed);
  state.seedHigh = static_cast<uint32_t>(sampling.seed >> 32);
  state.topK = static_cast<int32_t>(std::clamp<int64_t>(sampling.topK, 0, INT32_MAX));
  if (sampling.topP < 1)
    state.topP = static_cast<float>(sampling.topP);
  state.logMinP = static_cast<float>(std::log(sampling.minP));
  state.truncates = state.topK > 0 || sampling.topP < 1 || sampling.minP > 0;
  return state;
}

std::vector<int32_t> historyOf(std::span<const int32_t> ids, size_t promptTokens, size_t width) {
  std::vector<int32_t> row(width);
  for (int32_t id : ids.first(promptTokens))
    row[id] = format::historyInPrompt;
  for (int32_t id : ids.subspan(promptTokens))
    row[id] += format::historyPerOutput;
  return row;
}

std::vector<float> biasesOf(const Sampling &sampling, int64_t draw, size_t width) {
  std::vector<float> row(width);
  for (auto [id, bias] : sampling.biases)
    row[id] = static_cast<float>(bias);
  for (const Suppression &suppression : sampling.suppressions)
    if (draw < suppression.draws)
      for (int64_t id : suppression.ids)
        row[id] = -INFINITY;
  return row;
}

bool changesBiases(const Sampling &sampling, int64_t from, int64_t to) {
  return std::ranges::any_of(sampling.suppressions, [&](const Suppression &suppression) {
    return from < suppression.draws && suppression.draws <= to;
  });
}

} // namespace diecast::runtime
