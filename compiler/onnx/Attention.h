// The pieces of attention, which single operators and fused ones are both translated into.
#pragma once

#include "compiler/onnx/Step.h"

namespace diecast::onnx {

Shape shapeOfCache(const Input &cache, Probe probe);
/// Input `past` of the step, and then `fresh`, along `axis`. That is the history of `fresh`.
Data joinCache(Step &step, size_t past, const Data &fresh, int64_t axis);

/// [..., tokens, size] times [..., size, history].
Data scoreKeys(Translation &state, const Data &queries, const Data &keys);
Data applyMask(const Data &scores, Mask mask);
/// `fill` is what a mask of booleans puts in the place of a score.
Data applyMask(Translation &state, const Data &scores, const Formula *mask, MaskKind kind,
               double fill = -INFINITY);
/// `sinks` has one more score for each head, which has no value.
Data softmaxOfScores(Translation &state, const Data &scores, const std::optional<Data> &sinks = {});
/// [..., tokens, history] times [..., history, size].
Data mixValues(Translation &state, const Data &shares, const Data &values);

/// Where RoPE finds its cosines and sines, half a turned head wide.
struct RotaryTables {
  const Formula *cosines;
  const Formula *sines;
  /// If not, they have a row for each token.
  bool areByPosition;
  bool isInterleaved;
};

/// If the two are rows of stored tables that hold the cosines and sines of a ramp, in either order,
/// has `lift` give them as that.
void liftAsWaves(Translation &state, const Formula *one, const Formula *other);

/// Turns the front of each head of [1, heads, tokens, size].
Data rotateHeads(Translation &state, const Data &heads, const RotaryTables &tables);

} // namespace diecast::onnx
