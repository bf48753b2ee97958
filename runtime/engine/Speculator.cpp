// Drafts are ranked by their chance of becoming a token, over all sequences. A step takes as many
// of the best as give the most tokens for its cost. So their number falls with acceptance and with
// the load, down to none.
#include "runtime/engine/Speculator.h"

#include "runtime/engine/WorkList.h"

#include <algorithm>

namespace diecast::runtime {

Speculator::Speculator(const format::Manifest &manifest, const format::Plan &plan,
                       Drafting drafting)
    : manifest(manifest), drafting(drafting), mostDrafts(plan.mostDrafts()) {
  if (drafting == Drafting::Never || mostDrafts == 0)
    return;
  drafter = plan.entries.back().proposes ? makeModelDrafter(manifest, plan) : makeLookupDrafter();
  for (const format::Entry &entry : plan.entries)
    if (entry.verifies())
      for (size_t buffer : workListsOf(plan, entry))
        attentions.push_back(*plan.buffers[buffer].workList);
}

/// How many of the `most` positions after `first` the host would prepare as it does that one: they
/// are in the context, their draws have the same biases, and their keys are split alike.
int64_t Speculator::positionsAlike(const Job &job, const StepKind &kind, int64_t first,
                                   int64_t most) const {
  int64_t firstDraw = first + 1 - static_cast<int64_t>(job.promptTokens);
  auto isAlike = [&](int64_t distance) {
    auto splitsAlike = [&](const format::WorkListShape &shape) {
      return fixedSplitsOf(shape, first) == fixedSplitsOf(shape, first + distance);
    };
    return first + distance < manifest.context &&
           !changesBiases(job.sampling, firstDraw, firstDraw + distance) &&
           (!kind.hasFixedSplits || std::ranges::all_of(attentions, splitsAlike));
  };
  int64_t count = 0;
  while (count < most && isAlike(count + 1))
    ++count;
  return count;
}

bool Speculator::mustWait(const Job &job, const StepKind &kind) const {
  return positionsAlike(job, kind, job.position, job.pendingDrafts) < job.pendingDrafts;
}

/// Drafts stop a position short of a change, so that the next step need not wait for this one.
int64_t Speculator::roomFor(Decoding decoding, const StepKind &kind) const {
  auto &[job, segment] = decoding;
  int64_t alike = positionsAlike(job, kind, segment.position, segment.slack + mostDrafts + 1);
  int64_t wanted = job.drawLimit - std::ssize(job.newIds()) - job.pendingDraws;
  int64_t inRing = format::draftRingSize - 1 - segment.slack;
  return job.mayDraft ? std::min({alike - segment.slack - 1, wanted, inRing}) : 0;
}

size_t Speculator::countWorthwhile(std::span<const Candidate> ranked, int64_t sequences,
                                   const StepKind &kind) const {
  // Costs are estimates, and leave out the work of the host.
  constexpr double leastGain = 1.04;
  auto costOf = [](const format::Entry &entry) { return static_cast<double>(entry.cost); };
  auto tokens = static_cast<double>(sequences);
  double best = leastGain * tokens /
                std::min(costOf(kind.entryFor(sequences)), costOf(kind.verifierFor(sequences)));
  size_t count = 0;
  double draftingCost = 0;
  std::vector<int64_t> atDepth(mostDrafts);
  for (size_t taken = 1; const Candidate &candidate : ranked) {
    int64_t before = atDepth[candidate.depth]++;
    draftingCost += drafter->cost(before + 1) - (before > 0 ? drafter->cost(before) : 0);
    tokens += candidate.chance;
    double cost = costOf(kind.verifierFor(sequences + static_cast<int64_t>(taken))) + draftingCost;
    if (tokens / cost > best) {
      best = tokens / cost;
      count = taken;
    }
    ++taken;
  }
  return count;
}

void Speculator::addDrafts(std::span<const Decoding> all, const StepKind &kind, Step &step) {
  int64_t sequences = std::ssize(all);
  if (!drafter || kind.verifiers.empty() || sequences >= kind.verifiers.back()->tokens)
    return;
  // A row that is free in the matmuls still takes attention and a draw.
  double leastChance = drafting == Drafting::Always ? 0 : 0.03;
  std::vector<Candidate> ranked;
  for (size_t index = 0; index < all.size(); ++index)
    if (int64_t room = roomFor(all[index], kind); room > 0)
      for (int64_t depth = 0; double chance : drafter->chances(all[index], room))
        if (chance >= leastChance)
          ranked.push_back({chance, index, depth++});
  std::ranges::stable_sort(ranked, std::greater(), &Candidate::chance);
  ranked.resize(std::min<size_t>(ranked.size(), kind.verifiers.back()->tokens - sequences));
  if (drafting == Drafting::Adaptive)
    ranked.resize(countWorthwhile(ranked, sequences, kind));

  // No sequence is preempted for the pages of a draft.
  int64_t tokens = sequences;
  for (const Candidate &candidate : ranked) {
    auto &[job, segment] = all[candidate.sequence];
    if (job.lease->cover(segment.position + segment.slack + segment.count() + 1, job.slot,
                         step.tableChanges)) {
      ++segment.drafts;
      ++job.pendingDrafts;
      ++tokens;
    }
  }
  drafter->draft(all, step);
  if (tokens > sequences)
    step.entry = &kind.verifierFor(tokens);
}

} // namespace diecast::runtime
