// Routing is two launches: each token chooses its experts, and one task sorts the routes by a
// counting sort.
#include "passes/kernel/Route.h"
#include "passes/cpu/Kernels.h"
#include "passes/kernel/Elements.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
namespace {

class VectorLanes final : public TokenLanes {
public:
  VectorLanes(TaskBuilder &task, Value token)
      : TokenLanes(task, laneCount), task(task), token(token) {}

  Values spread(ValueRange inputs, Body body) override {
    return task.allInLanes({}, inputs,
                           [&](Value lane, ValueRange x) { return body(token, lane, x); });
  }

  Value combine(tile::ReduceKind kind, Value lanes) override {
    return task.splat(kind == tile::ReduceKind::Sum ? task.sumOfLanes(lanes)
                                                    : task.maxOfLanes(lanes));
  }

private:
  TaskBuilder &task;
  Value token;
};

/// Leaves each token's experts where its places will be.
KernelCall emitChoiceTasks(llm::RouteOp op, Buffers &buffers) {
  TaskBuilder b(op, buffers, "choose_" + Twine(op.getExpertCount()));
  Value token = b.workIndex();
  b.when(b.less(token, tokenCount(b, op.getShares())), [&] {
    VectorLanes lanes(b, token);
    b.inLanes({}, chooseExperts(lanes, op), [&](Value lane, ValueRange expert) {
      b.store(b.toInteger(expert[0]), buffers.of(op.getPlaces()), token, lane,
              b.less(lane, op.getChoiceCount()));
      return Value();
    });
  });
  return b.finishTasks(tokenCapacity(op.getShares()));
}

KernelCall emitSortTask(llm::RouteOp op, Buffers &buffers) {
  int64_t experts = op.getExpertCount();
  TaskBuilder b(op, buffers, "sort_" + Twine(experts));
  Value counters = b.stackMemory(experts * int64_t{sizeof(int32_t)});
  auto counterOf = [&](Value expert) { return b.offset(counters, expert, sizeof(int32_t)); };
  auto read = [&](Value address) { return b.loadAt(b.getI32Type(), address); };
  auto increment = [&](Value expert) {
    Value before = read(counterOf(expert));
    b.storeAt(b.add(before, 1), counterOf(expert));
    return before;
  };
  // The rows of the places have no padding, so the routes are one run.
  auto placeOf = [&](Value route) { return b.address(buffers.of(op.getPlaces()), 0, route); };
  Value routes = tokenCount(b, op.getTokens());
  b.repeat(experts, [&](Value expert) { b.storeAt(b.i32(0), counterOf(expert)); });
  b.repeat(routes, [&](Value route) { increment(read(placeOf(route))); });
  b.loop(experts, {b.i32(0), b.i32(0)}, [&](Value expert, ValueRange before) {
    Value firstRow = before[0];
    Value count = read(counterOf(expert));
    b.storeAt(firstRow, counterOf(expert));
    Value group = placeOfGroup(b, op, expert, count, before[1]);
    for (auto [column, field] : llvm::enumerate(std::array{expert, firstRow, count}))
      b.storeAt(field, b.address(buffers.of(op.getGroups()), group, column));
    return SmallVector<Value>{b.add(firstRow, count), b.add(before[1], b.min(count, 1))};
  });
  b.repeat(routes, [&](Value route) {
    Value expert = read(placeOf(route));
    Value row = increment(expert);
    b.storeAt(row, placeOf(route));
    b.storeAt(b.div(route, op.getChoiceCount()), b.address(buffers.of(op.getTokens()), row, 0));
    b.storeAt(expert, b.address(buffers.of(op.getExperts()), row, 0));
  });
  return b.finishTasks(1);
}

} // namespace

void launchRoute(llm::RouteOp op, Buffers &buffers, EntryWriter &entry) {
  entry.launch(emitChoiceTasks(op, buffers));
  entry.launch(emitSortTask(op, buffers));
}

} // namespace diecast
