// The maximum and the softmax mass of each group of tokens.

#include "passes/kernel/Summary.h"

#include "passes/kernel/Draw.h"
#include "passes/support/Tensors.h"

#include <numbers>

using namespace mlir;
using llvm::divideCeilSigned;

namespace diecast {
namespace {

/// There are about a thousand groups, or as many as the team takes at once.
int64_t groupSizeFor(const Team &team, Value logits) {
  int64_t ranges = std::max(divideCeilSigned(1024, team.width), team.depth);
  return team.depth * divideCeilSigned(drawnAmong(logits), ranges * team.width * team.depth);
}

Value bufferOfGroups(Team &team, const Twine &name, Value logits) {
  int64_t ranges = llvm::alignTo(Summary::rangeCount(team, logits), team.depth);
  return team.b.buffers.sharedScratch(name.str(), tokenCapacity(logits), ranges * team.width);
}

} // namespace

int64_t Summary::rangeCount(const Team &team, Value logits) {
  return divideCeilSigned(drawnAmong(logits), groupSizeFor(team, logits) * team.width);
}

Summary::Summary(Team &team, StringRef name, Value logits, Value scores, Value row,
                 Value temperature)
    : tokens(team, "tokens", scores, tokenCapacity(logits), row, drawnAmong(logits)), team(team),
      b(team.b), row(row), scale(b.div(b.f32(std::numbers::log2e), temperature)),
      groupSize(groupSizeFor(team, logits)), maxima(bufferOfGroups(team, name + " maxima", logits)),
      masses(bufferOfGroups(team, name + " masses", logits)),
      groups(team, "groups", maxima, tokenCapacity(logits), row,
             rangeCount(team, logits) * team.width) {}

Value Summary::weightOf(Value score, Value most) {
  // Infinite scores and extreme temperatures give NaN here, which loses to the least exponent.
  Value exponent = b.max(b.mul(b.sub(score, most), scale), -1000);
  return b.select(b.equal(score, most), b.f32(1), b.create<math::Exp2Op>(exponent).getResult());
}

void Summary::write(Value range, Value needsMass) {
  using Values = Team::Values;
  Set members{.rows = b.i32(groupSize), .firstRow = b.mul(range, groupSize)};
  auto raise = [&](Candidate candidate, Value exists, Value, ValueRange x) -> Values {
    return {b.max(x[0], b.select(exists, candidate.score, -infinity))};
  };
  auto weigh = [&](Candidate candidate, Value exists, Value, ValueRange x) -> Values {
    return {b.add(x[0], b.select(exists, weightOf(candidate.score, x[1]), 0)), x[1]};
  };
  auto store = [&](Value lanes, Value buffer) {
    team.spread(lanes, [&](Value lane, ValueRange x) {
      b.store(x[0], buffer, row, b.linear(range, team.width, lane));
      return Values();
    });
  };
  Value peaks = tokens.sweep(members, team.fill(-infinity), raise)[0];
  store(peaks, maxima);
  b.when(needsMass, [&] { store(tokens.sweep(members, {team.fill(0), peaks}, weigh)[0], masses); });
}

Value Summary::most() {
  Candidates::Total peak{tile::ReduceKind::Max, [](Candidate group) { return group.score; }};
  return groups.total(groups.all(), peak);
}

Value Summary::mass(Value most) {
  Candidates::Total rescaled{tile::ReduceKind::Sum, [&](Candidate group) {
                               Value own = b.load(masses, row, b.toInteger(group.id));
                               return b.mul(own, weightOf(group.score, most));
                             }};
  return groups.total(groups.all(), rescaled);
}

Summary::Set Summary::near(Value bound) {
  Set reaching = groups.reaching(groups.all(), bound);
  reaching.groups = &groups;
  reaching.groupSize = groupSize;
  return reaching;
}

/// The k-th largest of the groups' maxima is a bound that few more than k tokens reach.
Summary::Set Summary::largest(Value k, Value most, Value least) {
  Value bound = groups.threshold(groups.all(), k, /*slack=*/k, least, most);
  Set few = tokens.reaching(near(bound), bound);
  return tokens.reaching(few, tokens.threshold(few, k, /*slack=*/b.f32(0), bound, most));
}

} // namespace diecast
