// The records in device memory that both the generated kernels and the runtime touch.
#pragma once

#include <cstdint>

namespace diecast::format {

/// Positions in one page of a KV cache.
constexpr int32_t pageSize = 64;

/// The host writes this before each prefill chunk; from then on the sampler keeps it current.
struct SequenceState {
  /// Position of the step's first token, which is also the number of cached positions.
  int32_t position;
  /// Tokens in the step. The sampler sets 1, or 0 once the sequence has finished: a step that was
  /// queued ahead then changes neither the caches, nor this record, nor the results.
  int32_t count;
  /// Tokens sampled so far. It counts the random numbers, and indexes the result ring.
  int32_t draws;
  /// The sequence finishes when `draws` reaches this. The host keeps it within the context.
  int32_t drawLimit;
  /// Whether an EOS id finishes the sequence: 0 or 1.
  int32_t stopAtEos;
  /// 0 is greedy.
  float temperature;
  uint32_t seedLow;
  uint32_t seedHigh;
};

enum class StepStatus : uint8_t { Running, Eos, Limit, NotANumber };

/// What the sampler tells the host about draw d, in slot d % resultRingSize of the ring.
struct StepResult {
  int32_t token;
  /// A StepStatus. Anything but Running finishes the sequence.
  int32_t status;
};

constexpr int32_t resultRingSize = 8;

} // namespace diecast::format
