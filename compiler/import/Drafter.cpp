// An EAGLE-3 head comes in two parts. Its `fc` joins the model's function, which then keeps the
// features of each position. So the rest of the head can run later, or not at all.
#include "compiler/import/Drafter.h"

#include "compiler/import/Decoder.h"
#include "compiler/import/TensorReader.h"
#include "compiler/support/Failure.h"
#include "compiler/support/Faults.h"
#include "dialects/llm/Ops.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

static mlir::func::FuncOp functionOf(mlir::ModuleOp module) {
  return *module.getOps<mlir::func::FuncOp>().begin();
}

static void markAsDrafters(llm::WeightOp weight) {
  weight.setName((drafterPrefix + weight.getName()).str());
}

static void moveInto(ImportedModel &model, mlir::func::FuncOp drafter, llvm::StringRef identity) {
  drafter.setName(llm::drafterName);
  drafter->removeAttr(llm::e4m3CachesKey);
  drafter->moveAfter(functionOf(*model.module));
  model.identity += (" draft " + identity).str();
}

void addDraftModel(ImportedModel &model, ImportedModel drafter) {
  drafter.module->walk(markAsDrafters);
  moveInto(model, functionOf(*drafter.module), drafter.identity);
}

void adoptMtpLayer(ImportedModel &model, Checkpoint *checkpoint) {
  model.module->walk([](llm::WeightOp weight) {
    if (weight.getName().starts_with(mtpPrefix))
      markAsDrafters(weight);
  });
  model.identity += " draft mtp";
  if (checkpoint)
    shareDraftersTensors(*model.module, *checkpoint, *checkpoint);
}

void shareDraftersTensors(mlir::ModuleOp module, const Checkpoint &own, Checkpoint &ofModel) {
  module.walk([&](llm::WeightOp weight) {
    if (weight.getName().starts_with(drafterPrefix))
      for (const std::string &name : storedNamesOf(weight))
        ofModel.define(name, *own.find(name.substr(drafterPrefix.size())));
  });
}

/// The model's hidden states that the head takes.
static llvm::Expected<llvm::SmallVector<mlir::Value>>
findHiddenStates(const ImportedModel &model, EagleConfig &config, llvm::StringRef name) {
  int64_t layers = std::ssize(model.layerInputs);
  if (layers == 0)
    return makeError("the head {0} takes hidden states of the model's layers, which a graph does "
                     "not mark; compile the model from its config.json and safetensors",
                     name);
  auto refuse = [&](const std::string &difference) {
    return makeError("the head {0} was made for another model: {1}; use a head for this one, or "
                     "--draft lookup",
                     name, difference);
  };
  if (int64_t width = llm::featureCount(model.layerInputs[0]); width != config.modelHiddenSize)
    return refuse(llvm::formatv("it takes hidden states of {0} numbers, not {1}",
                                config.modelHiddenSize, width));
  if (config.decoder.vocabularySize != model.vocabularySize)
    return refuse(llvm::formatv("its vocab_size is {0}, not {1}", config.decoder.vocabularySize,
                                model.vocabularySize));
  if (config.modelLayers.empty())
    config.modelLayers = {2, layers / 2, layers - 3};
  llvm::SmallVector<mlir::Value> states;
  for (int64_t layer : config.modelLayers) {
    if (layer < 0 || layer >= layers)
      return refuse(llvm::formatv("it takes the input of layer {0}, and the layers are 0 to {1}",
                                  layer, layers - 1));
    states.push_back(model.layerInputs[layer]);
  }
  return states;
}

/// The id behind each of the head's logits. `d2t` holds what to add to the logit's index.
static llvm::Expected<std::vector<float>>
readTokenIds(const EagleConfig &config, Checkpoint *checkpoint, llvm::StringRef name) {
  int64_t count = config.draftVocabularySize;
  std::vector<int64_t> offsets(count);
  const StoredTensor *stored = checkpoint ? checkpoint->find("d2t") : nullptr;
  if (stored && stored->typeName == "I64" && stored->bytes == count * sizeof(int64_t) &&
      stored->elementCount() == count)
    DIECAST_CHECK(
        TensorReader().read(*stored, 0, {reinterpret_cast<char *>(offsets.data()), stored->bytes}));
  else if (stored || (checkpoint && count != config.decoder.vocabularySize))
    return makeError("the head {0} needs a tensor d2t of {1} numbers of type I64; check that its "
                     "configuration and its weights belong together",
                     name, count);
  std::vector<float> ids;
  for (auto [index, offset] : llvm::enumerate(offsets)) {
    auto own = static_cast<int64_t>(index);
    if (offset < -own || offset >= config.decoder.vocabularySize - own)
      return makeError("the head {0} maps its token {1} outside the model's vocabulary of {2}; use "
                       "a head for this model",
                       name, own, config.decoder.vocabularySize);
    ids.push_back(static_cast<float>(own + offset));
  }
  return ids;
}

/// What config.json leaves to the names of the tensors.
static void followCheckpoint(const Checkpoint &checkpoint, EagleConfig &config) {
  if (checkpoint.find("midlayer.hidden_norm.weight"))
    config.firstLayer = "midlayer";
  config.decoder.headNorm &=
      checkpoint.find(config.firstLayer + ".self_attn.q_norm.weight") != nullptr;
}

static mlir::Operation *embeddingOf(mlir::func::FuncOp function) {
  auto lookups = function.getOps<llm::GatherOp>();
  return (*lookups.begin()).getTable().getDefiningOp();
}

llvm::Error addEagleHead(ImportedModel &model, EagleConfig config, Checkpoint *checkpoint,
                         llvm::StringRef name) {
  llvm::SmallVector<mlir::Value> states;
  DIECAST_CHECK(findHiddenStates(model, config, name).moveInto(states));
  std::vector<float> ids;
  DIECAST_CHECK(readTokenIds(config, checkpoint, name).moveInto(ids));
  if (checkpoint)
    followCheckpoint(*checkpoint, config);

  mlir::func::FuncOp forward = functionOf(*model.module);
  mlir::Type matrixType = forward->getAttrOfType<mlir::TypeAttr>(llm::cacheTypeKey).getValue();
  bool sharesEmbedding = config.decoder.hiddenSize == config.modelHiddenSize &&
                         !(checkpoint && checkpoint->find("embed_tokens.weight"));
  mlir::Operation *table = sharesEmbedding ? embeddingOf(forward) : nullptr;
  mlir::OwningOpRef head = buildHead(*forward.getContext(), config, table, matrixType);
  mlir::func::FuncOp drafter = functionOf(*head);
  llvm::SmallVector<llm::WeightOp> weights(drafter.getOps<llm::WeightOp>());
  if (table)
    llvm::erase(weights, llvm::cast<llm::WeightOp>(embeddingOf(drafter)));

  mlir::Operation *exit = forward.front().getTerminator();
  mlir::Operation *before = exit->getPrevNode();
  mlir::ImplicitLocOpBuilder builder(exit->getLoc(), exit);
  exit->insertOperands(1, buildFeatures(builder, config, states, matrixType));
  forward.setType(builder.getFunctionType(forward.getArgumentTypes(), exit->getOperandTypes()));
  for (mlir::Operation *op = before->getNextNode(); op != exit; op = op->getNextNode())
    if (auto weight = llvm::dyn_cast<llm::WeightOp>(op))
      weights.push_back(weight);

  Faults faults(Checkpoint::listedTensors);
  for (llm::WeightOp weight : weights) {
    if (checkpoint)
      faults.passes(checkpoint->claim(weight.getName(), llm::shapeOf(weight)));
    markAsDrafters(weight);
  }
  if (checkpoint) {
    // The others are for training.
    for (const char *other : {"d2t", "t2d", "verifier_"})
      checkpoint->forget(other);
    faults.passes(checkpoint->checkAllClaimed());
  }
  DIECAST_CHECK(faults.take());

  if (!llvm::equal(ids, llvm::seq<int64_t>(std::ssize(ids))))
    drafter->setAttr(llm::tokenIdsKey,
                     mlir::DenseElementsAttr::get(
                         mlir::RankedTensorType::get({std::ssize(ids)}, builder.getF32Type()),
                         llvm::ArrayRef(ids)));
  moveInto(model, drafter,
           llvm::formatv("eagle3 {0} layers {1} norms {2:d} {3:d} ids {4:$[ ]@[F0]}",
                         spellIdentity(config.decoder), llvm::iterator_range(config.modelLayers),
                         config.normBeforeResidual, config.normOutput, llvm::iterator_range(ids))
               .str());
  return llvm::Error::success();
}

} // namespace diecast
