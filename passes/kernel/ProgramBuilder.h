// What building a kernel takes on any target: its buffers, scalar accesses and control flow.
#pragma once

#include "passes/plan/Buffers.h"
#include "passes/support/ScalarBuilder.h"

#include "mlir/IR/OwningOpRef.h"

namespace diecast {

/// The words of format::SequenceState.
enum class StateField : uint8_t {
  Position,
  Count,
  Draws,
  DrawLimit,
  StopAtEos,
  Temperature,
  SeedLow,
  SeedHigh
};

/// A kernel that is in no module yet, and how to launch it.
struct KernelCall {
  mlir::OwningOpRef<mlir::Operation *> kernel;
  std::array<int64_t, 3> grid;
  llvm::SmallVector<mlir::Value> arguments;
};

/// Where one element goes in a KV cache.
struct CacheSlot {
  mlir::Value token;
  mlir::Value page;
  mlir::Value head;
  /// The position within the page, and the index within the head.
  mlir::Value offset;
  mlir::Value index;
  mlir::Value isLive;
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
  /// A word of the sequence's state, loaded as the kernel starts.
  virtual Value state(StateField field) = 0;
  /// The index of the block or task.
  virtual Value workIndex() = 0;
  virtual void writeCache(Value cache, const CacheSlot &slot, Value value) = 0;
  /// An element of a tensor as it is stored.
  virtual Value read(Value tensor, Value row, Value column) {
    return load(buffers.of(tensor), row, column);
  }

  Value load(Value planned, Operand row, Operand column, Value condition = {});
  void store(Value value, Value planned, Operand row, Operand column, Value condition = {});

  void when(Value condition, llvm::function_ref<void()> body);
  /// `then()` if the condition holds, and else `otherwise()`.
  Value branch(Value condition, mlir::Type type, llvm::function_ref<Value()> then,
               llvm::function_ref<Value()> otherwise);
  using LoopBody = llvm::function_ref<Values(Value step, mlir::ValueRange carried)>;
  Values loop(Operand steps, mlir::ValueRange initial, LoopBody body);
  void repeat(Operand steps, llvm::function_ref<void(Value step)> body);

  Buffers &buffers;

protected:
  mlir::Block &body() { return kernel.get()->getRegion(0).front(); }

  mlir::OwningOpRef<mlir::Operation *> kernel;
  llvm::SetVector<Value> arguments;
};

} // namespace diecast
