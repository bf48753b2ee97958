// Verifying is drawing. The noise of a draw depends on the seed, on the draw's number and on the id
// alone, so the row behind j drafts draws just what the sequence would draw after those j tokens.
// If they are the tokens that the rows before it drew, its token stands. There is no rejection
// sampler, and no drafter can change the output.

#include "passes/kernel/Drafts.h"

#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {

Value resultRowOf(ProgramBuilder &b, Value slot, Value index) {
  int64_t size = b.buffers.resultRingSize();
  return b.linear(slot, size, b.buffers.entry().getDrafts() > 0 ? b.rem(index, size) : index);
}

Value drawnIds(ProgramBuilder &b, llm::CommitOp op) {
  return b.buffers.sharedScratch("drawn", tokenCapacity(op.getLogits()), 1);
}

/// Adds the `ids` that are `kept` to the slot's row of the History. All loads come before the
/// stores, so each store has the total of its id.
static void countOutputs(ProgramBuilder &b, Value slot, ArrayRef<Value> ids, ArrayRef<Value> kept) {
  SmallVector<Value> totals;
  for (auto [id, isKept] : llvm::zip(ids, kept)) {
    Value total = b.load(b.buffers.history(), slot, id, isKept);
    for (auto [other, isOtherKept] : llvm::zip(ids, kept))
      total = b.select(b.both(isOtherKept, b.equal(id, other)),
                       b.add(total, format::historyPerOutput), total);
    totals.push_back(total);
  }
  for (auto [total, id, isKept] : llvm::zip(totals, ids, kept))
    b.store(total, b.buffers.history(), slot, id, isKept);
}

void acceptDrafts(ProgramBuilder &b, llm::CommitOp op, Value row) {
  // Only the row that writes a sequence's state reads it.
  Value isFirst = b.both(b.less(row, b.stepOutputs()), b.equal(b.outputDepth(row), 0));
  Value slot = b.outputSlot(row);
  auto read = [&](StateField field) {
    return b.load(b.buffers.sequences(), slot, static_cast<int>(field), isFirst);
  };
  Value offset = b.load(b.buffers.tokens(), b.add(b.outputToken(row), 1),
                        offsetof(format::StepToken, offset) / sizeof(int32_t), isFirst);
  Value position = b.add(read(StateField::Position), offset);
  Value draws = read(StateField::Draws);
  Value resultIndex = read(StateField::ResultIndex);
  Value hasPenalties = b.greater(read(StateField::HasPenalties), 0);
  Value drafts = b.outputsFollowing(row);

  SmallVector<Value> ids, counted;
  Value isKept = isFirst;
  Value count = b.i32(0);
  Value last = b.i32(0);
  for (int64_t depth = 0; depth <= b.buffers.entry().getDrafts(); ++depth) {
    Value drawn = b.toInteger(b.load(drawnIds(b, op), b.add(row, depth), 0, isKept));
    ids.push_back(b.max(drawn, 0));
    counted.push_back(b.both(isKept, hasPenalties));
    count = b.select(isKept, b.i32(depth + 1), count);
    last = b.select(isKept, ids.back(), last);
    isKept = b.both(isKept, b.greater(drafts, depth));
    isKept = b.both(isKept, b.equal(drawn, b.draftAt(slot, b.add(position, depth + 1), isKept)));
  }
  countOutputs(b, slot, ids, counted);

  Value outputs = b.add(drafts, 1);
  b.store(b.i32(format::rejectedToken), b.buffers.results(),
          resultRowOf(b, slot, b.add(resultIndex, count)),
          offsetof(format::StepResult, token) / sizeof(int32_t),
          b.both(isFirst, b.less(count, outputs)));
  auto write = [&](StateField field, Value value) {
    b.store(value, b.buffers.sequences(), slot, static_cast<int>(field), isFirst);
  };
  write(StateField::Position, b.add(position, count));
  write(StateField::Token, last);
  write(StateField::Draws, b.add(draws, count));
  write(StateField::ResultIndex, b.rem(b.add(resultIndex, outputs), b.buffers.resultRingSize()));
}

} // namespace diecast
