// The kernel that ends a draw: one task for each row. Another may then accept drafts.

#include "passes/kernel/Commit.h"

#include "passes/cpu/Kernels.h"
#include "passes/kernel/Drafts.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
namespace {

/// A spread value is a vector.
class VectorTeam final : public Team {
public:
  explicit VectorTeam(TaskBuilder &task) : Team(task, laneCount, 1), task(task) {}

  Values spread(ValueRange inputs, LaneBody body) override {
    return task.allInLanes({}, inputs, body);
  }

  Value combine(tile::ReduceKind kind, Value lanes) override {
    return kind == tile::ReduceKind::Sum ? task.sumOfLanes(lanes) : task.maxOfLanes(lanes);
  }

  void once(function_ref<void()> body) override {
    spread({}, [&](Value, ValueRange) {
      body();
      return Values();
    });
  }

private:
  TaskBuilder &task;
};

/// A lane for each row.
KernelCall emitAcceptTasks(llm::CommitOp op, Buffers &buffers) {
  int64_t rows = tokenCapacity(op.getLogits());
  TaskBuilder b(op, buffers, "accept");
  Value first = b.mul(b.workIndex(), laneCount);
  b.inLanes(b.sub(b.stepOutputs(), first), {}, [&](Value lane, ValueRange) {
    acceptDrafts(b, op, b.add(first, lane));
    return Value();
  });
  return b.finishTasks(llvm::divideCeilSigned(rows, laneCount));
}

} // namespace

void launchCommit(llm::CommitOp op, Buffers &buffers, EntryWriter &entry) {
  TaskBuilder b(op, buffers, "commit");
  VectorTeam team(b);
  Value row = b.workIndex();
  b.when(needsSummaries(b, row), [&] { writeSummaries(team, op, row, b.i32(0), 1); });
  commitDraw(team, op, row);
  entry.launch(b.finishTasks(tokenCapacity(op.getLogits())));
  if (buffers.entry().verifies())
    entry.launch(emitAcceptTasks(op, buffers));
}

} // namespace diecast
