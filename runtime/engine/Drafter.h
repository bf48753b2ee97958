// Where drafts come from. The verifier knows nothing of this, so no drafter can change an output.
#pragma once

#include "runtime/engine/Job.h"
#include "runtime/format/Manifest.h"

namespace diecast::runtime {

/// A job that decodes in a step, and its segment there.
struct Decoding {
  Job &job;
  Segment &segment;
};

class Drafter {
public:
  virtual ~Drafter() = default;

  /// For each of up to `most` drafts, the chance that it and all before it are accepted.
  virtual std::vector<double> chances(Decoding decoding, int64_t most) = 0;
  /// What it takes to make one more draft for each of this many sequences, as `Entry::cost` counts.
  virtual double cost(int64_t /*sequences*/) const { return 0; }
  /// Has `step` make the drafts that its segments count.
  virtual void draft(std::span<const Decoding> all, Step &step) = 0;
  /// The job's `position` and `pendingDrafts` already take this result into account.
  virtual void learn(Job & /*job*/, int64_t /*drafted*/, int64_t /*accepted*/) {}

protected:
  /// A sequence's own record counts most. It starts from that of all sequences, and that from
  /// `prior`.
  double chance(const Job &job, size_t kind, double prior) const {
    return job.acceptance.chance(kind, overall.chance(kind, prior, 2), 4);
  }
  void count(Job &job, size_t kind, bool wasRight) {
    job.acceptance.add(kind, wasRight, 32);
    overall.add(kind, wasRight, 128);
  }

  Acceptance overall;
};

/// A draft model need not have the rows with which the model pads its vocabulary.
inline int32_t idForDrafter(const format::Manifest &manifest, int32_t id) {
  return id < manifest.drawnAmong ? id : 0;
}

/// Drafts what followed the sequence's last tokens where they occurred before.
std::unique_ptr<Drafter> makeLookupDrafter();
/// Runs the entries of the plan that propose. Both must outlive it.
std::unique_ptr<Drafter> makeModelDrafter(const format::Manifest &manifest,
                                          const format::Plan &plan);

} // namespace diecast::runtime
