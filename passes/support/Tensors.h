// Questions about llm ops, and small builders, that several passes need.
#pragma once

#include "dialects/llm/Ops.h"
#include "passes/support/ScalarBuilder.h"

#include <optional>

namespace diecast {

bool isElementwise(mlir::Operation *op);
/// The number that an `llm.splat` holds.
std::optional<float> splatValue(mlir::Value tensor);
/// The tensor whose memory `tensor` is a view of.
mlir::Value skipReshapes(mlir::Value tensor);
/// The ops that use `tensor` or a reshape of it, without those reshapes.
llvm::SmallVector<mlir::Operation *> readersOf(mlir::Value tensor);
/// The tensor that a region reads at its own indices and yields unchanged; null if it does more.
mlir::Value plainRead(mlir::Region &region);
bool hasFold(mlir::Region &region);
/// The exchanges whose results an op reads, and those of them that no op before it reads.
llvm::SmallVector<llm::ExchangeOp> exchangesReadBy(mlir::Operation *op);
llvm::SmallVector<llm::ExchangeOp> exchangesAwaitedBy(mlir::Operation *op);

llm::EntryAttr entryOf(mlir::Operation *op);
/// The most rows that the first axis of an activation can have.
int64_t tokenCapacity(mlir::Value tensor);
/// Whether `tensor` has one token, whatever the step.
bool isSingleToken(mlir::Value tensor);
/// Whether a full step has one row of `tensor` for each sequence or draft, as in decoding.
bool hasTokenPerSequence(mlir::Value tensor);

/// The most experts that have a row in a step, and the most rows that one can have. A matmul
/// without groups is one expert.
int64_t groupCapacity(llm::FusedMatmulOp op);
int64_t groupRowCapacity(llm::FusedMatmulOp op);

/// How many experts have a row on average, if each token chooses at random.
double expectedGroups(int64_t experts, int64_t choices, int64_t tokens);

/// Changes the element type of `tensor` and of its reshapes.
void retype(mlir::Value tensor, mlir::Type element);
/// The type that the importer has stated for the function's caches. Null after an error.
mlir::Type cacheTypeOf(mlir::Operation *function);

using ElementFunction = llvm::function_ref<mlir::Value(mlir::ValueRange indices)>;

/// Fills an empty region with what `element` builds from `indexCount` indices.
void fillRegion(ScalarBuilder &b, mlir::Region &region, size_t indexCount, ElementFunction element);
void fillWithRead(ScalarBuilder &b, mlir::Region &region, mlir::Value tensor);
mlir::Value buildMap(ScalarBuilder &b, mlir::Type type, ElementFunction element);
mlir::Value buildCopy(ScalarBuilder &b, mlir::Type type, mlir::Value tensor,
                      mlir::Attribute destination = {});
/// Applies the elementwise tensor op `op` to other operands, be they tensors or scalars.
mlir::Value applyTo(ScalarBuilder &b, mlir::Operation *op, mlir::ValueRange operands);
/// The indices in the shape `to` of the element at `indices` in the shape `from`.
llvm::SmallVector<mlir::Value> reshapeIndices(ScalarBuilder &b, mlir::ValueRange indices,
                                              llvm::ArrayRef<int64_t> from,
                                              llvm::ArrayRef<int64_t> to);

} // namespace diecast
