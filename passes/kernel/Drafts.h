// The verifier of speculative decoding, for any target.
#pragma once

#include "passes/kernel/ProgramBuilder.h"

namespace diecast {

/// The row of the Results for a place in a slot's ring, which wraps around.
mlir::Value resultRowOf(ProgramBuilder &b, mlir::Value slot, mlir::Value index);

/// Where the commit of an entry that verifies leaves each row's token, or -1 for NaN.
mlir::Value drawnIds(ProgramBuilder &b, llm::CommitOp op);

/// Scalar code for one row of the logits, after every row has drawn. The first row of a sequence
/// accepts its drafts while they equal the draws, and advances it past them and one more token.
void acceptDrafts(ProgramBuilder &b, llm::CommitOp op, mlir::Value row);

} // namespace diecast
