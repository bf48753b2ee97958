// A token's choice of experts, on any target.
#pragma once

#include "passes/kernel/ProgramBuilder.h"

namespace diecast {

/// The lanes that share the scores of one token: those of a vector, or of a warp. Every value that
/// these functions take or give is an f32 in each lane.
class TokenLanes {
public:
  using Value = mlir::Value;
  using Values = ProgramBuilder::Values;
  using Body = llvm::function_ref<Values(Value token, Value lane, mlir::ValueRange inputs)>;

  TokenLanes(ProgramBuilder &b, int64_t width) : b(b), width(width) {}
  virtual ~TokenLanes() = default;

  virtual Values spread(mlir::ValueRange inputs, Body body) = 0;
  virtual Value combine(tile::ReduceKind kind, Value lanes) = 0;

  ProgramBuilder &b;
  const int64_t width;
};

/// Stores the token's shares, and returns its experts: lane j has choice j.
mlir::Value chooseExperts(TokenLanes &lanes, llm::RouteOp op);

/// The row of the groups for an expert with `count` routes, if `used` earlier experts have any.
mlir::Value placeOfGroup(ScalarBuilder &b, llm::RouteOp op, mlir::Value expert, mlir::Value count,
                         mlir::Value used);

} // namespace diecast
