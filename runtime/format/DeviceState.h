// The records in device memory that both the generated kernels and the runtime touch.
#pragma once

#include <cstdint>

namespace diecast::format {

/// Positions in one page of a KV cache.
constexpr int32_t pageSize = 64;

/// The most alternatives that a draw reports.
constexpr int32_t topLogprobsLimit = 20;

/// The sequence in one slot. The host writes this before each prefill chunk; from then on the
/// sampler keeps it current. The initial values make a greedy draw.
struct SequenceState {
  /// Position of the step's first token, which is also the number of cached positions.
  int32_t position = 0;
  /// Tokens in the step. The sampler sets 1, or 0 once the sequence has finished: a step that was
  /// queued ahead then changes neither the caches, nor this record, nor the results.
  int32_t count = 0;
  /// The id that a decode step takes.
  int32_t token = 0;
  /// Tokens sampled so far. It counts the random numbers, and indexes the result ring.
  int32_t draws = 0;
  /// The sequence finishes when `draws` reaches this. The host keeps it within the context.
  int32_t drawLimit = 1;
  /// Whether an EOS id finishes the sequence. Flags are 0 or 1.
  int32_t stopAtEos = 0;

  /// Whether the slot's row of the Biases counts.
  int32_t hasBiases = 0;
  /// Whether the penalties apply. Only then is the slot's row of the History read and kept current.
  int32_t hasPenalties = 0;
  float repetitionPenalty = 1;
  float frequencyPenalty = 0;
  float presencePenalty = 0;

  /// 0 is greedy.
  float temperature = 0;
  uint32_t seedLow = 0;
  uint32_t seedHigh = 0;

  /// Whether the next three apply, which needs a temperature.
  int32_t truncates = 0;
  /// 0 is off.
  int32_t topK = 0;
  /// Off is above 1, where rounding cannot reach it.
  float topP = 2;
  /// Off is -inf.
  float logMinP = 0;

  /// How many alternatives to report; -1 for not even the drawn token's log-probability.
  int32_t logprobs = -1;
};

/// An element of the History has this bit for a token of the prompt, and counts outputs above it.
constexpr int32_t historyInPrompt = 1;
constexpr int32_t historyPerOutput = 2;

/// The Roster is a word that counts the sequences of a step, and then the slot of each.
constexpr int32_t rosterCountWord = 0;
constexpr int32_t rosterSlotsWord = 1;

enum class StepStatus : uint8_t { Running, Eos, Limit, NotANumber };

/// What the sampler tells the host about draw d, at d % resultRingSize in the ring of its slot.
struct StepResult {
  int32_t token;
  /// A StepStatus. Anything but Running finishes the sequence.
  int32_t status;
  /// The rest is written only as far as `SequenceState::logprobs` asks.
  float logprob;
  int32_t topTokens[topLogprobsLimit];
  float topLogprobs[topLogprobsLimit];
};

constexpr int32_t resultRingSize = 4;

} // namespace diecast::format
