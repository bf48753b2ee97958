// Makes a map the epilogue of the matmul it reads. Bias, residual, any activation, a gate, RoPE,
// the cache append and the draw all fuse by this one rule.

#include "passes/Passes.h"
#include "passes/fuse/Inlining.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_FUSEEPILOGUE
#include "passes/Passes.h.inc"

namespace {

/// A matmul whose sums a map can take from registers.
struct Source {
  llm::FusedMatmulOp matmul;
  Value weight;
  bool readsPartners = false;
};

bool hasNoEpilogue(llm::FusedMatmulOp matmul) {
  llm::PartOp part = matmul.getPartOps().front();
  Block &epilogue = part.getEpilogue().front();
  return matmul.getNumResults() == 1 && !part.hasPartners() && !part.getDestination() &&
         epilogue.back().getOperand(0) == epilogue.getArguments().back();
}

/// Fills in `source`, or says why `map` cannot take the matmul's sums from registers.
Refusal readSource(llm::FusedMatmulOp matmul, llm::MapOp map, Source &source) {
  if (!hasNoEpilogue(matmul))
    return leftToOthers;
  if (hasFold(map.getBody()))
    return "its reader reduces a row, of which a block has only a part";
  if (!exchangesReadBy(map).empty())
    return "its reader waits for the other GPUs";
  if (!isReadOnlyBy(matmul.getResult(0), map.getBody()))
    return "several kernels read it";
  source = {matmul, matmul.getPartOps().front().getWeights().front()};
  for (Operation *read : readersOf(matmul.getResult(0))) {
    ReadKind kind = classifyRead(cast<llm::ElementOp>(read), map);
    if (kind == ReadKind::Other)
      return "its reader takes sums that other threads hold";
    source.readsPartners |= kind != ReadKind::Own;
  }
  return nullptr;
}

bool canGate(Source first, Source second) {
  Value input = plainRead(first.matmul.getInput());
  return input && input == plainRead(second.matmul.getInput()) && !first.readsPartners &&
         !second.readsPartners && first.matmul.getGroups() == second.matmul.getGroups() &&
         first.weight.getType() == second.weight.getType();
}

/// The last matmul that `map` can join and, before it, one that makes a gate with it.
SmallVector<Source, 2> findSources(llm::MapOp map) {
  SmallVector<Source> found;
  llvm::SmallDenseSet<Operation *> seen;
  for (auto read : map.getBody().getOps<llm::ElementOp>()) {
    auto matmul = skipReshapes(read.getTensor()).getDefiningOp<llm::FusedMatmulOp>();
    if (!matmul || !seen.insert(matmul).second)
      continue;
    Source source;
    if (Refusal reason = readSource(matmul, map, source))
      remarkOnRefusal(matmul, "epilogue", reason);
    else
      found.push_back(source);
  }
  if (found.empty())
    return {};
  llvm::sort(found, [](Source a, Source b) { return a.matmul->isBeforeInBlock(b.matmul); });
  SmallVector<Source, 2> chosen = {found.pop_back_val()};
  for (Source other : found)
    if (chosen.size() == 1 && canGate(other, chosen.back()))
      chosen.insert(chosen.begin(), other);
    else
      remarkOnRefusal(other.matmul, "epilogue",
                      "its reader joins a later matmul, with which it makes no gate");
  return chosen;
}

/// Copies the map's body for the element at `indices`, with `sumFor` in place of its reads of the
/// matmuls. `partner` is set if that element is known to be the first (0) or second (1) of a pair.
Value copyBody(ScalarBuilder &b, llm::MapOp map, SmallVector<Value> indices,
               std::optional<int> partner, function_ref<Value(llm::ElementOp)> sumFor) {
  int64_t distance = map.getType().getShape().back() / 2;
  Value low = indices.back();
  if (partner == 1)
    indices.back() = b.add(low, distance);
  IRMapping mapping;
  mapping.map(map.getBody().getArguments(), indices);
  auto replace = [&](Operation &op) {
    if (auto read = dyn_cast<llm::ElementOp>(op); Value sum = read ? sumFor(read) : Value()) {
      mapping.map(read.getResult(), sum);
      return true;
    }
    auto pair = dyn_cast<llm::PairOp>(op);
    if (!pair || !partner || pair.getIndex() != map.getBody().getArguments().back() ||
        pair.getDistanceAttr().getInt() != distance)
      return false;
    mapping.map(pair.getResults(), SmallVector<Value>{low, b.add(low, distance), b.i1(*partner)});
    return true;
  };
  return b.inlineBlock(map.getBody().front(), mapping, replace).front();
}

void fillEpilogue(ScalarBuilder &b, llm::PartOp part, llm::MapOp map, ArrayRef<Source> sources) {
  auto arguments = b.enter(part.getEpilogue(), 2, part.hasPartners() ? 2 : 1);
  auto sums = arguments.drop_front(2);
  ArrayRef<int64_t> shape = map.getType().getShape();
  SmallVector<Value> indices =
      reshapeIndices(b, arguments.take_front(2), {shape[0], part.getFeatureCount()}, shape);
  auto sourceIndex = [&](llm::ElementOp read) -> size_t {
    Operation *matmul = skipReshapes(read.getTensor()).getDefiningOp();
    return llvm::find_if(sources, [&](Source s) { return s.matmul == matmul; }) - sources.begin();
  };

  SmallVector<Value, 2> elements;
  if (!part.getPair()) {
    elements.push_back(copyBody(b, map, indices, std::nullopt, [&](llm::ElementOp read) {
      size_t index = sourceIndex(read);
      return index < sources.size() ? sums[index] : Value();
    }));
  } else {
    for (int partner : {0, 1})
      elements.push_back(copyBody(b, map, indices, partner, [&](llm::ElementOp read) -> Value {
        if (sourceIndex(read) != 0)
          return {};
        ReadKind kind = classifyRead(read, map);
        return sums[kind == ReadKind::Own ? partner : static_cast<int>(kind == ReadKind::High)];
      }));
  }
  b.create<llm::YieldOp>(elements);
}

void absorb(llm::MapOp map, ArrayRef<Source> sources) {
  Source last = sources.back();
  ScalarBuilder b(last.matmul.getLoc(), map);
  auto fused = b.create<llm::FusedMatmulOp>(TypeRange(map.getType()), last.matmul.getGroups());
  fused.getInput().takeBody(last.matmul.getInput());
  b.createBlock(&fused.getParts());
  auto weights = llvm::map_to_vector(sources, [](Source source) { return source.weight; });
  IntegerAttr pair;
  if (last.readsPartners)
    pair = b.getI64IntegerAttr(map.getType().getShape().back() / 2);
  fillEpilogue(b, b.create<llm::PartOp>(weights, pair, map.getDestinationAttr()), map, sources);
  map.replaceAllUsesWith(fused.getResult(0));
  eraseIfUnused(map);
}

struct FuseEpiloguePass : impl::FuseEpilogueBase<FuseEpiloguePass> {
  void runOnOperation() override {
    for (auto map : llvm::make_early_inc_range(getOperation().getOps<llm::MapOp>()))
      if (SmallVector<Source, 2> sources = findSources(map); !sources.empty())
        absorb(map, sources);
  }
};

} // namespace
} // namespace diecast
