// The records in device memory that both the generated kernels and the runtime touch.
#pragma once

#include <cstdint>

namespace diecast::format {

/// Positions in one page of a KV cache.
constexpr int32_t pageSize = 64;

/// The most alternatives that a draw reports.
constexpr int32_t topLogprobsLimit = 20;

/// The most drafts that a sequence can have in a step.
constexpr int32_t draftsLimit = 15;
/// A slot's row of the Drafts has the draft for position p at p % draftRingSize. That is room for
/// the drafts of two steps.
constexpr int32_t draftRingSize = 2 * (draftsLimit + 1);

/// The sequence in one slot. The host writes this when the sequence takes the slot; from then on
/// the sampler keeps it current, so a decode step needs nothing from the host. The initial values
/// make a greedy draw.
struct SequenceState {
  /// The position of `token`. It is 0 until the slot's first draw.
  int32_t position = 0;
  /// The id that was drawn last.
  int32_t token = 0;
  /// Tokens sampled so far, which is the counter of the random numbers.
  int32_t draws = 0;
  /// Where the next result goes in the slot's ring.
  int32_t resultIndex = 0;

  /// Whether the slot's row of the Biases counts. Flags are 0 or 1.
  int32_t hasBiases = 0;
  /// Whether the Masks count for the slot's outputs.
  int32_t hasMask = 0;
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

// The Tokens and the Outputs are tables of the next two records. The first word of row 0 is the
// number of records, which follow from row 1.

/// In place of an id: the one that the slot holds for the token's position. That is
/// `SequenceState::token` at the sequence's own position, and a draft at any other.
constexpr int32_t heldId = -1;
/// The same, for a drafter's token whose `offset` counts from position 0.
constexpr int32_t heldIdAtFixedPosition = -2;

/// One token of a step. The tokens of a sequence are neighbours, in the order of their positions.
struct StepToken {
  int32_t slot = 0;
  /// The token's position, less `SequenceState::position`. In a drafter's step, that is so only
  /// for `heldId`, and any other token has its position here.
  int32_t offset = 0;
  int32_t id = 0;
  /// Whether this is its sequence's last token in the step.
  int32_t isLast = 0;
};

/// A token of the step whose logits are drawn from. The outputs of a sequence are neighbours.
struct StepOutput {
  /// A drafter takes an earlier token of the sequence, if that is the one that `depth` calls for.
  int32_t token = 0;
  int32_t slot = 0;
  /// How many drafts come before the token that is drawn.
  int32_t depth = 0;
  /// How many of the sequence's outputs follow.
  int32_t following = 0;
};

/// A tile of one sequence's queries for one KV head, and the pages that it attends to. A WorkList
/// has a word for each worker with the index of its first item, a word with the number of all
/// items, and then the items.
struct WorkItem {
  int32_t slot = 0;
  /// The sequence's tokens in the step.
  int32_t firstToken = 0;
  int32_t tokenCount = 0;
  /// Among the sequence's queries in the step: token by token, each head of the KV head's group.
  int32_t firstQuery = 0;
  int32_t queryCount = 0;
  int32_t kvHead = 0;
  /// Entries of the slot's page table.
  int32_t firstPage = 0;
  int32_t pageCount = 0;

  /// Above 1 if several items share the tile's keys (flash-decoding). Each query then has this many
  /// partial results, from row `firstPartial + query * splitCount` on, and the item writes from
  /// number `split` on. The last item to arrive at `counter` merges them in index order.
  int32_t splitCount = 1;
  int32_t split = 0;
  int32_t firstPartial = 0;
  int32_t counter = 0;
};

/// The token of a result whose draw followed a wrong draft.
constexpr int32_t rejectedToken = -2;

/// What the sampler tells the host about a draw. Each output of a step takes the next place in its
/// slot's ring. Until the step has drawn, a drafter's draft j is the token of the result j.
struct StepResult {
  /// Or -1 if a logit was NaN, or `rejectedToken`.
  int32_t token;
  /// The rest is written only as far as `SequenceState::logprobs` asks.
  float logprob;
  int32_t topTokens[topLogprobsLimit];
  float topLogprobs[topLogprobsLimit];
};

/// The steps whose results a slot's ring holds.
constexpr int32_t resultRingSteps = 4;
constexpr int64_t resultRingSize(int64_t drafts) { return resultRingSteps * (1 + drafts); }

/// A kernel that has waited this long for another GPU ends with an error.
constexpr int64_t handshakeLimitSeconds = 30;

} // namespace diecast::format
