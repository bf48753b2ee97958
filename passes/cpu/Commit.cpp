// The kernel that ends a draw: one task for each sequence.

#include "passes/kernel/Commit.h"

#include "passes/cpu/Kernels.h"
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

} // namespace

void launchCommit(llm::CommitOp op, Buffers &buffers, EntryWriter &entry) {
  TaskBuilder b(op, buffers, "commit");
  VectorTeam team(b);
  Value row = b.workIndex();
  b.when(needsSummaries(b, row), [&] { writeSummaries(team, op, row, b.i32(0), 1); });
  commitDraw(team, op, row);
  entry.launch(b.finishTasks(tokenCapacity(op.getLogits())));
}

} // namespace diecast
