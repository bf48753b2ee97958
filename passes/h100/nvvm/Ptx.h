// One typed function for each PTX instruction that kernels use. Shared-memory addresses are i32.
#pragma once

#include "passes/support/ScalarBuilder.h"

namespace diecast::ptx {

using mlir::Value;
using mlir::ValueRange;
using Values = llvm::SmallVector<Value>;

void registerDialects(mlir::DialectRegistry &registry);

// Threads.
Value threadIndex(ScalarBuilder &b);
Value blockIndex(ScalarBuilder &b, int64_t axis);
/// The first lane's `value`, which ptxas then knows to be the same in all lanes.
Value uniform(ScalarBuilder &b, Value value);
Value uniformWarpIndex(ScalarBuilder &b);
Value shuffleXor(ScalarBuilder &b, Value value, int64_t laneMask);
Value elect(ScalarBuilder &b);
void syncWarp(ScalarBuilder &b);
void barrier(ScalarBuilder &b, int64_t id, int64_t threads);
Value clusterRank(ScalarBuilder &b);
/// Orders nothing but what `fenceMbarrierInit` has released, and so costs no fence.
void clusterBarrier(ScalarBuilder &b);
/// The same shared address in the block of this rank.
Value addressIn(ScalarBuilder &b, Value rank, Value address);
void setRegisters(ScalarBuilder &b, int64_t count, bool grow);
void launchDependents(ScalarBuilder &b);
void waitForPrerequisites(ScalarBuilder &b);

// Global memory. A null condition is true; a load under a false one gives zeros.
enum class Caching : uint8_t { Coherent, ReadOnly, ReadOnce, ReadOnceEvictFirst };
Value elementAddress(ScalarBuilder &b, Value base, mlir::Type element, Value offset);
Values loadGlobal(ScalarBuilder &b, Value address, mlir::Type element, int64_t count,
                  Value condition, Caching caching);
/// Of memory that never changes. LLVM may move such loads, and merges those of one address.
Values loadInvariant(ScalarBuilder &b, Value address, mlir::Type element, int64_t count);
void storeGlobal(ScalarBuilder &b, Value address, ValueRange elements, Value condition);
void atomicMax(ScalarBuilder &b, Value address, Value value, Value condition);
/// Adds 1 and orders nothing. Gives the old value, or 0 if the condition fails.
Value atomicCount(ScalarBuilder &b, Value address, Value condition);
/// Adds 1, or stores 0 if the value had reached `limit`; releases and acquires. Gives the old
/// value.
Value atomicIncrement(ScalarBuilder &b, Value address, Value limit);
void prefetch(ScalarBuilder &b, Value address);

// Flags of i32. The first two have the GPU's scope, and the others the system's.
Value loadRelaxed(ScalarBuilder &b, Value address);
void storeRelaxed(ScalarBuilder &b, Value address, Value value);
Value loadAcquire(ScalarBuilder &b, Value address);
void storeRelease(ScalarBuilder &b, Value address, Value value);
/// The GPU's clock, as an i64.
Value nanoseconds(ScalarBuilder &b);
/// Ends the kernel, with an error for the host.
void trap(ScalarBuilder &b, Value condition);

// Shared memory.
Value loadShared(ScalarBuilder &b, Value address, mlir::Type type);
Values loadSharedWords(ScalarBuilder &b, Value address, int64_t count);
void storeShared(ScalarBuilder &b, Value address, ValueRange elements, Value condition = {});
/// Four 8 x 8 matrices of 16-bit elements, of which each lane names one row.
void storeMatrices(ScalarBuilder &b, Value address, ValueRange words);
/// Stores an f32 in any block of the cluster, and counts its bytes on an mbarrier of that block.
void storeAsync(ScalarBuilder &b, Value address, Value value, Value barrier, Value condition);
/// Orders ordinary accesses to shared memory before those of TMA and the tensor cores.
void fenceAsyncProxy(ScalarBuilder &b);

// Barriers and TMA.
void mbarrierInit(ScalarBuilder &b, Value address, int64_t arrivals, Value condition);
void fenceMbarrierInit(ScalarBuilder &b);
void mbarrierArrive(ScalarBuilder &b, Value address, Value condition);
/// At the same address in the block of this rank.
void mbarrierArriveIn(ScalarBuilder &b, Value rank, Value address, Value condition);
void mbarrierExpect(ScalarBuilder &b, Value address, Value bytes, Value condition = {});
enum class Scope : uint8_t { Block, Cluster };
void mbarrierWait(ScalarBuilder &b, Value address, Value parity, Scope scope = Scope::Block);
void prefetchTensorMap(ScalarBuilder &b, Value map);
struct TensorCopy {
  Value destination;
  Value map;
  Value column;
  Value row;
  Value barrier;
  bool evictFirst;
  /// If not null, a bit for each block of the cluster in which the box lands, and signals.
  Value receivers;
};
void copyTensor(ScalarBuilder &b, const TensorCopy &copy);
/// Starts to copy a box to global memory, as a group of its own.
void storeTensor(ScalarBuilder &b, Value map, Value column, Value row, Value source);
/// Waits until all but the thread's `later` last groups have read their source.
void waitForStores(ScalarBuilder &b, int64_t later);

// Tensor cores.
struct Wgmma {
  mlir::Type element;
  int64_t columns;
  /// A descriptor, or four registers of two elements each.
  Values a;
  Value bDescriptor;
  bool transposeB;
  /// Whether each element is two e4m3.
  bool e4m3;
};
/// Packs 16-bit elements two to a register.
Values packWords(ScalarBuilder &b, ValueRange elements);
Values unpackWords(ScalarBuilder &b, ValueRange words, mlir::Type element);
/// Keeps LLVM from moving the making of these values past a later instruction with side effects.
Values pin(ScalarBuilder &b, ValueRange values);
void wgmmaFence(ScalarBuilder &b);
/// No `sums` means zeros.
Values wgmma(ScalarBuilder &b, const Wgmma &operands, ValueRange sums);
void wgmmaCommit(ScalarBuilder &b);
/// Waits until at most `inFlight` groups are left, and only then lets `sums` be read.
Values wgmmaWait(ScalarBuilder &b, int64_t inFlight, ValueRange sums);

/// `word & mask | set` in one instruction.
Value maskAndSet(ScalarBuilder &b, Value word, int64_t mask, int64_t set);
/// `low` and `high` as the bytes of an i16.
Value packE4M3(ScalarBuilder &b, Value low, Value high);

/// An approximate f32 instruction of the special function unit, such as "ex2.approx.ftz".
Value approximate(ScalarBuilder &b, llvm::StringRef instruction, ValueRange operands);

} // namespace diecast::ptx
