// The threads of a block, or the lanes of a vector, working together on one sequence.
#pragma once

#include "passes/kernel/ProgramBuilder.h"

namespace diecast {

/// A value is either one scalar for the whole team, or spread: an f32 in each lane. Loops and
/// branches take scalar conditions, and may carry both kinds.
class Team {
public:
  using Value = mlir::Value;
  using Values = ProgramBuilder::Values;
  using LaneBody = llvm::function_ref<Values(Value lane, mlir::ValueRange inputs)>;

  Team(ProgramBuilder &b, int64_t width, int64_t depth) : b(b), width(width), depth(depth) {}
  virtual ~Team() = default;

  /// Runs scalar code in each lane. A lane sees what it stored in an earlier call.
  virtual Values spread(mlir::ValueRange inputs, LaneBody body) = 0;
  /// Combines the lanes in a fixed order. What any lane has read by now, another may overwrite.
  virtual Value combine(tile::ReduceKind kind, Value lanes) = 0;
  /// Runs scalar code, whose loads do not see its stores, in one lane.
  virtual void once(llvm::function_ref<void()> body) = 0;

  Value fill(double number) {
    return spread({}, [&](Value, mlir::ValueRange) { return Values{b.f32(number)}; }).front();
  }

  ProgramBuilder &b;
  /// The number of lanes.
  const int64_t width;
  /// How many loads a lane should have in flight.
  const int64_t depth;
};

} // namespace diecast
