// Replaces reads of a map's elements by the map's own region.

#include "passes/fuse/Inlining.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;

namespace diecast {
namespace {

/// A map read at several indices is copied for each, which a chain of maps would compound.
constexpr size_t inlinedOpLimit = 400;

SmallVector<llm::ElementOp> readsOf(llm::MapOp producer, Region &region) {
  SmallVector<llm::ElementOp> reads;
  region.walk([&](llm::ElementOp read) {
    if (skipReshapes(read.getTensor()) == producer.getResult())
      reads.push_back(read);
  });
  return reads;
}

/// Whether a fold that depends on the read's leading indices is the same along the region's rows.
bool keepsRows(llm::ElementOp read, llm::MapOp producer, Region &region) {
  return read.getTensor() == producer.getResult() && read->getParentRegion() == &region &&
         !region.args_empty() && llvm::none_of(read.getIndices().drop_back(), [&](Value index) {
           return llm::dependsOn(index, region.getArguments().back());
         });
}

Refusal refuseInlining(llm::MapOp producer, ArrayRef<llm::ElementOp> reads, Region &region) {
  if (producer.getDestination() || !producer.getType().getElementType().isF32())
    return "it goes to a cache or a draw, or is rounded when it is stored";
  if (hasFold(producer.getBody()) &&
      !llvm::all_of(reads, [&](auto read) { return keepsRows(read, producer, region); }))
    return "it reduces rows, and its reader takes them in another shape or inside a reduction";
  size_t added = reads.size() * producer.getBody().front().getOperations().size();
  if (!isView(producer) && region.front().getOperations().size() + added > inlinedOpLimit)
    return "the fused region would be too large";
  return nullptr;
}

/// A matmul's result, under the shape of `like`.
Value viewLike(Value product, Value like) {
  OpBuilder builder(product.getContext());
  builder.setInsertionPointAfterValue(product);
  return builder.createOrFold<llm::ReshapeOp>(
      product.getLoc(), llm::typeOf(product).clone(llm::shapeOf(like)), product);
}

void inlineRead(llm::ElementOp read, llm::MapOp producer) {
  ScalarBuilder b(read.getLoc(), read);
  SmallVector<Value> indices = reshapeIndices(b, read.getIndices(), llm::shapeOf(read.getTensor()),
                                              producer.getType().getShape());
  IRMapping mapping;
  mapping.map(producer.getBody().getArguments(), indices);
  // A bias stands between a matmul and the reshape into heads. The matmul is still read at the
  // reader's own indices, or the reader could not become its epilogue.
  auto keepIndices = [&](Operation &op) {
    auto inner = dyn_cast<llm::ElementOp>(op);
    if (!inner || read.getTensor() == producer.getResult() ||
        !skipReshapes(inner.getTensor()).getDefiningOp<llm::FusedMatmulOp>() ||
        classifyRead(inner, producer) != ReadKind::Own)
      return false;
    Value view = viewLike(skipReshapes(inner.getTensor()), read.getTensor());
    mapping.map(inner.getResult(), b.create<llm::ElementOp>(view, read.getIndices()));
    return true;
  };
  read.replaceAllUsesWith(b.inlineBlock(producer.getBody().front(), mapping, keepIndices).front());
  read.erase();
}

void removeRedundancy(Region &region) {
  IRRewriter rewriter(region.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, region.getParentOp());
  region.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isOpTriviallyDead(op))
      op->erase();
  });
}

bool inlineOneProducer(Region &region, function_ref<Refusal(llm::MapOp)> policy, StringRef fusion) {
  SetVector<llm::MapOp> producers;
  region.walk([&](llm::ElementOp read) {
    if (auto map = skipReshapes(read.getTensor()).getDefiningOp<llm::MapOp>())
      producers.insert(map);
  });
  SmallVector<std::pair<llm::MapOp, Refusal>> refused;
  for (llm::MapOp producer : producers) {
    SmallVector<llm::ElementOp> reads = readsOf(producer, region);
    Refusal reason = policy(producer);
    if (!reason)
      reason = refuseInlining(producer, reads, region);
    if (reason) {
      refused.emplace_back(producer, reason);
      continue;
    }
    for (llm::ElementOp read : reads) {
      Operation *source = read.getTensor().getDefiningOp();
      inlineRead(read, producer);
      eraseIfUnused(source);
    }
    removeRedundancy(region);
    return true;
  }
  if (!fusion.empty())
    for (auto [producer, reason] : refused)
      remarkOnRefusal(producer, fusion, reason);
  return false;
}

} // namespace

bool isView(llm::MapOp map) {
  Block &body = map.getBody().front();
  auto computes = [](Operation &op) {
    return isa<llm::FoldOp>(op) || llvm::any_of(op.getOperandTypes(), llvm::IsaPred<FloatType>);
  };
  return llvm::none_of(body.without_terminator(), computes) &&
         llvm::range_size(body.getOps<llm::ElementOp>()) <= 1;
}

bool isReadOnlyBy(Value tensor, Region &region) {
  return llvm::all_of(readersOf(tensor),
                      [&](Operation *op) { return region.isAncestor(op->getParentRegion()); });
}

ReadKind classifyRead(llm::ElementOp read, llm::MapOp reader) {
  auto own = reader.getBody().getArguments();
  if (own.empty() || llm::shapeOf(read.getTensor()) != reader.getType().getShape() ||
      llm::holdsRoutes(read.getTensor()) != llm::holdsRoutes(reader) ||
      !llvm::equal(read.getIndices().drop_back(), own.drop_back()))
    return ReadKind::Other;
  Value index = read.getIndices().back();
  if (index == own.back())
    return ReadKind::Own;
  auto pair = index.getDefiningOp<llm::PairOp>();
  if (!pair || pair.getIndex() != own.back() ||
      2 * pair.getDistanceAttr().getInt() != reader.getType().getShape().back())
    return ReadKind::Other;
  return index == pair.getLow() ? ReadKind::Low : ReadKind::High;
}

void remarkOnRefusal(Operation *op, StringRef fusion, Refusal reason) {
  if (StringRef(reason).empty())
    return;
  // The op's own emitRemark would print the op, for each layer of each entry.
  InFlightDiagnostic remark = emitRemark(op->getLoc());
  remark << "no " << fusion << " fusion: " << reason;
  remark.getUnderlyingDiagnostic()->getMetadata().emplace_back(
      op->getParentOfType<func::FuncOp>().getNameAttr());
}

void inlineProducers(Region &region, function_ref<Refusal(llm::MapOp)> policy, StringRef fusion) {
  while (inlineOneProducer(region, policy, fusion)) {
  }
}

bool suitsAnEpilogue(llm::MapOp map) {
  return !hasFold(map.getBody()) &&
         llvm::any_of(map.getBody().getOps<llm::ElementOp>(), [](llm::ElementOp read) {
           return skipReshapes(read.getTensor()).getDefiningOp<llm::FusedMatmulOp>() != nullptr;
         });
}

void eraseIfUnused(Operation *op) {
  SetVector<Operation *> candidates;
  candidates.insert(op);
  while (!candidates.empty()) {
    Operation *candidate = candidates.pop_back_val();
    if (!isOpTriviallyDead(candidate))
      continue;
    candidate->walk([&](Operation *inner) {
      for (Value operand : inner->getOperands())
        if (Operation *source = operand.getDefiningOp(); source && !candidate->isAncestor(source))
          candidates.insert(source);
    });
    candidate->erase();
  }
}

void visitBackwards(Block &block, function_ref<void(Operation *)> visit) {
  for (Operation *op = &block.back(); op; op = op->getPrevNode())
    visit(op);
}

} // namespace diecast
