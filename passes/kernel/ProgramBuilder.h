// What building a kernel takes on any target: its buffers, scalar accesses and control flow.
#pragma once

#include "passes/plan/Buffers.h"
#include "passes/support/ScalarBuilder.h"
#include "runtime/format/DeviceState.h"

#include "mlir/IR/OwningOpRef.h"

namespace diecast {

/// The words of format::SequenceState.
enum class StateField : uint8_t {
  Position = offsetof(format::SequenceState, position) / 4,
  Count = offsetof(format::SequenceState, count) / 4,
  Token = offsetof(format::SequenceState, token) / 4,
  Draws = offsetof(format::SequenceState, draws) / 4,
  DrawLimit = offsetof(format::SequenceState, drawLimit) / 4,
  StopAtEos = offsetof(format::SequenceState, stopAtEos) / 4,
  HasBiases = offsetof(format::SequenceState, hasBiases) / 4,
  HasPenalties = offsetof(format::SequenceState, hasPenalties) / 4,
  RepetitionPenalty = offsetof(format::SequenceState, repetitionPenalty) / 4,
  FrequencyPenalty = offsetof(format::SequenceState, frequencyPenalty) / 4,
  PresencePenalty = offsetof(format::SequenceState, presencePenalty) / 4,
  Temperature = offsetof(format::SequenceState, temperature) / 4,
  SeedLow = offsetof(format::SequenceState, seedLow) / 4,
  SeedHigh = offsetof(format::SequenceState, seedHigh) / 4,
  Truncates = offsetof(format::SequenceState, truncates) / 4,
  TopK = offsetof(format::SequenceState, topK) / 4,
  TopP = offsetof(format::SequenceState, topP) / 4,
  LogMinP = offsetof(format::SequenceState, logMinP) / 4,
  Logprobs = offsetof(format::SequenceState, logprobs) / 4,
};

/// A kernel that is in no module yet, and how to launch it.
struct KernelCall {
  mlir::OwningOpRef<mlir::Operation *> kernel;
  std::array<int64_t, 3> grid;
  llvm::SmallVector<mlir::Value> arguments;
};

/// Where one element goes in a KV cache.
struct CacheSlot {
  mlir::Value page;
  mlir::Value head;
  /// The position within the page, and the index within the head.
  mlir::Value offset;
  mlir::Value index;
  mlir::Value isLive;
  /// Whether this is the sequence's last position so far.
  mlir::Value isLast;
};

/// Work on single elements is written once, as scalar code with `tile.load` and `tile.store`. Each
/// target then spreads it over its threads or vector lanes.
class ProgramBuilder : public ScalarBuilder {
public:
  using Values = llvm::SmallVector<Value>;

  ProgramBuilder(mlir::Operation *source, Buffers &buffers)
      : ScalarBuilder(source->getLoc(), source->getContext()), buffers(buffers) {}
  virtual ~ProgramBuilder() = default;

  KernelCall finish(int64_t x, int64_t y = 1, int64_t z = 1);

  /// What stands, in the kernel, for a buffer of the plan.
  virtual Value parameter(Value planned) = 0;
  /// The index of the block or task.
  virtual Value workIndex() = 0;
  virtual void writeCache(Value cache, const CacheSlot &slot, Value value) = 0;
  /// An element of a tensor as it is stored.
  virtual Value read(Value tensor, Value row, Value column) {
    return load(buffers.of(tensor), row, column);
  }

  /// The slot of the sequence that a token of the step belongs to.
  Value slotOf(Value token);
  /// A word of that sequence's state. A step of one sequence loads it as the kernel starts.
  Value state(StateField field, Value token);
  Value stateFlag(StateField field, Value token) { return greater(state(field, token), 0); }
  Value stateNumber(StateField field, Value token) {
    return bitcast(state(field, token), getF32Type());
  }
  /// The number of tokens in the step.
  Value stepTokens();
  /// How many tokens of its own sequence precede this one in the step.
  Value indexInSequence(Value token) { return buffers.isBatched() ? i32(0) : token; }
  Value positionOf(Value token) {
    return add(state(StateField::Position, token), indexInSequence(token));
  }

  Value load(Value planned, Operand row, Operand column, Value condition = {});
  void store(Value value, Value planned, Operand row, Operand column, Value condition = {});

  void when(Value condition, llvm::function_ref<void()> body);
  /// `then()` if the condition holds, and else `otherwise()`.
  Value branch(Value condition, mlir::Type type, llvm::function_ref<Value()> then,
               llvm::function_ref<Value()> otherwise);
  Values branch(Value condition, llvm::function_ref<Values()> then,
                llvm::function_ref<Values()> otherwise);
  using LoopBody = llvm::function_ref<Values(Value step, mlir::ValueRange carried)>;
  Values loop(Operand steps, mlir::ValueRange initial, LoopBody body);
  Values loopWhile(mlir::ValueRange initial, llvm::function_ref<Value(mlir::ValueRange)> goesOn,
                   llvm::function_ref<Values(mlir::ValueRange carried)> body);
  void repeat(Operand steps, llvm::function_ref<void(Value step)> body);

  Buffers &buffers;

protected:
  virtual Value emitLoad(Value planned, Value row, Value column, Value condition);
  /// Takes over a kernel with one empty block, and continues in it.
  void begin(mlir::Operation *emptyKernel);
  mlir::Block &body() { return kernel.get()->getRegion(0).front(); }

  mlir::OwningOpRef<mlir::Operation *> kernel;
  llvm::SetVector<Value> arguments;

private:
  Value loadAtStart(Value planned, Operand row, int64_t column);

  /// What is loaded at the start goes before this op.
  mlir::Operation *start = nullptr;
  llvm::SmallDenseMap<std::pair<Value, int64_t>, Value> loadedAtStart;
};

} // namespace diecast
