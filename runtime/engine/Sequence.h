// What is asked of the engine, and how far it has come.
#pragma once

#include "runtime/engine/Sampling.h"
#include "runtime/engine/Scoring.h"
#include "runtime/support/Result.h"

#include <chrono>
#include <string>

namespace diecast::runtime {

/// Whom a sequence belongs to.
struct Origin {
  /// A prefix is reused only by sequences of the scope that computed it.
  std::string scope = {};
  /// The sequences of one request, such as its `n` choices, have the same number. Between them they
  /// get one request's share of the slots. Without a number, a sequence is a request of its own.
  std::optional<uint64_t> request = {};
  /// Of the sequences that wait, those with the lowest number start first.
  int64_t priority = 0;
};

enum class Finish : uint8_t { Eos, Length, Cancelled, NotANumber, Unmatched };

struct Sequence {
  /// The prompt, and then each new token but a stopping EOS.
  std::vector<int32_t> ids;
  size_t promptTokens = 0;
  /// How many of the prompt's tokens did not need prefill.
  size_t cachedTokens = 0;
  /// The drafts that were verified, and those of them that became tokens.
  size_t draftedTokens = 0;
  size_t acceptedTokens = 0;
  /// If they were asked for: for each new token, and then for a stopping EOS.
  std::vector<Logprobs> logprobs;
  /// If they were asked for: for each token of the prompt but the first.
  std::vector<Logprobs> promptLogprobs;
  /// When it first got a slot. No decision depends on this.
  std::optional<std::chrono::steady_clock::time_point> admitted;
  std::optional<Finish> finish;
  /// The one of Sampling::stopIds that ended it. It counts as a stopping EOS.
  std::optional<int32_t> stopId;
  /// Why its grammar could not go on, if it is Unmatched.
  Error fault;

  std::span<const int32_t> newIds() const { return std::span(ids).subspan(promptTokens); }
};

} // namespace diecast::runtime
