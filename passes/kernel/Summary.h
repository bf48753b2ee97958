// What top-k, top-p, min-p and log-probabilities need of a whole row of scores: the maximum and the
// softmax mass of each group of tokens. With these, a draw reads only the groups that can matter.
#pragma once

#include "passes/kernel/Candidates.h"

namespace diecast {

/// A group is the tokens that one lane owns in a range of rows. With 2 lanes and groups of 3:
///
///   token  0 1 2 3 4 5 6 7 8 9 10 11
///   group  0 1 0 1 0 1 2 3 2 3  2  3
///
/// The groups depend on the vocabulary and the target alone, so no schedule changes a bit.
class Summary {
public:
  using Value = mlir::Value;
  using Set = Candidates::Set;

  /// `scores` has a row for each row of `logits`, and their softmax is taken at `temperature`.
  /// Summaries of one name share their memory.
  Summary(Team &team, llvm::StringRef name, Value logits, Value scores, Value row,
          Value temperature);

  /// The ranges can be written by different teams.
  static int64_t rangeCount(const Team &team, Value logits);
  /// Writes one group for each lane. `needsMass` is whether `mass` will be asked for.
  void write(Value range, Value needsMass);

  Value most();
  /// The weight of all tokens, where a score of `most` weighs 1.
  Value mass(Value most);
  Value weightOf(Value score, Value most);
  /// A set that has every token whose score reaches the bound, among others.
  Set near(Value bound);
  /// The `k` largest and all that equal the last of them, but none below `least`.
  Set largest(Value k, Value most, Value least);

  Candidates tokens;

private:
  Team &team;
  ProgramBuilder &b;
  Value row;
  Value scale;
  /// How many tokens a group has.
  int64_t groupSize;
  Value maxima;
  Value masses;
  Candidates groups;
};

} // namespace diecast
