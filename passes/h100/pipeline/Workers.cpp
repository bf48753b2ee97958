// The workers' loop, which takes the iterations in order.

#include "passes/h100/pipeline/Ring.h"

using namespace mlir;

namespace diecast {
namespace {

/// Whether the body only adds one product of shared tiles to a carried accumulator, so that each
/// product can be started before the last has ended.
bool onlyAccumulates(RingBuilder &b) {
  Ring &ring = b.rings.front();
  return b.stages > 1 && b.stream.getBody().front().getOperations().size() == 3 &&
         b.stream.getNumResults() == 1 && isa<tile::SharedType>(ring.product.getA().getType()) &&
         ring.product.getSums() == b.stream.getCarriedArguments()[0] &&
         b.stream.getYielded()[0] == ring.wait.getResult();
}

Value emitChain(RingBuilder &b) {
  Ring &ring = b.rings.front();
  Value first = b.firstPosition();
  Value iterations = b.stream.getIterations();
  Value begun = b.create<tile::MmaBeginOp>(ring.product.getType(), b.stream.getInitial()[0]);
  auto takeIteration = [&](Value iteration, ValueRange carried) -> SmallVector<Value> {
    Value position = b.add(first, iteration);
    IRMapping mapping;
    mapping.map(b.stream.getCarriedArguments(), carried);
    b.acquire(ring, position, mapping);
    // With this iteration's product under way, the one before is done and its stage is free.
    Value next = b.create<tile::MmaThrottleOp>(b.clone(*ring.product, mapping)->getResult(0));
    b.when(b.greater(iteration, 0), [&] { b.release(ring, b.sub(position, 1)); });
    return {next};
  };
  Value sums = b.create<tile::MmaWaitOp>(ring.wait.getType(),
                                         b.loop(0, iterations, begun, takeIteration)[0]);
  // Otherwise nobody waits for the last stage.
  if (b.tiles || b.cluster > 1)
    b.when(b.greater(iterations, 0), [&] { b.release(ring, b.sub(b.add(first, iterations), 1)); });
  return sums;
}

} // namespace

SmallVector<Value> emitWorkers(RingBuilder &b) {
  if (onlyAccumulates(b))
    return {emitChain(b)};
  Block &body = b.stream.getBody().front();
  Value first = b.firstPosition();
  return b.loop(0, b.stream.getIterations(), b.stream.getInitial(),
                [&](Value iteration, ValueRange carried) {
                  Value position = b.add(first, iteration);
                  IRMapping mapping;
                  mapping.map(body.getArgument(0), iteration);
                  mapping.map(b.stream.getCarriedArguments(), carried);
                  return b.inlineBlock(body, mapping, [&](Operation &op) {
                    for (Ring &ring : b.rings)
                      if (ring.firstUser == &op)
                        b.acquire(ring, position, mapping);
                    // TMA refills the stage through another proxy than the loads took. The fence
                    // stands before the product, since ptxas 12.9 crashes on one inside it.
                    for (Ring &ring : b.rings)
                      if (ring.product == &op && ring.isLoaded)
                        b.create<tile::ProxyFenceOp>();
                    b.clone(op, mapping);
                    for (Ring &ring : b.rings)
                      if (ring.wait == &op)
                        b.release(ring, position);
                    return true;
                  });
                });
}

} // namespace diecast
