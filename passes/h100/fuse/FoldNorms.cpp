// Folds an RMSNorm into its neighbours. The norm is x * gain * r, where r is one number for each
// token, and so r may as well multiply the matmul's sums:
//
//   the kernel that computes x   also stores x * gain in 16 bits, and partial sums of x * x
//   the matmul                   takes x * gain, and works r out of the partial sums

#include "passes/Passes.h"
#include "passes/fuse/Inlining.h"
#include "passes/h100/KernelChoice.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_FOLDNORMS
#include "passes/Passes.h.inc"

namespace {

/// A map whose element is a product of factors that vary along the row and factors that do not.
struct FactoredNorm {
  llm::MapOp map;
  llm::FoldOp fold;
  Value source;
  SmallVector<Value> byFeature;
  SmallVector<Value> byToken;
};

void sortFactors(Value value, FactoredNorm &norm) {
  auto product = value.getDefiningOp<arith::MulFOp>();
  if (!llm::dependsOn(value, norm.map.getBody().getArgument(1))) {
    norm.byToken.push_back(value);
  } else if (product) {
    sortFactors(product.getLhs(), norm);
    sortFactors(product.getRhs(), norm);
  } else {
    norm.byFeature.push_back(value);
  }
}

bool isActivation(Value tensor) {
  return skipReshapes(tensor).getDefiningOp<llm::KernelOpInterface>() != nullptr;
}

/// The one activation that the map reads, if it reads only the element at its own indices.
Value findSource(llm::MapOp map) {
  llvm::SmallDenseSet<Value> sources;
  WalkResult walk = map.walk([&](llm::ElementOp read) {
    if (!isActivation(read.getTensor()))
      return WalkResult::advance();
    sources.insert(read.getTensor());
    std::array<Value, 2> own{map.getBody().getArgument(0), read->getBlock()->getArguments().back()};
    return llvm::equal(read.getIndices(), own) ? WalkResult::advance() : WalkResult::interrupt();
  });
  return walk.wasInterrupted() || sources.size() != 1 ? Value() : *sources.begin();
}

llm::FusedMatmulOp gemmThatReads(Operation *read) {
  auto matmul = dyn_cast<llm::FusedMatmulOp>(read->getParentOp());
  return matmul && isa<llm::ElementOp>(read) && plainRead(matmul.getInput()) &&
                 !runsAsGemv(matmul) && !roundsItsInput(matmul)
             ? matmul
             : nullptr;
}

Refusal refuseSource(Value source) {
  auto matmul = source.getDefiningOp<llm::FusedMatmulOp>();
  bool isPlain = matmul && !runsAsGemv(matmul) &&
                 !matmul.getPartOps()[cast<OpResult>(source).getResultNumber()].hasPartners();
  if ((!isPlain && !source.getDefiningOp<llm::MapOp>()) || llm::destinationOf(source) ||
      llm::SideOutputsOp::of(source))
    return "the kernel that computes its input cannot also sum the squares";
  return nullptr;
}

/// Fills in `norm`, or says why it stays a kernel.
Refusal factorNorm(FactoredNorm &norm) {
  llm::MapOp map = norm.map;
  if (llvm::none_of(readersOf(map), gemmThatReads))
    return leftToOthers;
  if (map.getType().getRank() != 2 || map.getDestination() ||
      !llvm::all_of(map->getUsers(), gemmThatReads))
    return "it is read in another shape, or by a kernel that is no GEMM";
  auto isWide = [](Operation *read) {
    return gemmThatReads(read).getWeightFormat().type == format::ElementType::BF16;
  };
  if (!llvm::all_of(map->getUsers(), isWide))
    return "a row that is not yet normalised could overflow f16";

  auto folds = map.getBody().getOps<llm::FoldOp>();
  norm.fold = *folds.begin();
  sortFactors(map.getBody().front().back().getOperand(0), norm);
  auto needsFold = [&](Value value) { return llm::dependsOn(value, norm.fold); };
  if (!llvm::hasSingleElement(folds) || norm.fold.getKind() != llm::ReduceKind::Sum ||
      norm.fold.getExtentAttr().getInt() != llm::featureCount(map) || norm.byFeature.empty() ||
      llvm::any_of(norm.byFeature, needsFold) || norm.byToken.empty())
    return "it does more than scale each row, as LayerNorm does";
  norm.source = findSource(map);
  if (!norm.source || norm.source.getType() != map.getType())
    return "it takes rows of several tensors, or only some rows";
  return refuseSource(norm.source);
}

/// Copies what `value` needs of the norm's region. `own` stands for the element of its source.
Value copySlice(ScalarBuilder &b, Value value, IRMapping &mapping, Value own) {
  if (Value known = mapping.lookupOrNull(value))
    return known;
  Operation *op = value.getDefiningOp();
  if (auto read = dyn_cast<llm::ElementOp>(op); read && isActivation(read.getTensor()))
    return own;
  for (Value operand : op->getOperands())
    if (!isa<ShapedType>(operand.getType()))
      mapping.map(operand, copySlice(b, operand, mapping, own));
  b.clone(*op, mapping);
  return mapping.lookup(value);
}

Value copyProduct(ScalarBuilder &b, ArrayRef<Value> factors, IRMapping &mapping, Value own = {}) {
  Value product = copySlice(b, factors.front(), mapping, own);
  for (Value factor : factors.drop_front())
    product = b.mul(product, copySlice(b, factor, mapping, own));
  return product;
}

llm::SideOutputsOp addSideOutputs(FactoredNorm &norm) {
  ScalarBuilder b(norm.map.getLoc(), norm.map);
  int64_t width = llm::featureCount(norm.source);
  // The kernel of a map has whole rows.
  int64_t span = norm.source.getDefiningOp<llm::MapOp>() ? width : sideOutputSpan;
  auto sums = RankedTensorType::get(
      {llvm::divideCeilSigned(width, span), tokenCapacity(norm.source)}, b.getF32Type());
  auto side = b.create<llm::SideOutputsOp>(norm.map.getType().clone(b.getBF16Type()), sums,
                                           norm.source, span);
  auto arguments = b.enter(side.getBody(), 2, 1);
  IRMapping mapping;
  mapping.map(norm.map.getBody().getArguments(), arguments);
  mapping.map(norm.fold.getBody().getArgument(0), arguments[1]);
  Value element = copyProduct(b, norm.byFeature, mapping, arguments[2]);
  Value term =
      copySlice(b, norm.fold.getBody().front().back().getOperand(0), mapping, arguments[2]);
  b.create<llm::YieldOp>(ValueRange{element, term});
  return side;
}

void takeSideOutputs(llm::FusedMatmulOp matmul, FactoredNorm &norm, llm::SideOutputsOp side) {
  ScalarBuilder b(norm.map.getLoc(), matmul);
  matmul.getInput().getBlocks().clear();
  fillRegion(b, matmul.getInput(), 2, [&](ValueRange indices) {
    auto total = b.create<llm::FoldOp>(b.getF32Type(), llm::ReduceKind::Sum,
                                       llm::shapeOf(side.getSums())[0]);
    fillRegion(b, total.getBody(), 1, [&](ValueRange row) {
      return b.create<llm::ElementOp>(side.getSums(), ValueRange{row[0], indices[0]});
    });
    IRMapping mapping;
    mapping.map(norm.map.getBody().getArgument(0), indices[0]);
    mapping.map(norm.fold.getResult(), total.getResult());
    Value factor = copyProduct(b, norm.byToken, mapping);
    return b.mul(b.create<llm::ElementOp>(side.getElements(), indices), factor);
  });
}

struct FoldNormsPass : impl::FoldNormsBase<FoldNormsPass> {
  void runOnOperation() override {
    for (auto map : llvm::make_early_inc_range(getOperation().getOps<llm::MapOp>())) {
      if (!hasFold(map.getBody()))
        continue;
      FactoredNorm norm{map, {}, {}, {}, {}};
      if (Refusal reason = factorNorm(norm)) {
        remarkOnRefusal(map, "norms", reason);
        continue;
      }
      llm::SideOutputsOp side = addSideOutputs(norm);
      for (llm::FusedMatmulOp matmul : llvm::map_to_vector(map->getUsers(), gemmThatReads))
        takeSideOutputs(matmul, norm, side);
      map.erase();
    }
  }
};

} // namespace
} // namespace diecast
