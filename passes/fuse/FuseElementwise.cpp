// Inlines a map into the map that reads it.

#include "passes/Passes.h"
#include "passes/fuse/Inlining.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_FUSEELEMENTWISE
#include "passes/Passes.h.inc"

namespace {

/// Whether `reader` would suit an epilogue too, with `producer` inlined.
bool keepsEpilogue(llm::MapOp producer, llm::MapOp reader) {
  return !hasFold(reader.getBody()) && llvm::all_of(readersOf(producer), [&](Operation *read) {
    return classifyRead(cast<llm::ElementOp>(read), reader) != ReadKind::Other;
  });
}

/// A norm that two maps scale, each with a gain of its own, is cheaper to compute in both than in a
/// kernel of its own.
bool isSharedNorm(llm::MapOp producer) {
  SmallVector<Operation *> readers = readersOf(producer);
  return hasFold(producer.getBody()) && readers.size() == 2 &&
         llvm::all_of(readers, [](Operation *reader) {
           auto map = dyn_cast<llm::MapOp>(reader->getParentOp());
           return map && isa<llm::ElementOp>(reader) &&
                  classifyRead(cast<llm::ElementOp>(reader), map) == ReadKind::Own;
         });
}

/// Whether a fold would come into `map` with the maps that it alone reads.
bool drawsInFold(llm::MapOp map, int depth = 4) {
  return hasFold(map.getBody()) ||
         (depth > 0 &&
          llvm::any_of(map.getBody().getOps<llm::ElementOp>(), [&](llm::ElementOp read) {
            auto source = read.getTensor().getDefiningOp<llm::MapOp>();
            return source && isReadOnlyBy(source, map.getBody()) && drawsInFold(source, depth - 1);
          }));
}

/// Folds do not nest, so of a norm, a residual add and the next norm, some map is left over. It
/// should be the sum, for the second norm then reads one tensor and not three.
bool liesBetweenFolds(llm::MapOp producer) {
  return drawsInFold(producer) && llvm::any_of(readersOf(producer), [](Operation *reader) {
           return isa<llm::FoldOp>(reader->getParentOp());
         });
}

Refusal refuseProducer(llm::MapOp producer, llm::MapOp reader) {
  if (isSharedNorm(producer))
    return nullptr;
  bool isOwn = isReadOnlyBy(producer, reader.getBody());
  if (suitsAnEpilogue(producer))
    return isOwn && !liesBetweenFolds(producer) && keepsEpilogue(producer, reader) ? nullptr
                                                                                   : leftToOthers;
  // The map that brings tokens to their routes computes their norm again, and so leaves it to the
  // router's kernel alone.
  bool isDispatched = llm::holdsRoutes(reader) && !llm::holdsRoutes(producer);
  if (!isOwn && !(isDispatched && drawsInFold(producer)))
    return "several kernels read it";
  return liesBetweenFolds(producer) ? "it lies between two reductions, which do not nest" : nullptr;
}

struct FuseElementwisePass : impl::FuseElementwiseBase<FuseElementwisePass> {
  void runOnOperation() override {
    visitBackwards(getOperation().front(), [](Operation *op) {
      if (auto map = dyn_cast<llm::MapOp>(op))
        inlineProducers(
            map.getBody(), [&](llm::MapOp producer) { return refuseProducer(producer, map); },
            "elementwise");
    });
  }
};

} // namespace
} // namespace diecast
