// Finds out what a formula means by evaluating it: at short lengths, around every number that it
// mentions, and at the full context.
#pragma once

#include "compiler/onnx/View.h"

#include <cmath>

namespace diecast::onnx {

/// Adding this much to a score leaves its key no share that f32 can hold.
constexpr double hidingValue = -9000;

struct Mask {
  /// Whether it hides the positions after the query's.
  bool isCausal = false;
  /// If not 0, it hides those that lie this far or further before the query's.
  int64_t window = 0;
  /// The most that a hidden score is.
  double fill = -INFINITY;

  bool hidesAnything() const { return isCausal || window != 0; }
};

enum class MaskKind : uint8_t { Added, ShowsIfTrue, HidesIfTrue };

class Prober {
public:
  /// No context is probed as shorter than this.
  static constexpr int64_t shortestContext = 8;

  /// Without a cache, a graph takes the whole sequence in every call.
  Prober(Evaluator &evaluator, bool hasCache, int64_t context);

  /// The few at which every shape is evaluated.
  llvm::ArrayRef<Probe> probes() const { return usualProbes; }
  /// What the keys of attention must run along.
  Along keysAlong() const { return hasCache ? Along::History : Along::Tokens; }
  int64_t context() const { return longest; }

  /// If the formula is one element, `expected` of the probe, at all lengths.
  bool equals(const Formula *formula, llvm::function_ref<double(Probe)> expected);
  /// If it is one element that never changes.
  std::optional<double> number(const Formula *formula);
  /// Refuses a formula whose elements change.
  std::vector<double> constant(const Formula *formula);
  /// Refuses a shape with more than one axis of tokens or history.
  View viewOf(const Formula *formula);

  // For a formula with such an axis, a row is all that it has for one position.
  using Row = std::vector<double>;
  Row rowAt(const Formula *formula, int64_t position);
  /// Whether `test` holds at every position that is probed.
  bool allRows(const Formula *formula, llvm::function_ref<bool(int64_t, const Row &)> test);
  /// If each row is the position plus one constant.
  std::optional<int64_t> positionOffset(const Formula *formula);

  /// `scores` has history on its last axis. Refuses a mask that a Mask cannot describe.
  Mask classify(const Formula *mask, MaskKind kind, const View &scores);

private:
  /// The step that ends a sequence of `total` positions.
  Probe endingAt(int64_t total, int64_t tokens) const;
  std::vector<Probe> probesFor(const Formula *formula, int64_t alsoAround = 0);
  Row readRow(const Array &array, size_t axis, int64_t index);

  Evaluator &evaluator;
  bool hasCache;
  int64_t longest;
  std::vector<Probe> usualProbes;
  std::map<std::tuple<const Formula *, MaskKind, std::string>, Mask> masks;
  std::map<const Formula *, std::vector<int64_t>> mentions;
};

} // namespace diecast::onnx
