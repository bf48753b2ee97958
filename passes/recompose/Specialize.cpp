// Turns the model's function, and any drafter's, into the entry points that the runtime calls.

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
  if (auto route = gather.getIds().getDefiningOp<llm::RouteOp>()) {
    int64_t rows =
        gather.getIds() == route.getTokens() ? ShapedType::kDynamic : route.getExpertCount();
    if (llm::shapeOf(gather.getTable())[0] != rows)
      return gather.emitError("a route reads a row of its token, or of its expert");
    return success();
  }
  auto conversion = gather.getIds().getDefiningOp<arith::FPToSIOp>();
  if (!conversion || !conversion.getIn().getDefiningOp<llm::PositionsOp>())
    return gather.emitError("a table can be read only at the tokens' ids or positions");
  if (llm::shapeOf(gather.getTable())[0] < context)
    return gather.emitError() << gather.getTable().getType() << " lacks a row for each of "
                              << context << " positions; choose a smaller --context";
  return success();
}

bool hasRowsOfFloats(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getRank() == 2 && tensor.isDynamicDim(0) && !tensor.isDynamicDim(1) &&
         tensor.getElementType().isF32();
}

/// With `features`, a type or null, the function must give them. A drafter also takes them.
LogicalResult checkModel(func::FuncOp model, int64_t context, Type features) {
  Builder builder(model);
  FunctionType type = model.getFunctionType();
  SmallVector<Type> inputs{RankedTensorType::get({ShapedType::kDynamic}, builder.getI32Type())};
  if (features && model.getName() == llm::drafterName)
    inputs.push_back(features);
  if (!model.getBody().hasOneBlock() || type.getInputs() != ArrayRef<Type>(inputs) ||
      type.getNumResults() != (features ? 2 : 1) ||
      !llvm::all_of(type.getResults(), hasRowsOfFloats) ||
      (features && type.getResult(1) != features))
    return model.emitError() << "@" << model.getName()
                             << " must take tensor<?xi32> ids and return tensor<?xNxf32> logits"
                             << (features ? ", and the features that the drafter takes" : "");

  // With these, the logits would depend on how a sequence is cut into steps.
  for (Operation &op : model.front())
    if (isa<llm::SelectOutputsOp, llm::SampleOp, llm::CommitOp>(op))
      return op.emitError() << "@forward must return each token's logits, and leave "
                            << op.getName() << " to the compiler";
  for (auto gather : model.getOps<llm::GatherOp>())
    if (failed(checkGather(gather, context)))
      return failure();
  llvm::SmallDenseSet<uint64_t> caches;
  auto takeCache = [&](auto op) -> LogicalResult {
    if (caches.insert(op.getCache()).second)
      return success();
    return op.emitError() << "cache " << op.getCache() << " is appended to twice";
  };
  for (Operation &op : model.front())
    if (failed(llvm::TypeSwitch<Operation *, LogicalResult>(&op)
                   .Case<llm::KVAppendOp, llm::DeltaRuleOp>(takeCache)
                   .Default(success())))
      return failure();
  llvm::StringMap<Type> weights;
  for (auto weight : model.getOps<llm::WeightOp>())
    if (!weight.getShard() &&
        weights.try_emplace(weight.getName(), weight.getType()).first->second != weight.getType())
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
  } else if (auto gather = dyn_cast_if_present<llm::AllGatherOp>(op)) {
    Value piece = outputsOf(b, gather.getInput(), capacity, known);
    outputs = b.create<llm::AllGatherOp>(typeFor(tensor), piece, gather.getGpus());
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

/// Stores a function's second result as soon as it is known. The commit moves the positions on, and
/// so must stay last.
void keepFeatures(Operation *exit) {
  if (exit->getNumOperands() < 2)
    return;
  Value features = exit->getOperand(1);
  ScalarBuilder b(features.getLoc(), exit->getContext());
  b.setInsertionPointAfterValue(features);
  exit->setOperand(
      1, buildCopy(b, features.getType(), features, llm::FeaturesAttr::get(b.getContext())));
}

struct SpecializePass : impl::SpecializeBase<SpecializePass> {
  using SpecializeBase::SpecializeBase;

  llm::EntryAttr capacitiesFor(int64_t tokens, bool isScoring = false, int64_t mostDrafts = 0,
                               bool proposes = false, int64_t lag = 0) {
    return llm::EntryAttr::get(&getContext(), tokens, std::min<int64_t>(tokens, batch), isScoring,
                               mostDrafts, proposes, lag);
  }

  void addEntry(func::FuncOp model, StringRef stem, llm::EntryAttr step) {
    ScalarBuilder b(model.getLoc(), &getContext());
    b.setInsertionPointToEnd(getOperation().getBody());
    auto entry = cast<func::FuncOp>(b.clone(*model));
    entry.setName((stem + Twine(step.getTokens())).str());
    entry->setAttr(llm::EntryAttr::key, step);
    Operation *exit = entry.front().getTerminator();
    if (step.getScores())
      return keepFeatures(exit);

    b.setInsertionPoint(exit);
    IRMapping known;
    // The model keeps the features of every token, and a drafter those of its outputs.
    if (step.getTokens() > 1)
      for (OpOperand &result : exit->getOpOperands())
        if (result.getOperandNumber() == 0 || step.getProposes())
          result.set(outputsOf(b, result.get(), step.getOutputs(), known));
    keepFeatures(exit);
    Value logits = exit->getOperand(0);
    int64_t vocabulary = llm::shapeOf(logits)[1];
    int64_t named = tokenCount == 0 || entry->hasAttr(llm::tokenIdsKey)
                        ? vocabulary
                        : std::min<int64_t>(tokenCount, vocabulary);
    exit->setOperand(0, b.create<llm::SampleOp>(logits, named));
    entry.setType(b.getFunctionType(entry.getArgumentTypes(), exit->getOperandTypes()));
  }

  void runOnOperation() override {
    auto model = getOperation().lookupSymbol<func::FuncOp>(llm::modelName);
    auto drafter = getOperation().lookupSymbol<func::FuncOp>(llm::drafterName);
    if (!model || !llvm::hasNItems(*getOperation().getBody(), drafter ? 2 : 1)) {
      getOperation().emitError("a model is a module with one function, @forward, or with that and "
                               "its drafter, @draft");
      return signalPassFailure();
    }
    Type features =
        drafter && drafter.getNumArguments() == 2 ? drafter.getArgumentTypes()[1] : Type();
    if (failed(checkModel(model, context, features)) ||
        (drafter && failed(checkModel(drafter, context, features))))
      return signalPassFailure();
    for (int64_t tokens : steps)
      addEntry(model, "step", capacitiesFor(tokens));
    for (int64_t tokens : scores)
      addEntry(model, "score", capacitiesFor(tokens, /*isScoring=*/true));
    for (int64_t tokens : verifying)
      addEntry(model, "verify", capacitiesFor(tokens, /*isScoring=*/false, drafts));
    model.erase();
    if (!drafter)
      return;
    for (int64_t tokens : proposing)
      addEntry(drafter, "draft",
               capacitiesFor(tokens, /*isScoring=*/false, drafts, /*proposes=*/true,
                             /*lag=*/features ? 1 : 0));
    drafter.erase();
  }
};

} // namespace
} // namespace diecast
