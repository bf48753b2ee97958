// The scalar code of sampling, for any target.
#pragma once

#include "passes/kernel/ProgramBuilder.h"

namespace diecast {

/// Enters a token with its logit in the draw.
void enterDraw(ProgramBuilder &b, llm::DrawAttr draw, mlir::Value token, mlir::Value logit);

/// For one thread: reports the winner, advances the sequence and readies the next draw. It relies
/// on its loads not seeing its stores.
void commitDraw(ProgramBuilder &b, llm::CommitOp op);

} // namespace diecast
