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
  Token = offsetof(format::SequenceState, token) / 4,
  Draws = offsetof(format::SequenceState, draws) / 4,
  ResultIndex = offsetof(format::SequenceState, resultIndex) / 4,
  HasBiases = offsetof(format::SequenceState, hasBiases) / 4,
  HasMask = offsetof(format::SequenceState, hasMask) / 4,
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
  /// The index in the step of the token that it is from.
  mlir::Value token;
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

  // What describes the step. An entry for one sequence loads all that it can as the kernel starts.

  /// From here on, such loads are made anew at this place. No later code may be outside its block.
  void startAgain();

  Value stepTokens();
  /// These take the index of a token in the step.
  Value slotOf(Value token);
  Value positionOf(Value token);
  /// How far its position is past the one in its slot's state.
  Value offsetOf(Value token);
  /// The page of `cache` that its position is in.
  Value pageOf(Value cache, Value token);
  Value idOf(Value token);
  /// Whether its sequence has no later token in the step.
  Value endsItsSequence(Value token);

  /// What has been loaded of a token already, so that the functions here need not load it.
  struct KnownToken {
    Value index;
    /// That of the output, if `index` is an output's.
    Value slot;
    Value offset;
    Value position;
    /// By page table.
    llvm::SmallDenseMap<Value, Value> pages;
    /// Words of the slot's state.
    llvm::SmallDenseMap<int, Value> state;
  } knownToken;
  /// Whether the code that is being built runs only for draws that need no noise.
  bool drawsWithoutNoise = false;

  Value stepOutputs();
  /// These take the index of an output.
  Value outputToken(Value output);
  Value outputSlot(Value output);
  /// How many drafts come before the token that it draws.
  Value outputDepth(Value output);
  Value outputsFollowing(Value output);

  /// The id of the token behind a column of the logits.
  Value idOfLogit(Value column);
  /// What a slot's row of the Drafts has for a position.
  Value draftAt(Value slot, Value position, Value condition = {});

  /// A word of a slot's state.
  Value state(StateField field, Value slot);
  Value stateFlag(StateField field, Value slot) { return greater(state(field, slot), 0); }
  Value stateNumber(StateField field, Value slot) {
    return bitcast(state(field, slot), getF32Type());
  }

  Value load(Value planned, Operand row, Operand column, Value condition = {});
  void store(Value value, Value planned, Operand row, Operand column, Value condition = {});

  void when(Value condition, llvm::function_ref<void()> body);
  void whenElse(Value condition, llvm::function_ref<void()> then,
                llvm::function_ref<void()> otherwise);
  /// `then()` if the condition holds, and else `otherwise()`.
  Value branch(Value condition, mlir::Type type, llvm::function_ref<Value()> then,
               llvm::function_ref<Value()> otherwise);
  Values branch(Value condition, llvm::function_ref<Values()> then,
                llvm::function_ref<Values()> otherwise);
  using LoopBody = llvm::function_ref<Values(Value iteration, mlir::ValueRange carried)>;
  Values loop(Operand iterations, mlir::ValueRange initial, LoopBody body);
  Values loopWhile(mlir::ValueRange initial, llvm::function_ref<Value(mlir::ValueRange)> goesOn,
                   llvm::function_ref<Values(mlir::ValueRange carried)> body);
  void repeat(Operand iterations, llvm::function_ref<void(Value iteration)> body);

  Buffers &buffers;

protected:
  virtual Value emitLoad(Value planned, Value row, Value column, Value condition);
  /// Takes over a kernel with one empty block, and continues in it.
  void begin(mlir::Operation *emptyKernel);
  mlir::Block &body() { return kernel.get()->getRegion(0).front(); }

  mlir::OwningOpRef<mlir::Operation *> kernel;
  llvm::SetVector<Value> arguments;

private:
  bool hasOneSequence() const { return buffers.entry().getSequences() == 1; }
  Value outputField(size_t offset, Value output);
  Value zero() const { return start->getResult(0); }
  /// The field, at this offset in bytes, of a record of the Tokens or the Outputs. With no index,
  /// it is the first record's.
  Value record(Value table, size_t offset, Value index = {});
  /// Emits `build` at the start of the kernel, once for each word of a buffer.
  Value loadAtStart(Value planned, int64_t word, llvm::function_ref<Value()> build);

  /// What is loaded at the start goes before this op.
  mlir::Operation *start = nullptr;
  llvm::SmallDenseMap<std::pair<Value, int64_t>, Value> loadedAtStart;
};

} // namespace diecast
