// One pass of the model, as a value: the scheduler packs it, and the runner queues it.
#pragma once

#include "runtime/device/Profile.h"
#include "runtime/engine/Sampling.h"

namespace diecast::runtime {

/// Neighbouring tokens of one sequence.
struct Segment {
  int32_t slot = 0;
  /// Of the first token.
  int64_t position = 0;
  /// Empty for the token that the slot drew last, which the host may not know yet, and its drafts.
  /// A drafter may be given `format::heldIdAtFixedPosition` among them.
  std::vector<int32_t> ids = {};
  /// The positions from this one on are not of the prompt.
  int64_t promptTokens = 0;
  /// Whether a token is drawn from the logits of the last one and, if there are drafts, of each.
  bool draws = false;

  int64_t drafts = 0;
  /// The tokens may lie this many positions later, as a step that is still queued accepts drafts.
  int64_t slack = 0;
  /// Drafts from the host, for the positions after `position`: `slack` and then `drafts` of them.
  std::vector<int32_t> guesses = {};
  /// In a drafter's step, how many drafts come before the one that it draws.
  int64_t depth = 0;

  int64_t count() const { return ids.empty() ? 1 + drafts : std::ssize(ids); }
};

/// A sequence takes a slot. After preemption, its `ids` go on past the prompt.
struct SlotStart {
  int32_t slot = 0;
  Sampling sampling = {};
  std::vector<int32_t> ids = {};
  size_t promptTokens = 0;
};

/// New entries of a slot's page table, from `first` on.
struct TableChange {
  /// The pool's.
  int64_t window = 0;
  int32_t slot = 0;
  int64_t first = 0;
  std::vector<int32_t> pages;
};

struct Step {
  const format::Entry *entry = nullptr;
  std::vector<Segment> segments = {};
  std::vector<SlotStart> starts = {};
  std::vector<TableChange> tableChanges = {};
  /// Whether attention must split a token's keys by that token alone, and not by the load.
  bool hasFixedSplits = false;
  Phase phase = Phase::Prefill;
  /// The steps of the drafter that make this one's drafts. They have only an entry and segments.
  std::vector<Step> drafting = {};
  /// Whether a segment draws under a grammar. Its head then needs the results of the steps before.
  bool isMasked = false;
};

/// The masks of neighbouring outputs of a step.
struct Masks {
  size_t firstRow = 0;
  std::vector<uint32_t> words;
};

} // namespace diecast::runtime
