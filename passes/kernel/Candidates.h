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

/// The candidates among one row of scores. All lists of a row share their memory, so making one
/// ends the one before.
class Candidates {
public:
  using Value = mlir::Value;
  using Values = Team::Values;

  struct Set {
    Value rows;
    /// How many candidates each lane has in the list. Null for the scores themselves.
    Value counts;
  };

  /// `scores` is a buffer of the plan with a row for each row of `logits`.
  Candidates(Team &team, Value logits, Value scores, Value row, int64_t tokenCount);

  Set all() const { return {b.i32(rowCount), {}}; }
  Set none() const { return {b.i32(0), team.fill(0)}; }
  Candidate at(Value id) const { return {b.load(scores, row, b.toInteger(id)), id}; }

  Set filter(Set set, llvm::function_ref<Value(Candidate)> keeps);
  /// The `k` largest and all that equal the last of them. `most` receives the largest score.
  Set largest(Value k, Value &most);
  /// The first by `scoreOf`, with that as its score.
  Candidate best(Set set, llvm::function_ref<Value(Candidate)> scoreOf);

  struct Total {
    tile::ReduceKind kind;
    std::function<Value(Candidate)> term;
  };
  /// Several sums or maxima in one pass.
  Values totals(Set set, llvm::ArrayRef<Total> wanted);

private:
  using Visitor = llvm::function_ref<Values(Candidate, Value exists, Value lane, mlir::ValueRange)>;
  /// Folds each lane's candidates, from `firstRow` on, into its spread values.
  Values sweep(Set set, mlir::ValueRange initial, Visitor visit,
               ScalarBuilder::Operand firstRow = 0);
  Set groupMaxima(Value &most);
  Value threshold(Set set, Value k, Value slack, Value least, Value most);

  Team &team;
  ProgramBuilder &b;
  Value scores;
  Value row;
  int64_t tokenCount;
  int64_t rowCount;
  Value listScores;
  Value listIds;
};

} // namespace diecast
