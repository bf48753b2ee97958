// The end of a draw.
//
// Top-p and min-p need no threshold. One pass tells whether they keep the Gumbel-max argmax. If
// not, they keep no less likely token either, so the argmax is taken again, with the same noise,
// among the likelier tokens. That ends at the token that an argmax over the kept ones alone would
// give.

#include "passes/kernel/Commit.h"

#include "passes/kernel/Drafts.h"
#include "passes/kernel/Draw.h"
#include "passes/kernel/Elements.h"
#include "passes/kernel/Summary.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
namespace {

using CandidateSet = Candidates::Set;

Value ownScore(Candidate candidate) { return candidate.score; }

/// Of the scores that the draw is from.
Summary summaryOfDraw(Team &team, Value logits, Value row, Value slot) {
  Value temperature = team.b.stateNumber(StateField::Temperature, slot);
  return {team, "draw", logits, adjustedLogits(team.b, logits), row, temperature};
}

/// Of the model's own distribution, before any setting of the sampler.
Summary summaryOfModel(Team &team, Value logits, Value row) {
  return {team, "model", logits, team.b.buffers.of(logits), row, team.b.f32(1)};
}

Value wantsLogprobs(ProgramBuilder &b, Value slot) {
  if (b.buffers.entry().getProposes())
    return b.i1(false);
  return b.greater(b.state(StateField::Logprobs, slot), -1);
}

class Truncation {
public:
  Truncation(Team &team, Value logits, Value row, Value slot)
      : b(team.b), summary(summaryOfDraw(team, logits, row, slot)), candidates(summary.tokens),
        gumbel(b, row, slot), topK(b.state(StateField::TopK, slot)),
        topP(b.stateNumber(StateField::TopP, slot)),
        logMinP(b.stateNumber(StateField::LogMinP, slot)) {}

  /// `argmax` is that of all tokens.
  Value draw(Value argmax) {
    most = summary.most();
    Team::Values start = b.branch(
        b.greater(topK, 0), [&] { return startFromTopK(); }, [&] { return startFrom(argmax); });
    Limits limits{start[2], start[3]};
    return b.loopWhile(
        {start[0], start[1], argmax}, [&](ValueRange x) { return b.greater(x[0], 0); },
        [&](ValueRange x) -> Team::Values {
          CandidateSet set{x[0], x[1]};
          Candidate leader = candidates.at(
              candidates
                  .best(set,
                        [&](Candidate candidate) {
                          return gumbel.score(candidate.score, b.toInteger(candidate.id));
                        })
                  .id);
          Value massAbove = massOutranking(leader, set);
          CandidateSet rest = likelierThan(leader, set, massAbove, limits);
          return {rest.rows, rest.counts, leader.id};
        })[2];
  }

private:
  struct Limits {
    /// A token is kept if those above it weigh less than this,
    Value mass;
    /// and its score reaches this.
    Value floor;
  };

  Value massOutranking(std::optional<Candidate> other, CandidateSet set) {
    auto weight = [&](Candidate candidate) {
      Value counts = other ? outranks(b, candidate, *other) : Value();
      return b.select(counts, summary.weightOf(candidate.score, most), 0);
    };
    return candidates.total(set, {tile::ReduceKind::Sum, weight});
  }

  Limits limitsFor(Value mass) {
    return {b.mul(mass, topP), b.add(most, b.mul(gumbel.temperature, logMinP))};
  }

  static Team::Values flatten(CandidateSet set, Limits limits) {
    return {set.rows, set.counts, limits.mass, limits.floor};
  }

  Team::Values startFromTopK() {
    // A mask may leave fewer than k tokens, and all the others would tie for the last place.
    Value least = b.min(most, std::numeric_limits<float>::lowest());
    CandidateSet top = summary.largest(b.toFloat(topK), most, least);
    return flatten(top, limitsFor(massOutranking({}, top)));
  }

  Team::Values startFrom(Value argmax) {
    Candidate leader = candidates.at(argmax);
    Limits limits = limitsFor(summary.mass(most));
    CandidateSet rivals = summary.near(leader.score);
    return flatten(likelierThan(leader, rivals, massOutranking(leader, rivals), limits), limits);
  }

  /// The tokens for the next argmax. There are none if the leader is kept.
  CandidateSet likelierThan(Candidate leader, CandidateSet set, Value massAbove, Limits limits) {
    Value isPastNucleus = b.both(b.greater(massAbove, 0), b.negate(b.less(massAbove, limits.mass)));
    auto keeps = [&](Candidate candidate) {
      return b.both(outranks(b, candidate, leader),
                    b.negate(b.less(candidate.score, limits.floor)));
    };
    auto values = [](CandidateSet rest) { return Team::Values{rest.rows, rest.counts}; };
    Team::Values rest = b.branch(
        b.either(isPastNucleus, b.less(leader.score, limits.floor)),
        [&] { return values(candidates.filter(set, keeps)); },
        [&] { return values(candidates.none()); });
    return {rest[0], rest[1]};
  }

  ProgramBuilder &b;
  Summary summary;
  Candidates &candidates;
  GumbelMax gumbel;
  Value topK;
  Value topP;
  Value logMinP;
  /// The largest score, which weighs 1.
  Value most;
};

class Commit {
public:
  Commit(Team &team, llm::CommitOp op, Value row)
      : team(team), b(team.b), op(op), row(row), slot(b.outputSlot(row)),
        resultIndex(b.state(StateField::ResultIndex, slot)),
        resultRow(resultRowOf(b, slot, b.add(resultIndex, b.outputDepth(row)))) {}

  /// The lanes read the state before they first combine, which is what lets one of them write it.
  void emit() {
    Truncation truncation(team, op.getLogits(), row, slot);
    Value truncates = b.stateFlag(StateField::Truncates, slot);
    Value alternatives = b.state(StateField::Logprobs, slot);
    Value argmax = takeArgmax(team, op.getLogits(), row).id;
    b.when(b.less(row, b.stepOutputs()), [&] {
      Value isNumber = b.greater(argmax, -1);
      Value id = b.branch(
          b.both(isNumber, truncates), b.getF32Type(), [&] { return truncation.draw(argmax); },
          [&] { return b.max(argmax, 0); });
      if (b.buffers.entry().getProposes())
        return team.once([&] { propose(b.toInteger(id)); });
      b.when(b.both(isNumber, b.greater(alternatives, -1)),
             [&] { reportLogprobs(id, alternatives); });
      team.once([&] { advance(b.toInteger(id), isNumber); });
    });
  }

private:
  void report(size_t offset, Value value, ScalarBuilder::Operand index = 0) {
    b.store(b.bitcast(value, b.getI32Type()), b.buffers.results(), resultRow,
            b.add(b.i32(static_cast<int64_t>(offset / sizeof(int32_t))), index));
  }

  void reportLogprobs(Value id, Value alternatives) {
    Summary summary = summaryOfModel(team, op.getLogits(), row);
    Candidates &candidates = summary.tokens;
    Value most = summary.most();
    Value logMass = b.create<math::LogOp>(summary.mass(most));
    CandidateSet top = summary.largest(b.toFloat(b.max(alternatives, 1)), most, b.f32(-infinity));
    auto logprobOf = [&](Candidate candidate) {
      return b.sub(b.sub(candidate.score, most), logMass);
    };
    team.once([&] { report(offsetof(format::StepResult, logprob), logprobOf(candidates.at(id))); });
    b.loop(alternatives, {top.rows, top.counts}, [&](Value rank, ValueRange x) -> Team::Values {
      Candidate next = candidates.best({x[0], x[1]}, ownScore);
      team.once([&] {
        report(offsetof(format::StepResult, topTokens), b.toInteger(next.id), rank);
        report(offsetof(format::StepResult, topLogprobs), logprobOf(next), rank);
      });
      CandidateSet rest = candidates.filter(
          {x[0], x[1]}, [&](Candidate candidate) { return outranks(b, next, candidate); });
      return {rest.rows, rest.counts};
    });
  }

  void propose(Value column) {
    Value id = b.idOfLogit(column);
    report(offsetof(format::StepResult, token), id);
    Value position = b.add(b.state(StateField::Position, slot), b.add(b.outputDepth(row), 1));
    b.store(id, b.buffers.draftRings(), slot, b.rem(position, format::draftRingSize));
  }

  void advance(Value token, Value isNumber) {
    Value reported = b.select(isNumber, token, -1);
    report(offsetof(format::StepResult, token), reported);
    if (b.buffers.entry().verifies())
      return b.store(b.toFloat(reported), drawnIds(b, op), row, 0);

    auto write = [&](StateField field, Value value) {
      b.store(value, b.buffers.sequences(), slot, static_cast<int>(field));
    };
    write(StateField::Position, b.add(b.positionOf(b.outputToken(row)), 1));
    write(StateField::Token, token);
    write(StateField::Draws, b.add(b.state(StateField::Draws, slot), 1));
    write(StateField::ResultIndex, b.rem(b.add(resultIndex, 1), b.buffers.resultRingSize()));

    Value history = b.buffers.history();
    Value hasPenalties = b.stateFlag(StateField::HasPenalties, slot);
    b.store(b.add(b.load(history, slot, token, hasPenalties), format::historyPerOutput), history,
            slot, token, hasPenalties);
  }

  Team &team;
  ProgramBuilder &b;
  llm::CommitOp op;
  Value row;
  Value slot;
  Value resultIndex;
  Value resultRow;
};

} // namespace

Value needsSummaries(ProgramBuilder &b, Value row) {
  Value slot = b.outputSlot(row);
  return b.both(b.less(row, b.stepOutputs()),
                b.either(b.stateFlag(StateField::Truncates, slot), wantsLogprobs(b, slot)));
}

void writeSummaries(Team &team, llm::CommitOp op, Value row, Value part, int64_t partCount) {
  ProgramBuilder &b = team.b;
  Value logits = op.getLogits();
  Value slot = b.outputSlot(row);
  Value ranges = b.ceilDiv(b.sub(b.i32(Summary::rangeCount(team, logits)), part), partCount);
  auto write = [&](Summary summary, Value needsMass) {
    b.repeat(ranges,
             [&](Value turn) { summary.write(b.linear(turn, partCount, part), needsMass); });
  };
  b.when(b.stateFlag(StateField::Truncates, slot), [&] {
    write(summaryOfDraw(team, logits, row, slot), b.equal(b.state(StateField::TopK, slot), 0));
  });
  b.when(wantsLogprobs(b, slot), [&] { write(summaryOfModel(team, logits, row), b.i1(true)); });
}

void commitDraw(Team &team, llm::CommitOp op, Value row) {
  team.b.when(team.b.less(row, tokenCount(team.b, op.getLogits())),
              [&] { Commit(team, op, row).emit(); });
}

} // namespace diecast
