// The thread that fills the rings.

#include "passes/h100/pipeline/Early.h"
#include "passes/h100/pipeline/Ring.h"

using namespace mlir;

namespace diecast {
namespace {

bool isAlwaysSettled(RingOperand operand) {
  return matchPattern(operand.fetch.getSettled(), m_One());
}

bool hasHeadStart(const Ring &ring) { return llvm::any_of(ring.operands, isAlwaysSettled); }

/// On a fresh barrier, a wait for the phase before the first returns at once.
void awaitEmpty(RingBuilder &b, const Ring &ring, Value position) {
  Value stage = b.stageOf(position);
  b.create<tile::BarrierWaitOp>(ring.empty, stage, b.parityOf(b.add(position, b.stages)));
}

/// A loop whose body sees the fetch region's scalars for its iteration.
void forEachFetch(RingBuilder &b, Value iterations, const IRMapping &captured,
                  function_ref<void(Value iteration, IRMapping &)> body) {
  b.repeat(iterations, [&](Value iteration) {
    IRMapping mapping = captured;
    mapping.map(b.stream.getFetch().getArgument(0), iteration);
    b.inlineBlock(b.stream.getFetch().front(), mapping,
                  [](Operation &op) { return isa<tile::FetchOp>(op); });
    body(iteration, mapping);
  });
}

void copy(RingBuilder &b, const Ring &ring, RingOperand operand, Value position,
          IRMapping &mapping) {
  auto mapped = [&](Value value) { return mapping.lookupOrDefault(value); };
  tile::FetchOp fetch = operand.fetch;
  b.when(b.negate(mapped(fetch.getSettled())), [&] { b.create<tile::AwaitInputsOp>(); });
  Value stage = b.stageOf(position);
  Value slot = b.create<tile::SlotOp>(fetch.getType(), operand.slots, stage);
  b.create<tile::CopyOp>(mapped(fetch.getMap()), llvm::map_to_vector(fetch.getRows(), mapped),
                         mapped(fetch.getColumn()), slot, ring.full, stage, fetch.getEvictFirst(),
                         fetch.getMulticast());
}

/// Claims a stage, and copies the operands that never wait for an earlier kernel.
void beginStage(RingBuilder &b, const Ring &ring, Value position, IRMapping &mapping) {
  awaitEmpty(b, ring, position);
  int64_t bytes = 0;
  for (RingOperand operand : ring.operands)
    bytes += operand.fetch.getCopiedBytes();
  b.create<tile::BarrierExpectOp>(ring.full, b.stageOf(position), bytes);
  for (const RingOperand &operand : ring.operands)
    if (isAlwaysSettled(operand))
      copy(b, ring, operand, position, mapping);
}

void fetchTile(RingBuilder &b, Value round, Value firstPosition, Value iterations,
               const IRMapping &captured) {
  Value ahead = b.select(b.equal(round, 0), b.i32(b.stages), 0);
  forEachFetch(b, iterations, captured, [&](Value iteration, IRMapping &mapping) {
    Value position = b.add(firstPosition, iteration);
    for (const Ring &ring : b.rings) {
      b.when(hasHeadStart(ring) ? b.greater(iteration, b.sub(ahead, 1)) : b.i1(true),
             [&] { beginStage(b, ring, position, mapping); });
      for (const RingOperand &operand : ring.operands)
        if (!isAlwaysSettled(operand))
          copy(b, ring, operand, position, mapping);
    }
  });
}

} // namespace

LogicalResult emitProducer(RingBuilder &b) {
  if (b.stream.getLate())
    b.create<tile::AwaitInputsOp>();
  IRMapping counts;
  if (b.tiles && failed(recomputeFor(b, b.stream, b.tiles.getUpperBound(), counts)))
    return b.stream.emitOpError("cannot count its tiles ahead of what earlier kernels write");
  Value rounds = b.tiles ? counts.lookupOrDefault(Value(b.tiles.getUpperBound())) : b.i32(1);
  auto iterationsIn = [&](const IRMapping &tile) {
    return tile.lookupOrDefault(Value(b.stream.getIterations()));
  };

  // These maps are first used after the wait for inputs, when a miss would delay the kernel.
  for (const Ring &ring : b.rings)
    for (RingOperand operand : ring.operands)
      if (!isAlwaysSettled(operand) && isa<BlockArgument>(operand.fetch.getMap()))
        b.create<tile::PrefetchMapOp>(operand.fetch.getMap());

  // Weights get a head start: they fill the whole ring before the first wait for inputs.
  IRMapping first = counts;
  if (b.tiles)
    first.map(b.tiles.getInductionVar(), b.i32(0));
  if (failed(recomputeFetchInputs(b, b.stream, first)))
    return failure();
  for (const Ring &ring : b.rings)
    if (hasHeadStart(ring))
      forEachFetch(
          b, b.select(b.greater(rounds, 0), b.min(iterationsIn(first), b.stages), 0), first,
          [&](Value iteration, IRMapping &mapping) { beginStage(b, ring, iteration, mapping); });

  Value end = iterationsIn(first);
  if (!b.tiles)
    fetchTile(b, b.i32(0), b.i32(0), end, first);
  else
    end = b.loop(0, rounds, b.i32(0), [&](Value round, ValueRange position) -> SmallVector<Value> {
      IRMapping captured = counts;
      captured.map(b.tiles.getInductionVar(), round);
      // What could be computed for the first tile can be for any.
      (void)recomputeFetchInputs(b, b.stream, captured);
      fetchTile(b, round, position[0], iterationsIn(captured), captured);
      return {b.add(position[0], iterationsIn(captured))};
    })[0];

  // A block's barriers must outlive the last arrivals from the rest of its cluster.
  if (b.cluster > 1)
    for (const Ring &ring : b.rings)
      b.repeat(b.i32(b.stages), [&](Value stage) { awaitEmpty(b, ring, b.add(end, stage)); });
  return success();
}

} // namespace diecast
