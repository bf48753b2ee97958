// Gives each cache the element type that the importer has stated.
//
// The scale of an e4m3 key depends on all of its head, of which a matmul's block has only a part.
// So the matmul leaves keys and values in 16 bits, and one more kernel rounds and appends both.

#include "passes/Passes.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_NARROW
#include "passes/Passes.h.inc"

namespace {

int64_t cacheNumberOf(Value cache) {
  return cast<llm::CacheAttr>(llm::destinationOf(cache)).getIndex();
}

/// Null unless the function states the scales of both caches.
Value buildStatedScales(ScalarBuilder &b, llm::AttentionOp attention) {
  auto stated = attention->getParentOp()->getAttrOfType<ArrayAttr>(llm::cacheScalesKey);
  SmallVector<float> scales;
  for (Value cache : attention.getOperands()) {
    auto number = static_cast<size_t>(cacheNumberOf(cache));
    auto ofHeads =
        stated && number < stated.size() ? dyn_cast<DenseF32ArrayAttr>(stated[number]) : nullptr;
    if (!ofHeads || ofHeads.size() != attention.getKvHeadCount())
      return {};
    llvm::append_range(scales, ofHeads.asArrayRef());
  }
  auto type = RankedTensorType::get({2, attention.getKvHeadCount()}, b.getF32Type());
  return b.create<arith::ConstantOp>(DenseElementsAttr::get(type, ArrayRef<float>(scales)));
}

/// Has the kernel that appends to `cache` write this step's rows to plain memory.
void dropDestination(Value cache) {
  if (auto map = cache.getDefiningOp<llm::MapOp>())
    map.removeDestinationAttr();
  else
    cache.getDefiningOp<llm::FusedMatmulOp>()
        .getPartOps()[cast<OpResult>(cache).getResultNumber()]
        .removeDestinationAttr();
}

LogicalResult roundToE4M3(llm::AttentionOp attention) {
  Value keys = attention.getKeys();
  Value values = attention.getValues();
  auto readsBoth = [&](Operation *user) {
    return isa<llm::AttentionOp>(user) && llvm::equal(user->getOperands(), attention.getOperands());
  };
  auto isOwnCache = [&](Value cache) {
    return isa_and_present<llm::CacheAttr>(llm::destinationOf(cache)) &&
           llvm::all_of(cache.getUsers(), readsBoth);
  };
  if (keys == values || !isOwnCache(keys) || !isOwnCache(values))
    return attention.emitError("an fp8 cache keeps each key beside its value, so attention needs "
                               "two caches that are only read together; leave out --kv-dtype fp8");

  if (attention.getType().getDimSize(2) > 256)
    return attention.emitError("an fp8 cache holds heads of up to 256; use --kv-dtype 16bit");
  ScalarBuilder b(attention.getLoc(), attention);
  Type type = llm::typeOf(keys).clone(b.getType<Float8E4M3FNType>());
  Value scales = buildStatedScales(b, attention);
  auto append = b.create<llm::AppendE4M3Op>(type, type, cacheNumberOf(keys), scales);
  keys.replaceAllUsesWith(append.getKeys());
  values.replaceAllUsesWith(append.getValues());
  dropDestination(values);
  fillWithRead(b, append.getValue(), values);
  // Work on the keys that no epilogue could take, such as a norm of each head, moves here.
  if (auto map = keys.getDefiningOp<llm::MapOp>()) {
    append.getKey().takeBody(map.getBody());
    map.erase();
  } else {
    dropDestination(keys);
    fillWithRead(b, append.getKey(), keys);
  }
  return success();
}

struct NarrowPass : impl::NarrowBase<NarrowPass> {
  void runOnOperation() override {
    Type element = cacheTypeOf(getOperation());
    if (!element)
      return signalPassFailure();
    for (auto kernel : getOperation().getOps<llm::KernelOpInterface>())
      for (Value result : kernel->getResults())
        if (isa_and_present<llm::CacheAttr>(llm::destinationOf(result)))
          retype(result, element);
    if (getOperation()->hasAttr(llm::e4m3CachesKey))
      for (auto attention : getOperation().getOps<llm::AttentionOp>())
        if (!attention.hasE4M3Cache() && failed(roundToE4M3(attention)))
          return signalPassFailure();
  }
};

} // namespace
} // namespace diecast
