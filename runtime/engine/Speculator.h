// Decides how many drafts each sequence of a step gets.
#pragma once

#include "runtime/engine/Drafter.h"
#include "runtime/engine/StepKinds.h"

namespace diecast::runtime {

enum class Drafting : uint8_t {
  Never,
  /// As many drafts as are expected to give the most tokens in a second.
  Adaptive,
  /// As many as there are and as fit, whatever they gain.
  Always,
};

class Speculator {
public:
  /// The manifest and the plan must outlive it.
  Speculator(const format::Manifest &manifest, const format::Plan &plan, Drafting drafting);

  /// Whether the job's next token must wait until the host knows its position.
  bool mustWait(const Job &job, const StepKind &kind) const;
  /// Adds drafts to a step that only decodes, and then gives it an entry that verifies. `all` has
  /// each of its segments.
  void addDrafts(std::span<const Decoding> all, const StepKind &kind, Step &step);
  /// Takes in the outcome of a job's drafts.
  void learn(Job &job, int64_t drafted, int64_t accepted) {
    drafter->learn(job, drafted, accepted);
  }

private:
  struct Candidate {
    double chance;
    size_t sequence;
    int64_t depth;
  };

  int64_t positionsAlike(const Job &job, const StepKind &kind, int64_t first, int64_t most) const;
  int64_t roomFor(Decoding decoding, const StepKind &kind) const;
  size_t countWorthwhile(std::span<const Candidate> ranked, int64_t sequences,
                         const StepKind &kind) const;

  const format::Manifest &manifest;
  Drafting drafting;
  int64_t mostDrafts;
  /// Null if nothing is ever drafted.
  std::unique_ptr<Drafter> drafter;
  std::vector<format::WorkListShape> attentions;
};

} // namespace diecast::runtime
