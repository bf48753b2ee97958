// What each operator computes, for the evaluator.
#pragma once

#include "compiler/onnx/Evaluator.h"

namespace diecast::onnx {

using IndexRule = std::function<Array(const IndexCall &)>;

/// Empty if the operator has none.
const IndexRule &findIndexRule(llvm::StringRef op);

void addLayoutRules(std::map<llvm::StringRef, IndexRule> &rules);

// Activations are rearranged by the same arguments.

struct Cut {
  int64_t first;
  int64_t count;
  int64_t step;

  bool operator==(const Cut &) const = default;
};

/// What a Slice, or one output of a Split, keeps of each axis.
llvm::SmallVector<Cut, 4> cutsOf(const IndexCall &call);
Shape permutationOf(const Node &transpose, int64_t rank);
/// Sorted. Empty if a reduction is told to do nothing.
Shape reducedAxesOf(const IndexCall &call);

} // namespace diecast::onnx
