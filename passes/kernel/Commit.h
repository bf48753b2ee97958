// The end of a draw, for any target.
#pragma once

#include "passes/kernel/Team.h"

namespace diecast {

/// Applies top-k, top-p and min-p to the draw of one row of the logits, reports its token and
/// log-probabilities, and advances its sequence.
void commitDraw(Team &team, llm::CommitOp op, mlir::Value row);

} // namespace diecast
