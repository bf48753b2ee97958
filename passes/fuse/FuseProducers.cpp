// The two fusions that inline a map into its reader. They differ only in what they find worthwhile.

#include "passes/Passes.h"
#include "passes/fuse/Inlining.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_FUSEELEMENTWISE
#define GEN_PASS_DEF_FUSEPROLOGUE
#include "passes/Passes.h.inc"

namespace {

/// Whether `map` could be the epilogue of a matmul, where it would cost no kernel at all.
bool suitsAnEpilogue(llm::MapOp map) {
  return !hasFold(map.getBody()) &&
         llvm::any_of(map.getBody().getOps<llm::ElementOp>(), [](llm::ElementOp read) {
           return skipReshapes(read.getTensor()).getDefiningOp<llm::FusedMatmulOp>() != nullptr;
         });
}

/// Whether `reader` would suit that epilogue too, with `producer` inlined.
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

struct FuseElementwisePass : impl::FuseElementwiseBase<FuseElementwisePass> {
  void runOnOperation() override {
    visitBackwards(getOperation().front(), [](Operation *op) {
      auto map = dyn_cast<llm::MapOp>(op);
      if (!map)
        return;
      inlineProducers(map.getBody(), [&](llm::MapOp producer) {
        if (isSharedNorm(producer))
          return true;
        return isReadOnlyBy(producer, map.getBody()) && !liesBetweenFolds(producer) &&
               (!suitsAnEpilogue(producer) || keepsEpilogue(producer, map));
      });
    });
  }
};

struct FuseProloguePass : impl::FusePrologueBase<FuseProloguePass> {
  using FusePrologueBase::FusePrologueBase;

  void runOnOperation() override {
    visitBackwards(getOperation().front(), [&](Operation *op) {
      if (auto attention = dyn_cast<llm::AttentionOp>(op)) {
        Region &query = attention.getQuery();
        inlineProducers(query, [&](llm::MapOp producer) {
          return isView(producer) || isReadOnlyBy(producer, query);
        });
      }
      // On a GPU every block runs a matmul's prologue, which pays only for the norm of one token.
      if (auto matmul = dyn_cast<llm::FusedMatmulOp>(op);
          matmul && (runsOnce || runsAsGemv(matmul) || roundsItsInput(matmul))) {
        Region &input = matmul.getInput();
        inlineProducers(input, [&](llm::MapOp producer) {
          return isView(producer) ||
                 ((runsOnce || hasFold(producer.getBody())) && isReadOnlyBy(producer, input));
        });
      }
    });
  }
};

} // namespace
} // namespace diecast
