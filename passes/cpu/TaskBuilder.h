// Builds one x86 kernel: a function that runs one task, in scf and vector ops.
#pragma once

#include "passes/cpu/PanelBuffers.h"
#include "passes/kernel/ProgramBuilder.h"

namespace diecast {

/// Addresses are pointers, and offsets count bytes. A bf16 is held as its bits, in an i16, because
/// LLVM calls a library for bf16 on most processors.
class TaskBuilder : public ProgramBuilder {
public:
  TaskBuilder(mlir::Operation *source, Buffers &buffers, const llvm::Twine &name);
  KernelCall finishTasks(int64_t tasks);

  /// Scalar code names the plan's buffers themselves. `inLanes` turns them into pointers.
  Value parameter(Value planned) override { return planned; }
  Value workIndex() override { return body().getArgument(1); }
  void writeCache(Value cache, const CacheSlot &slot, Value value) override;
  Value read(Value tensor, Value row, Value column) override;

  /// Runs scalar code for `laneCount` lanes at once. `body` gets the lane and an element of each
  /// input vector. Lanes at or past `bound`, which may be null, store nothing and give zero, except
  /// that an aligned vector is accessed whole: rows are padded for that. Loads precede stores.
  using LaneBody = llvm::function_ref<Value(Value lane, mlir::ValueRange inputs)>;
  Value inLanes(Value bound, mlir::ValueRange inputs, LaneBody body);
  Values allInLanes(Value bound, mlir::ValueRange inputs,
                    llvm::function_ref<Values(Value lane, mlir::ValueRange inputs)> body);
  /// The bound for the lanes from `first` of `count`; null if all vectors are whole.
  Value lanesLeft(int64_t count, Value first);

  mlir::VectorType vectorOf(mlir::Type element, int64_t lanes = laneCount);
  /// The type in which elements of this type are held.
  mlir::Type heldAs(mlir::Type element);
  Value splat(Value scalar, int64_t lanes = laneCount);
  Value laneIndices();
  Value sumOfLanes(Value vector);
  Value maxOfLanes(Value vector);
  /// Between f32 and what holds `element`, for scalars or vectors.
  Value widen(Value held, mlir::Type element);
  Value narrow(Value value, mlir::Type element);

  Value address(Value planned, Operand row, Operand column);
  Value offset(Value pointer, Operand bytes);
  /// `pointer + index * bytes`
  Value offset(Value pointer, Value index, int64_t bytes);
  Value stackMemory(int64_t bytes);
  Value loadAt(mlir::Type type, Value pointer);
  /// A load that LLVM does not replace by a register that holds an earlier one.
  Value reloadAt(mlir::Type type, Value pointer);
  /// An i32 whose value LLVM does not know, and so does not exploit.
  Value opaque(int64_t number);
  void storeAt(Value value, Value pointer);
  void prefetch(Value pointer);
  Value intrinsic(llvm::StringRef name, mlir::Type result, mlir::ValueRange operands);

  const format::CpuFeatures features;

protected:
  Value emitLoad(Value planned, Value row, Value column, Value condition) override;

private:
  Value readPanels(Value weight, Value row, Value column);

  llvm::DenseMap<Value, Value> pointers;
};

} // namespace diecast
