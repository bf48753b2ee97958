// What a request asks of the sampler, and how the device is told.
#pragma once

#include "runtime/format/DeviceState.h"

#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace diecast::grammar {
struct Grammar;
} // namespace diecast::grammar

namespace diecast::runtime {

/// Ids that a sequence cannot draw in its first `draws` draws.
struct Suppression {
  std::vector<int64_t> ids;
  int64_t draws = 0;
};

/// Each initial value switches its setting off.
struct Sampling {
  /// The end of the context lowers this.
  int64_t maxTokens = std::numeric_limits<int64_t>::max();
  /// Limits the prompt and the new tokens together, unless the prompt alone reaches it.
  std::optional<int64_t> maxLength = {};
  /// 0 is greedy.
  double temperature = 0;
  uint64_t seed = 0;
  bool ignoreEos = false;
  /// These end the sequence as an EOS does, even with `ignoreEos`.
  std::vector<int32_t> stopIds = {};
  int64_t topK = 0;
  double topP = 1;
  double minP = 0;
  double repetitionPenalty = 1;
  double frequencyPenalty = 0;
  double presencePenalty = 0;
  std::map<int32_t, double> biases = {};
  std::vector<Suppression> suppressions = {};
  /// How many of the likeliest tokens to report beside each new one.
  std::optional<int32_t> logprobs = {};
  /// Whether the prompt's tokens get them too. Such a prompt reuses no prefix.
  bool scoresPrompt = false;
  /// What the new tokens are held to.
  std::shared_ptr<const grammar::Grammar> grammar = {};
};

/// The state of a sequence before its first draw.
format::SequenceState stateFor(const Sampling &sampling);

/// Rows of `width` for the History and the Biases.
std::vector<int32_t> historyOf(std::span<const int32_t> ids, size_t promptTokens, size_t width);
/// `draw` counts the sequence's draws from 0.
std::vector<float> biasesOf(const Sampling &sampling, int64_t draw, size_t width);
/// Whether the biases change after the draw `from`, and up to the draw `to`.
bool changesBiases(const Sampling &sampling, int64_t from, int64_t to);

} // namespace diecast::runtime
