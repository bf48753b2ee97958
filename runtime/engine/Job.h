// A sequence as the scheduler sees it.
#pragma once

#include "runtime/engine/Acceptance.h"
#include "runtime/engine/Guide.h"
#include "runtime/engine/KvCache.h"
#include "runtime/engine/Lookup.h"
#include "runtime/engine/Sequence.h"

#include <memory>

namespace diecast::runtime {

struct Job : Sequence, std::enable_shared_from_this<Job> {
  Sampling sampling;
  /// Null without a grammar.
  std::unique_ptr<Guide> guide;
  int64_t drawLimit = 0;
  /// Unique to the job.
  uint64_t serial = 0;
  /// What it shares with the other jobs of its request: whether that has a number, and the number
  /// or else the serial.
  std::pair<bool, uint64_t> request;
  int64_t priority = 0;
  /// The scope of its prefixes, if it shares any. Otherwise it reuses only its own pages, when it
  /// resumes after preemption.
  std::optional<std::string> scope;
  /// Whether it has reused pages that another sequence computed.
  bool hasBorrowed = false;
  bool wasPreempted = false;

  /// Draws that are queued, and so not among `ids` yet.
  int64_t pendingDraws = 0;
  /// The drafts that those verify. Each that is accepted adds to `position` and `length`.
  int64_t pendingDrafts = 0;
  bool mayDraft = true;
  Acceptance acceptance;
  /// A pending draw counts only if this has not changed since it was queued.
  int64_t attempt = 0;

  /// Null while it waits. The fields after it count only while it runs.
  std::unique_ptr<KvCache::Lease> lease;
  int32_t slot = 0;
  /// The positions before this one are cached or queued.
  int64_t position = 0;
  /// The number of its last step in this slot, or 0.
  uint64_t lastStep = 0;
  /// Whether the slot holds the token that is next.
  bool isDecoding = false;
  /// The drafter's caches hold the positions before this one.
  int64_t draftedPositions = 0;
  /// Of the first of `ids`. It is brought up to date when drafts are wanted.
  Lookup lookup;

  /// Its place among the waiting jobs of its request.
  std::list<std::shared_ptr<Job>>::iterator place;

  /// The tokens that have to run before its next draw, counted from position 0.
  int64_t length() const { return std::ssize(ids) + pendingDraws; }
  bool wantsDraw() const { return std::ssize(newIds()) + pendingDraws < drawLimit; }
  bool isScoring() const {
    return sampling.scoresPrompt && promptLogprobs.size() + 1 < promptTokens;
  }
  /// The last token has to run for its logits, and all of a prompt that is scored.
  KvCache::Ids reusableIds() const {
    return std::span(ids).first(isScoring() ? 0 : ids.size() - 1);
  }
};

} // namespace diecast::runtime
