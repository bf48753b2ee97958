// The x86 kernels for each llm op. None of them knows what its regions compute.
#pragma once

#include "passes/cpu/TaskBuilder.h"
#include "passes/kernel/Entries.h"

namespace diecast {

void launchRows(llm::MapOp op, Buffers &buffers, EntryWriter &entry);
void launchRoute(llm::RouteOp op, Buffers &buffers, EntryWriter &entry);
void launchDeltaRule(llm::DeltaRuleOp op, Buffers &buffers, EntryWriter &entry);
void launchCommit(llm::CommitOp op, Buffers &buffers, EntryWriter &entry);
void launchMatmul(llm::FusedMatmulOp op, plan::TasksAttr schedule, Buffers &buffers,
                  EntryWriter &entry);
void launchAttention(llm::AttentionOp op, plan::TasksAttr schedule, Buffers &buffers,
                     EntryWriter &entry);

/// One row of a region that may hold folds.
class RegionRow {
public:
  /// Emits the folds. `known` has values of the region that are not to be computed.
  RegionRow(TaskBuilder &b, mlir::Region &region, mlir::ValueRange leadingIndices,
            mlir::IRMapping known = {});

  /// The scalar code for one element.
  mlir::Value element(mlir::Value lastIndex);
  /// The `index`-th vector of a row of `width` elements, with zeros past its end.
  mlir::Value vector(mlir::Value index, int64_t width, bool mayBePastEnd = false);

private:
  mlir::Value emitFold(llm::FoldOp fold);

  TaskBuilder &b;
  mlir::Region &region;
  mlir::IRMapping row;
};

} // namespace diecast
