// A fused matmul is two launches. The first evaluates the input, prologue and all, once, and writes
// it as the dot-product instructions take it. The second streams the panels past it.
#pragma once

#include "passes/cpu/Kernels.h"
#include "passes/cpu/Product.h"
#include "passes/kernel/Parts.h"

namespace diecast {

/// What the plain and the grouped matmul share.
class MatmulEmitter {
protected:
  using Value = mlir::Value;

  MatmulEmitter(llm::FusedMatmulOp op, plan::TasksAttr schedule, Buffers &buffers);

  /// The vectors of one block of an input row.
  llvm::SmallVector<Value> blockOf(TaskBuilder &b, RegionRow &input, Value block);

  /// The panels that one task multiplies by.
  struct TaskPanels {
    PartGrid grid;
    Value weights;
    Value first;
    Value count;
  };

  /// `task` counts among the tasks of `expert`.
  TaskPanels panelsOf(TaskBuilder &b, Value task, Value expert);
  int64_t tasksOf(llm::PartOp part) const;

  using Panels = llvm::ArrayRef<PanelProduct::Panel>;

  /// Runs a tile of `count` rows past the task's panels, and then their epilogues. `multiply`
  /// leaves the sums of some panels in rows of `sumRowBytes`.
  void runTile(TaskBuilder &b, TaskPanels &task, Value firstRow, Value count,
               llvm::function_ref<void(Panels panels, Value sums)> multiply);

  llm::FusedMatmulOp op;
  plan::TasksAttr schedule;
  Buffers &buffers;
  format::PanelLayout layout;
  /// Of a register tile.
  int64_t rows;
  int64_t sumRowBytes;
  int64_t blockDepth;
  int64_t blocks;
  /// The bytes of one row's block.
  int64_t recordBytes = 0;
  Value prepared;

private:
  llvm::SmallVector<PanelProduct::Panel> panelsFrom(TaskBuilder &b, Value weights, Value first,
                                                    Value count);
};

void launchGroupedMatmul(llm::FusedMatmulOp op, plan::TasksAttr schedule, Buffers &buffers,
                         EntryWriter &entry);

} // namespace diecast
