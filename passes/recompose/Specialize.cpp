// Turns the model's one function into the entry points that the runtime calls.

#include "passes/Passes.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_SPECIALIZE
#include "passes/Passes.h.inc"

namespace {

/// The chunk sizes of prefill. Each gets its own schedules, so more of them cost compile time.
SmallVector<int64_t> bucketsFor(int64_t context, ArrayRef<int64_t> sizes) {
  constexpr std::array<int64_t, 4> usualSizes = {32, 128, 512, 2048};
  SmallVector<int64_t> buckets;
  for (int64_t tokens : sizes.empty() ? usualSizes : sizes) {
    buckets.push_back(std::min(tokens, context));
    if (tokens >= context)
      break;
  }
  return buckets;
}

/// No kernel checks a row against its table. The importer has done so for the tokens' own ids.
LogicalResult checkGather(llm::GatherOp gather, int64_t context) {
  if (isa<BlockArgument>(gather.getIds()))
    return success();
  auto conversion = gather.getIds().getDefiningOp<arith::FPToSIOp>();
  if (!conversion || !conversion.getIn().getDefiningOp<llm::PositionsOp>())
    return gather.emitError("a table can be read only at the tokens' ids or positions");
  if (llm::shapeOf(gather.getTable())[0] < context)
    return gather.emitError() << gather.getTable().getType() << " lacks a row for each of "
                              << context << " positions; choose a smaller --context";
  return success();
}

LogicalResult checkModel(func::FuncOp model, int64_t context) {
  Builder builder(model);
  FunctionType type = model.getFunctionType();
  auto ids = RankedTensorType::get({ShapedType::kDynamic}, builder.getI32Type());
  auto logits = type.getNumResults() == 1 ? dyn_cast<RankedTensorType>(type.getResult(0)) : nullptr;
  if (!model.getBody().hasOneBlock() || type.getInputs() != ArrayRef<Type>(ids) || !logits ||
      logits.getRank() != 2 || !logits.isDynamicDim(0) || logits.isDynamicDim(1) ||
      !logits.getElementType().isF32())
    return model.emitError(
        "@forward must take tensor<?xi32> ids and return tensor<?xNxf32> logits");

  // With these, the logits would depend on how a sequence is cut into steps.
  for (Operation &op : model.front())
    if (isa<llm::LastTokenOp, llm::SampleOp, llm::CommitOp>(op))
      return op.emitError() << "@forward must return each token's logits, and leave "
                            << op.getName() << " to the compiler";
  for (auto gather : model.getOps<llm::GatherOp>())
    if (failed(checkGather(gather, context)))
      return failure();
  llvm::SmallDenseSet<uint64_t> caches;
  for (auto append : model.getOps<llm::KVAppendOp>())
    if (!caches.insert(append.getCache()).second)
      return append.emitError() << "cache " << append.getCache() << " is appended to twice";
  llvm::StringMap<Type> weights;
  for (auto weight : model.getOps<llm::WeightOp>())
    if (weights.try_emplace(weight.getName(), weight.getType()).first->second != weight.getType())
      return weight.emitError() << "the weight " << weight.getNameAttr() << " has two types";
  return success();
}

/// The last token's row of `tensor`, taken before the head's matmul so that it runs on one row.
Value lastTokenOf(ScalarBuilder &b, Value tensor, IRMapping &known) {
  if (Value last = known.lookupOrNull(tensor))
    return last;
  auto oneRow = [](Value value) { return llm::typeOf(value).clone({1, llm::shapeOf(value)[1]}); };
  Operation *op = tensor.getDefiningOp();
  Value last;
  if (auto matmul = dyn_cast_if_present<llm::MatmulOp>(op)) {
    Value input = b.create<llm::LastTokenOp>(oneRow(matmul.getLhs()), matmul.getLhs());
    last = b.create<llm::MatmulOp>(oneRow(tensor), input, matmul.getRhs());
  } else if (isElementwise(op) && llvm::all_of(op->getOperands(), [](Value operand) {
               return operand.getDefiningOp() != nullptr;
             })) {
    last = applyTo(b, op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                     return lastTokenOf(b, operand, known);
                   }));
  } else {
    last = b.create<llm::LastTokenOp>(oneRow(tensor), tensor);
  }
  known.map(tensor, last);
  return last;
}

struct SpecializePass : impl::SpecializeBase<SpecializePass> {
  using SpecializeBase::SpecializeBase;

  void addEntry(func::FuncOp model, llm::EntryKind kind, int64_t tokens) {
    ScalarBuilder b(model.getLoc(), model);
    auto entry = cast<func::FuncOp>(b.clone(*model));
    std::string name = llm::stringifyEntryKind(kind).str();
    entry.setName(kind == llm::EntryKind::Decode && tokens == 1 ? name
                                                                : name + std::to_string(tokens));
    entry->setAttr(llm::EntryAttr::key, llm::EntryAttr::get(&getContext(), kind, tokens));
    if (kind == llm::EntryKind::Score)
      return;

    Operation *exit = entry.front().getTerminator();
    b.setInsertionPoint(exit);
    Value logits = exit->getOperand(0);
    IRMapping known;
    if (kind == llm::EntryKind::Prefill)
      logits = lastTokenOf(b, logits, known);
    int64_t vocabulary = llm::shapeOf(logits)[1];
    int64_t named = tokenCount == 0 ? vocabulary : std::min<int64_t>(tokenCount, vocabulary);
    exit->setOperand(0, b.create<llm::SampleOp>(logits, named, ArrayRef<int64_t>(*eosIds)));
    entry.setType(b.getFunctionType(entry.getArgumentTypes(), logits.getType()));
  }

  void runOnOperation() override {
    auto model = getOperation().lookupSymbol<func::FuncOp>("forward");
    if (!model || !llvm::hasSingleElement(*getOperation().getBody())) {
      getOperation().emitError("a model is a module with one function, @forward");
      return signalPassFailure();
    }
    if (failed(checkModel(model, context)))
      return signalPassFailure();
    if (batches.empty())
      addEntry(model, llm::EntryKind::Decode, 1);
    for (int64_t sequences : batches)
      addEntry(model, llm::EntryKind::Decode, sequences);
    for (int64_t tokens : bucketsFor(context, *buckets)) {
      addEntry(model, llm::EntryKind::Prefill, tokens);
      addEntry(model, llm::EntryKind::Score, tokens);
    }
    model.erase();
  }
};

} // namespace
} // namespace diecast
