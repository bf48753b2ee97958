// Which tokens may share a step, and in which entries.
#pragma once

#include "runtime/format/Plan.h"

#include <limits>

namespace diecast::runtime {

struct StepKind {
  /// By rising capacity.
  std::vector<const format::Entry *> entries;
  bool takesPrompts = true;
  /// The most tokens from past the end of a prompt.
  int64_t generatedTokens = std::numeric_limits<int64_t>::max();
  bool hasFixedSplits = false;
  /// The entries that can take its generated tokens with drafts, by rising capacity.
  std::vector<const format::Entry *> verifiers = {};

  bool scores() const { return entries.front()->scores; }
  int64_t budget() const { return entries.back()->tokens; }
  /// The smallest that holds `tokens`, or else the largest.
  const format::Entry &entryFor(int64_t tokens) const;
  const format::Entry &verifierFor(int64_t tokens) const;
};

/// The kinds that draw come first, and of those the last takes generated tokens. The very last kind
/// scores.
///
/// Usually one kind mixes all tokens in all entries. If a sequence's bits must not depend on the
/// load, and the plan's entries or splits would make them, prompts keep to the entries that add as
/// the largest does, and generated tokens to those that add as one for the whole batch does.
///
/// Drafts change the load, and must change no bit. So such a plan that verifies drafts always keeps
/// the two kinds apart, and runs every generated token in its one entry that verifies.
std::vector<StepKind> stepKindsOf(const format::Plan &plan, bool isBatchInvariant);

/// The entries of the drafter, if the plan has one.
StepKind drafterKindOf(const format::Plan &plan);

} // namespace diecast::runtime
