// Brings the scalar regions of llm ops into a kernel, and stores what they yield. All but the last
// two functions build the scalar code for one element.
#pragma once

#include "passes/kernel/ProgramBuilder.h"

namespace diecast {

/// Emits what `value` needs of its region, and no more. `mapping` holds arguments and folds.
mlir::Value translate(ProgramBuilder &b, mlir::Value value, mlir::IRMapping &mapping);

/// What a region without folds yields for these arguments.
llvm::SmallVector<mlir::Value> evaluate(ProgramBuilder &b, mlir::Region &region,
                                        mlir::ValueRange arguments);

/// Puts one element of `tensor` where its destination says.
void storeElement(ProgramBuilder &b, mlir::Value tensor, mlir::ValueRange indices,
                  mlir::Value value);

/// Stores the side output of one element of its source, and returns the term for its sum.
mlir::Value storeSideElement(ProgramBuilder &b, llm::SideOutputsOp side, mlir::Value token,
                             mlir::Value feature, mlir::Value value);

/// The number of rows that `tensor` has in this step. A lone row is computed even if no draw needs
/// it.
mlir::Value tokenCount(ProgramBuilder &b, mlir::Value tensor);

/// All indices but the last of the `row`-th row of a tensor.
llvm::SmallVector<mlir::Value> rowIndices(ScalarBuilder &b, llvm::ArrayRef<int64_t> shape,
                                          mlir::Value row);

/// The head of the queries and keys that a head of the rule's result takes.
mlir::Value keyHeadOf(ScalarBuilder &b, llm::DeltaRuleOp rule, mlir::Value head);

} // namespace diecast
