// Sets of tokens that a team narrows down.

#include "passes/kernel/Candidates.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace diecast {
namespace {

/// Takes the bits of a float to a signed integer of the same order, and back.
Value toggleOrder(ScalarBuilder &b, Value bits) {
  return b.select(b.less(bits, 0), b.flipBits(bits, 0x7FFFFFFF), bits);
}

Value rankOf(ScalarBuilder &b, Value number) {
  return b.create<arith::ExtSIOp>(b.getI64Type(),
                                  toggleOrder(b, b.bitcast(number, b.getI32Type())));
}

Value numberOfRank(ScalarBuilder &b, Value rank) {
  return b.bitcast(toggleOrder(b, b.create<arith::TruncIOp>(b.getI32Type(), rank)), b.getF32Type());
}

Value reaches(ScalarBuilder &b, Candidate candidate, Value bound) {
  return b.negate(b.less(candidate.score, bound));
}

} // namespace

Value outranks(ScalarBuilder &b, Candidate first, Candidate second) {
  return b.either(b.greater(first.score, second.score),
                  b.both(b.equal(first.score, second.score), b.less(first.id, second.id)));
}

Candidate bestOfLanes(Team &team, Candidate lanes) {
  ProgramBuilder &b = team.b;
  Value score = team.combine(tile::ReduceKind::Max, lanes.score);
  Value negatedIds = team.spread({lanes.score, lanes.id}, [&](Value, ValueRange x) {
    return Team::Values{b.select(b.equal(x[0], score), b.mul(x[1], -1), -infinity)};
  })[0];
  return {score, b.mul(team.combine(tile::ReduceKind::Max, negatedIds), -1)};
}

Candidates::Candidates(Team &team, StringRef name, Value scores, int64_t rows, Value row,
                       int64_t count)
    : team(team), b(team.b), scores(scores), row(row), count(count),
      rowCount(team.depth * divideCeilSigned(count, team.width * team.depth)),
      listScores(b.buffers.sharedScratch((name + " scores").str(), rows, rowCount * team.width)),
      listIds(b.buffers.sharedScratch((name + " ids").str(), rows, rowCount * team.width)) {}

Candidates::Entry Candidates::ofScores(Value rowOfLanes, Value lane, Value condition) {
  Value index = b.linear(rowOfLanes, team.width, lane);
  Value isInside = b.less(index, cast<MemRefType>(scores.getType()).getDimSize(1));
  return {{b.load(scores, row, index, b.both(condition, isInside)), b.toFloat(index)},
          b.both(condition, b.less(index, count))};
}

Candidates::Entry Candidates::ofList(Value rowOfLanes, Value lane, Value entries) {
  Value index = b.linear(rowOfLanes, team.width, lane);
  return {{b.load(listScores, row, index), b.load(listIds, row, index)},
          b.less(b.toFloat(rowOfLanes), entries)};
}

Team::Values Candidates::sweepRows(Value rows, Value spread, ValueRange initial, Fetch fetch,
                                   Visitor visit) {
  return b.loop(b.ceilDiv(rows, team.depth), initial, [&](Value iteration, ValueRange carried) {
    Values inputs(carried);
    if (spread)
      inputs.push_back(spread);
    return team.spread(inputs, [&](Value lane, ValueRange x) {
      Values folded(x.take_front(carried.size()));
      for (int64_t offset = 0; offset < team.depth; ++offset) {
        Value rowOfLanes = b.linear(iteration, team.depth, offset);
        Entry entry = fetch(rowOfLanes, lane, spread ? x.back() : Value());
        folded = visit(entry.candidate, entry.exists, lane, folded);
      }
      return folded;
    });
  });
}

Team::Values Candidates::sweepGroups(Set set, ValueRange initial, Visitor visit) {
  return b.loop(set.rows, initial, [&](Value iteration, ValueRange carried) {
    // Each lane has a group of its own, or -1.
    Value ids = team.spread(set.counts, [&](Value lane, ValueRange x) -> Values {
      Entry group = set.groups->ofList(iteration, lane, x[0]);
      return {b.select(group.exists, group.candidate.id, -1)};
    })[0];
    auto member = [&](Value number, Value lane, Value id) {
      Value range = b.div(b.toInteger(b.max(id, 0)), team.width);
      return ofScores(b.linear(range, set.groupSize, number), lane, b.greater(id, -1));
    };
    return sweepRows(b.i32(set.groupSize), ids, carried, member, visit);
  });
}

Team::Values Candidates::sweep(Set set, ValueRange initial, Visitor visit) {
  if (set.groups)
    return sweepGroups(set, initial, visit);
  auto fetch = [&](Value rowOfLanes, Value lane, Value entries) {
    if (entries)
      return ofList(rowOfLanes, lane, entries);
    return ofScores(set.firstRow ? b.add(set.firstRow, rowOfLanes) : rowOfLanes, lane);
  };
  return sweepRows(set.rows, set.counts, initial, fetch, visit);
}

Candidates::Set Candidates::filter(Set set, function_ref<Value(Candidate)> keeps) {
  auto append = [&](Candidate candidate, Value exists, Value lane, ValueRange count) -> Values {
    Value isKept = b.both(exists, keeps(candidate));
    Value index = b.linear(b.toInteger(count[0]), team.width, lane);
    b.store(candidate.score, listScores, row, index, isKept);
    b.store(candidate.id, listIds, row, index, isKept);
    return {b.add(count[0], b.select(isKept, b.f32(1), 0))};
  };
  Value counts = sweep(set, team.fill(0), append)[0];
  return {b.toInteger(team.combine(tile::ReduceKind::Max, counts)), counts};
}

Candidates::Set Candidates::reaching(Set set, Value bound) {
  return filter(set, [&](Candidate candidate) { return reaches(b, candidate, bound); });
}

Candidate Candidates::best(Set set, function_ref<Value(Candidate)> scoreOf) {
  auto challenge = [&](Candidate candidate, Value exists, Value, ValueRange leader) -> Values {
    Candidate scored{scoreOf(candidate), candidate.id};
    Value leads = b.both(exists, outranks(b, scored, {leader[0], leader[1]}));
    return {b.select(leads, scored.score, leader[0]), b.select(leads, scored.id, leader[1])};
  };
  Values leaders = sweep(set, {team.fill(-infinity), team.fill(infinity)}, challenge);
  return bestOfLanes(team, {leaders[0], leaders[1]});
}

Value Candidates::total(Set set, const Total &wanted) {
  bool isSum = wanted.kind == tile::ReduceKind::Sum;
  double neutral = isSum ? 0 : -infinity;
  auto take = [&](Candidate candidate, Value exists, Value, ValueRange x) -> Values {
    Value term = b.select(exists, wanted.term(candidate), neutral);
    return {isSum ? b.add(x[0], term) : b.max(x[0], term)};
  };
  return team.combine(wanted.kind, sweep(set, team.fill(neutral), take)[0]);
}

Value Candidates::threshold(Set set, Value k, Value slack, Value least, Value most) {
  Values range = b.loopWhile(
      {rankOf(b, least), b.add(rankOf(b, most), 1)},
      [&](ValueRange ends) { return b.greater(b.sub(ends[1], ends[0]), 1); },
      [&](ValueRange ends) -> Values {
        Value middle = b.add(ends[0], b.div(b.sub(ends[1], ends[0]), 2));
        Value bound = numberOfRank(b, middle);
        Total tally{tile::ReduceKind::Sum, [&](Candidate candidate) {
                      return b.select(reaches(b, candidate, bound), b.f32(1), 0);
                    }};
        Value reached = total(set, tally);
        Value isTooMany = b.greater(reached, b.add(k, slack));
        return {b.select(b.less(reached, k), ends[0], middle),
                b.select(isTooMany, ends[1], middle)};
      });
  return numberOfRank(b, range[0]);
}

} // namespace diecast
