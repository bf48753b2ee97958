// The end of a draw, for any target.
#pragma once

#include "passes/kernel/Team.h"

namespace diecast {

/// Whether the draw of this row of the logits needs `writeSummaries` before `commitDraw`.
mlir::Value needsSummaries(ProgramBuilder &b, mlir::Value row);

/// Does one of `partCount` parts of the only pass over the whole vocabulary.
void writeSummaries(Team &team, llm::CommitOp op, mlir::Value row, mlir::Value part,
                    int64_t partCount);

/// Applies top-k, top-p and min-p to the draw of one row of the logits, reports its token and
/// log-probabilities, and advances its sequence. An entry that verifies leaves that last step to
/// `acceptDrafts`, and in one that proposes, the token only becomes a draft.
void commitDraw(Team &team, llm::CommitOp op, mlir::Value row);

} // namespace diecast
