// Sets of tokens that a team narrows down, with neither a sort nor an atomic.
//
// Lane l of w owns the tokens l, l + w, l + 2w and so on. Filtering moves a lane's survivors to the
// front of its own column of a list, so a pass costs only as many rows as the fullest lane has.
#pragma once

#include "passes/kernel/Team.h"

#include <limits>

namespace diecast {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Ids and counts are held as f32, which is exact for any vocabulary.
struct Candidate {
  mlir::Value score;
  mlir::Value id;
};

/// Candidates rank by score, and then by lowest id.
mlir::Value outranks(ScalarBuilder &b, Candidate first, Candidate second);
Candidate bestOfLanes(Team &team, Candidate lanes);

/// The candidates among one row of scores.
class Candidates {
public:
  using Value = mlir::Value;
  using Values = Team::Values;

  /// Rows of the scores themselves, a list of some of them, or the members of a list of groups.
  struct Set {
    Value rows;
    /// How many entries each lane has in the list. Null for the scores themselves.
    Value counts = {};
    Value firstRow = {};
    /// If set, the list is theirs, and stands for the members of the groups of a `Summary`.
    Candidates *groups = nullptr;
    int64_t groupSize = 0;
  };

  /// `scores` is a buffer of the plan with `rows` rows. All lists of one name share their memory,
  /// so making one ends the one before.
  Candidates(Team &team, llvm::StringRef name, Value scores, int64_t rows, Value row,
             int64_t count);

  Set all() const { return {b.i32(rowCount)}; }
  Set none() const { return {b.i32(0), team.fill(0)}; }
  Candidate at(Value id) const { return {b.load(scores, row, b.toInteger(id)), id}; }

  using Visitor = llvm::function_ref<Values(Candidate, Value exists, Value lane, mlir::ValueRange)>;
  /// Folds each lane's candidates into its spread values.
  Values sweep(Set set, mlir::ValueRange initial, Visitor visit);

  Set filter(Set set, llvm::function_ref<Value(Candidate)> keeps);
  Set reaching(Set set, Value bound);
  /// The first by `scoreOf`, with that as its score.
  Candidate best(Set set, llvm::function_ref<Value(Candidate)> scoreOf);
  /// Bisects for a score that at least `k` candidates reach, and at most `k + slack` unless they
  /// tie. With fewer than `k` above it, that is `least`.
  Value threshold(Set set, Value k, Value slack, Value least, Value most);

  struct Total {
    tile::ReduceKind kind;
    std::function<Value(Candidate)> term;
  };
  Value total(Set set, const Total &wanted);

private:
  struct Entry {
    Candidate candidate;
    Value exists;
  };
  /// Takes a row, the lane, and the lane's element of a spread value if there is one.
  using Fetch = llvm::function_ref<Entry(Value, Value, Value)>;
  Values sweepRows(Value rows, Value spread, mlir::ValueRange initial, Fetch fetch, Visitor visit);
  Values sweepGroups(Set set, mlir::ValueRange initial, Visitor visit);
  Entry ofScores(Value rowOfLanes, Value lane, Value condition = {});
  Entry ofList(Value rowOfLanes, Value lane, Value entries);

  Team &team;
  ProgramBuilder &b;
  Value scores;
  Value row;
  int64_t count;
  int64_t rowCount;
  Value listScores;
  Value listIds;
};

} // namespace diecast
