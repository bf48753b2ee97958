// Runs a stream of shared tiles through rings of stages, filled by a producer warp.
//
// Each product of a stream's body has a ring for the operands that it reads. A `full` barrier for
// each stage tells the workers that TMA has filled it, and an `empty` barrier tells the producer
// that every worker warp that it copies for is done with it. A block's i-th iteration, counted over
// all its tiles, uses stage i % stages, and waits for the phase of parity i / stages % 2.
#pragma once

#include "dialects/tile/Ops.h"
#include "passes/support/ScalarBuilder.h"

namespace diecast {

/// Splits the kernel of `stream` into a producer, which fetches, and workers, which run the rest.
mlir::LogicalResult pipelineThroughRings(tile::StreamOp stream);

struct RingOperand {
  tile::FetchOp fetch;
  mlir::BlockArgument argument;
  mlir::Value slots;
};

struct Ring {
  tile::MmaOp product;
  tile::MmaWaitOp wait;
  /// The first op of the body that reads an operand.
  mlir::Operation *firstUser;
  llvm::SmallVector<RingOperand, 2> operands;
  mlir::Value full;
  mlir::Value empty;
  /// Whether threads read an operand with ordinary loads, and not only the tensor cores.
  bool isLoaded = false;
};

/// What the builders of the two roles share. A position is an iteration, counted over all tiles.
struct RingBuilder : ScalarBuilder {
  explicit RingBuilder(tile::StreamOp stream);

  /// Continues inside a new `if`.
  void enterIf(Value condition);
  void when(Value condition, llvm::function_ref<void()> body);
  /// Loops from `first` to below `end`.
  llvm::SmallVector<Value>
  loop(Operand first, Value end, mlir::ValueRange initial,
       llvm::function_ref<llvm::SmallVector<Value>(Value index, mlir::ValueRange carried)> body);
  void repeat(Value count, llvm::function_ref<void(Value index)> body);

  Value stageOf(Value position) { return rem(position, stages); }
  Value parityOf(Value position) { return rem(div(position, stages), 2); }

  /// For workers: the position of the current tile's first iteration.
  Value firstPosition();
  /// Maps the ring's operands to the slots of a stage. `acquire` first waits for it to be full.
  void mapSlots(const Ring &ring, Value position, mlir::IRMapping &mapping);
  void acquire(const Ring &ring, Value position, mlir::IRMapping &mapping);
  void release(const Ring &ring, Value position);

  tile::StreamOp stream;
  /// The loop over a block's tiles, or null if it has one.
  mlir::scf::ForOp tiles;
  int64_t stages;
  int64_t cluster;
  llvm::SmallVector<Ring, 2> rings;
};

/// Builds all that the producer's one thread does.
mlir::LogicalResult emitProducer(RingBuilder &b);
/// These build the workers' loop in place of the stream, and return its results.
llvm::SmallVector<mlir::Value> emitWorkers(RingBuilder &b);
mlir::FailureOr<llvm::SmallVector<mlir::Value>> emitStaggeredWorkers(RingBuilder &b);

} // namespace diecast
