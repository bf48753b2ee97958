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
  /// Empty for one token, which the slot drew last and the host may not know yet.
  std::vector<int32_t> ids = {};
  /// The positions from this one on are not of the prompt.
  int64_t promptTokens = 0;
  /// Whether a token is drawn from the logits of the last one.
  bool draws = false;

  int64_t count() const { return ids.empty() ? 1 : std::ssize(ids); }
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
};

} // namespace diecast::runtime
