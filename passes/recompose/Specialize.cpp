// Turns the model's one function into the entry points that the runtime calls.

#include "passes/Passes.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_SPECIALIZE
#include "passes/Passes.h.inc"

namespace {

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
    if (isa<llm::SelectOutputsOp, llm::SampleOp, llm::CommitOp>(op))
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

/// The rows of `tensor` that are drawn from, taken before the head's matmul so that it runs on
/// those alone.
Value outputsOf(ScalarBuilder &b, Value tensor, int64_t capacity, IRMapping &known) {
  if (Value outputs = known.lookupOrNull(tensor))
    return outputs;
  auto typeFor = [&](Value value) {
    return RankedTensorType::get({capacity, llm::shapeOf(value)[1]}, getElementTypeOrSelf(value),
                                 llm::OutputsAttr::get(b.getContext()));
  };
  Operation *op = tensor.getDefiningOp();
  Value outputs;
  if (auto matmul = dyn_cast_if_present<llm::MatmulOp>(op)) {
    Value input = b.create<llm::SelectOutputsOp>(typeFor(matmul.getLhs()), matmul.getLhs());
    outputs = b.create<llm::MatmulOp>(typeFor(tensor), input, matmul.getRhs());
  } else if (isElementwise(op) && llvm::all_of(op->getOperands(), [](Value operand) {
               return operand.getDefiningOp() != nullptr;
             })) {
    outputs = applyTo(b, op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                        return outputsOf(b, operand, capacity, known);
                      }));
  } else {
    outputs = b.create<llm::SelectOutputsOp>(typeFor(tensor), tensor);
  }
  known.map(tensor, outputs);
  return outputs;
}

struct SpecializePass : impl::SpecializeBase<SpecializePass> {
  using SpecializeBase::SpecializeBase;

  void addEntry(func::FuncOp model, int64_t tokens, bool isScoring) {
    ScalarBuilder b(model.getLoc(), model);
    auto entry = cast<func::FuncOp>(b.clone(*model));
    int64_t sequences = std::min<int64_t>(tokens, batch);
    entry.setName((isScoring ? "score" : "step") + std::to_string(tokens));
    entry->setAttr(llm::EntryAttr::key,
                   llm::EntryAttr::get(&getContext(), tokens, sequences, isScoring));
    if (isScoring)
      return;

    Operation *exit = entry.front().getTerminator();
    b.setInsertionPoint(exit);
    Value logits = exit->getOperand(0);
    IRMapping known;
    if (tokens > 1)
      logits = outputsOf(b, logits, sequences, known);
    int64_t vocabulary = llm::shapeOf(logits)[1];
    int64_t named = tokenCount == 0 ? vocabulary : std::min<int64_t>(tokenCount, vocabulary);
    exit->setOperand(0, b.create<llm::SampleOp>(logits, named));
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
    for (int64_t tokens : steps)
      addEntry(model, tokens, /*isScoring=*/false);
    for (int64_t tokens : scores)
      addEntry(model, tokens, /*isScoring=*/true);
    model.erase();
  }
};

} // namespace
} // namespace diecast
