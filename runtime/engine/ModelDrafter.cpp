// A draft model or head takes a step for each draft, and leaves the draft on the device.
//
// It runs only when drafts are wanted, so its first step also takes the positions that it has
// missed. The host may not know yet how many those are. That step then runs all that there can be,
// and the device draws from the one that the sequence has really reached.
#include "runtime/engine/Drafter.h"
#include "runtime/engine/StepKinds.h"

#include <algorithm>

namespace diecast::runtime {
namespace {

class ModelDrafter final : public Drafter {
public:
  ModelDrafter(const format::Manifest &manifest, const format::Plan &plan)
      : manifest(manifest), kind(drafterKindOf(plan)), lag(kind.entries.front()->lag),
        mostMissed(plan.mostDrafts() + 2),
        tokenCost(static_cast<double>(plan.entries.front().cost)),
        discount(std::min(1.0, format::dearestDrafter * tokenCost /
                                   static_cast<double>(kind.entries.front()->cost))) {}

  std::vector<double> chances(Decoding decoding, int64_t most) override {
    Job &job = decoding.job;
    int64_t last = decoding.segment.position - lag;
    job.draftedPositions = std::min(job.lease->skipDrafted(job.draftedPositions), last);
    // A long prompt is worth catching up with once the answer has taken as long as that will.
    double catchUpCost = cost(kind.budget()) / static_cast<double>(kind.budget()) *
                         static_cast<double>(last - job.draftedPositions - mostMissed);
    // The slot holds the tokens of one queued step, and this one's draw is pending too.
    if (job.pendingDraws > 2 || job.lease->isShared(last) ||
        catchUpCost > tokenCost * static_cast<double>(job.newIds().size() + 1))
      return {};
    double each = chance(job, 0, usualChance);
    std::vector<double> all;
    while (std::ssize(all) < most)
      all.push_back(all.empty() ? each : all.back() * each);
    return all;
  }

  double cost(int64_t sequences) const override {
    return discount * static_cast<double>(kind.entryFor(sequences).cost);
  }

  void draft(std::span<const Decoding> all, Step &step) override {
    std::vector<Step> byDepth;
    int64_t room = kind.budget();
    for (Decoding each : all)
      room -= each.segment.slack;
    int64_t share = room / std::ssize(all);
    for (Decoding each : all) {
      byDepth.resize(std::max<size_t>(byDepth.size(), each.segment.drafts));
      if (each.segment.drafts == 0)
        forget(each.job, all.size());
      else
        byDepth[0].segments.push_back(firstSegment(each, share, step));
      for (int64_t depth = 1; depth < each.segment.drafts; ++depth)
        byDepth[depth].segments.push_back({.slot = each.segment.slot,
                                           .position = each.segment.position + depth - lag,
                                           .draws = true,
                                           .slack = each.segment.slack,
                                           .depth = depth});
    }
    for (Step &each : byDepth)
      addStep(std::move(each.segments), step);
  }

  void learn(Job &job, int64_t drafted, int64_t accepted) override {
    for (int64_t index = 0; index < std::min(accepted + 1, drafted); ++index)
      count(job, 0, index < accepted);
    // A later step has run the accepted positions. Otherwise a draft model has run all of them but
    // the last draft's. A head did so on its own features, and has to again on the model's.
    if (job.pendingDrafts > 0)
      reach(job, job.draftedPositions + accepted);
    else if (lag == 0)
      reach(job, job.draftedPositions + std::min(accepted, drafted - 1));
  }

private:
  static constexpr double usualChance = 0.7;

  /// A drafter that does not run shows nothing. Its record fades, so that it is tried now and then.
  void forget(Job &job, size_t sequences) {
    constexpr double steps = 256;
    job.acceptance.fade(0, steps);
    overall.fade(0, steps * static_cast<double>(sequences));
  }

  static void reach(Job &job, int64_t position) {
    job.lease->markDrafted(job.draftedPositions, position);
    job.draftedPositions = position;
  }

  /// The job's positions from the first that the drafter lacks, and up to `end`.
  Segment missed(const Job &job, int64_t end) const {
    Segment segment{.slot = job.slot, .position = job.draftedPositions};
    for (int64_t index = segment.position + lag; index < end + lag; ++index)
      segment.ids.push_back(index < std::ssize(job.ids) ? idForDrafter(manifest, job.ids[index])
                                                        : format::heldIdAtFixedPosition);
    return segment;
  }

  /// What is too much for `share` runs in steps of its own. So do pages that other sequences use,
  /// which these may not read while they are written.
  Segment firstSegment(Decoding decoding, int64_t share, Step &step) {
    Job &job = decoding.job;
    int64_t last = decoding.segment.position - lag;
    int64_t most = std::min(mostMissed, share);
    while (job.draftedPositions < last &&
           (last - job.draftedPositions >= most || job.lease->isShared(job.draftedPositions))) {
      int64_t end = std::min(last, job.draftedPositions + kind.budget());
      addStep({missed(job, end)}, step);
      reach(job, end);
    }
    Segment segment = missed(job, last + decoding.segment.slack + 1);
    segment.draws = true;
    reach(job, last + 1);
    return segment;
  }

  void addStep(std::vector<Segment> segments, Step &step) const {
    int64_t tokens = 0;
    for (const Segment &segment : segments)
      tokens += segment.count();
    step.drafting.push_back(
        {.entry = &kind.entryFor(tokens), .segments = std::move(segments), .phase = step.phase});
  }

  const format::Manifest &manifest;
  StepKind kind;
  int64_t lag;
  /// The most positions of a sequence that a first step takes, in steady drafting.
  int64_t mostMissed;
  /// Of the model's smallest step.
  double tokenCost;
  double discount;
};

} // namespace

std::unique_ptr<Drafter> makeModelDrafter(const format::Manifest &manifest,
                                          const format::Plan &plan) {
  return std::make_unique<ModelDrafter>(manifest, plan);
}

} // namespace diecast::runtime
