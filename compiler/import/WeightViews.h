// Weights that a checkpoint holds under other names, or only inside other tensors.
#pragma once

#include "compiler/import/Checkpoint.h"

namespace diecast {

struct WeightView {
  std::string source;
  /// Of the source, as it is stored.
  std::vector<int64_t> shape;
  bool transposed = false;
  /// After any transposition.
  RowSelection rows = {};
  /// If set, only this element of each of those rows.
  std::optional<int64_t> column = std::nullopt;

  /// Says how it is made, as in "c_attn.weight.T[768:1536]".
  std::string name() const;
};

/// By the name of the weight.
using WeightViews = llvm::StringMap<WeightView>;

/// Claims the view's source, and defines the weight `name`, of this shape.
llvm::Error defineView(Checkpoint &checkpoint, llvm::StringRef name, llvm::ArrayRef<int64_t> shape,
                       const WeightView &view);

/// One matrix of each expert. A checkpoint has a tensor for each, or one for all.
struct ExpertStack {
  /// With a tensor for each, the names are such as `experts`.7.`own`.weight.
  std::string experts;
  std::string own;
  int64_t count;
  /// With one for all, this is the view of each entry along its first axis.
  WeightView stacked;

  /// That of the weight, however it is stored.
  std::string name() const { return experts + "." + own; }
};

/// Adds a view for each of the matrices, under `nameInStack`. Its source is named as a tensor of
/// one expert is, so its scales are found in the same way. `checkpoint` may be null.
llvm::Error viewExperts(const ExpertStack &stack, Checkpoint *checkpoint, WeightViews &views);

} // namespace diecast
