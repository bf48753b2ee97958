// Builds one GPU's piece of a tensor, from pieces of what that tensor is computed from.
#pragma once

#include "passes/support/Tensors.h"

namespace diecast {

/// The GPU of rank r has `size` entries along `axis`, from r / copies * size on. Those past the end
/// of the axis are finite, and mean nothing.
struct Split {
  int64_t axis;
  int64_t size;
  int64_t copies = 1;
};

/// Slicing goes back through the ops that keep pieces apart, such as an activation or attention,
/// and ends at weights. Any other tensor is computed whole by every GPU, which then takes its
/// piece.
class Slicer {
public:
  explicit Slicer(int64_t gpus) : gpus(gpus) {}

  /// The most even split of a matrix's columns, in whole `units`, whose pieces need only a part of
  /// some matmul's weights. Nothing if there is none.
  std::optional<Split> splitColumns(mlir::Value tensor, int64_t unit) const;
  /// `split` must come from `splitColumns`, unless `tensor` is a weight.
  mlir::Value slice(mlir::Value tensor, Split split);

private:
  struct Demand {
    mlir::Value tensor;
    Split split;
  };
  using Demands = llvm::SmallVector<Demand>;
  /// What an op needs of its inputs.
  struct Rule {
    enum Kind : uint8_t { Pieces, Whole, Impossible } kind;
    Demands demands = {};
  };
  using Key = std::tuple<mlir::Value, int64_t, int64_t, int64_t>;

  Rule ruleFor(mlir::Value tensor, Split split) const;
  Rule ruleFor(llm::AttentionOp op, Split split) const;
  Rule ruleFor(llm::DeltaRuleOp op, Split split) const;
  /// The split of heads of which each serves `group` neighbours of those that `split` divides.
  std::optional<Split> sharedHeads(Split split, int64_t count, int64_t group) const;
  /// Fails if no such piece can be made, and else tells whether it splits a matmul.
  mlir::FailureOr<bool> splitsMatmul(Demand wanted) const;

  int64_t gpus;
  llvm::DenseMap<Key, mlir::Value> pieces;
};

} // namespace diecast
