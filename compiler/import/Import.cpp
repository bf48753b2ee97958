// Whatever made the module, its `llm.weight` ops are the one list of what a checkpoint must hold.
#include "compiler/import/Import.h"

#include "compiler/import/BlockWeights.h"
#include "compiler/import/CacheScales.h"
#include "compiler/import/Decoder.h"
#include "compiler/import/Drafter.h"
#include "compiler/import/Elements.h"
#include "compiler/import/QuantizedWeights.h"
#include "compiler/support/Faults.h"
#include "dialects/llm/Ops.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Parser/Parser.h"

namespace diecast {
using format::ElementType;

std::vector<std::string> storedNamesOf(llm::WeightOp weight) {
  if (weight.getType().getRank() < 3)
    return {weight.getName().str()};
  std::vector<std::string> names(llm::shapeOf(weight)[0]);
  for (auto [expert, name] : llvm::enumerate(names))
    name = nameInStack(weight.getName(), expert);
  return names;
}

/// The checkpoint must hold the module's weights, or the sources of their `views`, and no others.
static llvm::Error claimWeights(mlir::ModuleOp module, const WeightViews &views,
                                Checkpoint &checkpoint) {
  Faults faults(Checkpoint::listedTensors);
  auto claim = [&](llvm::StringRef name, llvm::ArrayRef<int64_t> shape) {
    if (const StoredTensor *stored = checkpoint.find(name); stored && stored->quantization)
      return;
    auto view = views.find(name);
    faults.passes(view != views.end() ? defineView(checkpoint, name, shape, view->second)
                                      : checkpoint.claim(name, shape));
  };
  module.walk([&](llm::WeightOp weight) {
    llvm::ArrayRef<int64_t> shape = llm::shapeOf(weight);
    for (const std::string &name : storedNamesOf(weight))
      claim(name, shape.take_back(2));
  });
  return llvm::joinErrors(faults.take(), checkpoint.checkAllClaimed());
}

static llm::WeightOp findHead(mlir::func::FuncOp function) {
  llm::WeightOp head;
  llvm::SetVector<mlir::Operation *> reached;
  reached.insert(function.front().getTerminator());
  for (size_t next = 0; next < reached.size(); ++next) {
    auto matmul = mlir::dyn_cast<llm::MatmulOp>(reached[next]);
    if (auto weight = matmul ? matmul.getRhs().getDefiningOp<llm::WeightOp>() : nullptr) {
      if (!head || weight.getType().getNumElements() > head.getType().getNumElements())
        head = weight;
      continue;
    }
    for (mlir::Value operand : reached[next]->getOperands())
      if (mlir::Operation *source = operand.getDefiningOp())
        reached.insert(source);
  }
  return head;
}

void stateRoles(mlir::ModuleOp module) {
  auto function = *module.getOps<mlir::func::FuncOp>().begin();
  llvm::StringMap<llm::WeightRole> roles;
  for (auto gather : function.getOps<llm::GatherOp>())
    if (auto table = gather.getTable().getDefiningOp<llm::WeightOp>();
        table && !llm::holdsRoutes(gather))
      roles[table.getName()] = llm::WeightRole::Embedding;
  bool statesHead = false;
  for (auto weight : function.getOps<llm::WeightOp>())
    if (std::optional<llm::WeightRole> stated = weight.getRole()) {
      roles[weight.getName()] = *stated;
      statesHead |= stated == llm::WeightRole::Head;
    }
  if (llm::WeightOp head = statesHead ? nullptr : findHead(function))
    roles[head.getName()] = llm::WeightRole::Head;
  for (auto weight : function.getOps<llm::WeightOp>())
    if (auto found = roles.find(weight.getName()); found != roles.end())
      weight.setRole(found->second);
}

void describeWeights(ImportedModel &model) {
  llvm::SmallVector<llm::WeightOp> weights;
  model.module->getBody()->front().walk([&](llm::WeightOp weight) { weights.push_back(weight); });
  llvm::StringMap<int64_t> parameters;
  llvm::StringSet<> readWhole;
  std::map<format::WeightFormat, int64_t> quantized;
  ElementType narrowest = ElementType::F32;
  for (llm::WeightOp weight : weights) {
    auto type = llm::typeOf(weight);
    format::WeightFormat format = llm::weightFormatOf(type);
    if (format.type == ElementType::F16 || narrowest == ElementType::F32)
      narrowest = format.type;
    if (format.isQuantized())
      quantized[{.quantType = format.quantType, .groupSize = format.groupSize}] +=
          type.getNumElements();
    model.quantTypes.insert(format.quantType);
    if (weight.getRole() && weight.getRole() != llm::WeightRole::Router)
      model.tables.insert(weight.getName());
    if (llvm::any_of(weight->getUsers(), llvm::IsaPred<llm::GatherColumnsOp>))
      continue;
    parameters[weight.getName()] = type.getNumElements();
    if (!llvm::all_of(weight->getUsers(), llvm::IsaPred<llm::GatherOp>))
      readWhole.insert(weight.getName());
  }
  model.module->walk([&](llm::RouteOp route) { model.chosenExperts = route.getChoiceCount(); });
  if (!quantized.empty())
    model.matrices = llvm::max_element(quantized, llvm::less_second())->first;
  model.matrices.type = narrowest;
  int64_t parameterCount = 0;
  for (const auto &[name, count] : parameters) {
    parameterCount += count;
    if (!readWhole.contains(name))
      model.lookupTables.insert(name);
  }
  model.figures.push_back({"parameters", parameterCount});
}

mlir::Type chooseMatrixType(mlir::MLIRContext &context, std::optional<ElementType> wanted,
                            ElementType stored) {
  mlir::Builder builder(&context);
  if (wanted == ElementType::F32)
    return builder.getF32Type();
  return wanted.value_or(stored) == ElementType::F16 ? builder.getF16Type() : builder.getBF16Type();
}

static llvm::Error surveyWeights(ImportedModel &model, Checkpoint *checkpoint,
                                 const WeightViews &views = WeightViews()) {
  describeWeights(model);
  return checkpoint ? claimWeights(*model.module, views, *checkpoint) : llvm::Error::success();
}

/// As in transformers, either tensor may stand for a tied pair, and two that differ stay two.
/// Quantizing one of them makes them differ.
static llvm::Expected<TableNames> chooseTables(const DecoderConfig &config,
                                               Checkpoint *checkpoint) {
  TableNames names{config.storage.embedding + ".weight", config.storage.head + ".weight"};
  if (!config.tiedHead)
    return names;
  std::optional<MatrixFormat> quantizedEmbedding, quantizedHead;
  DIECAST_CHECK(storedFormatOf(config, checkpoint, names.embedding).moveInto(quantizedEmbedding));
  DIECAST_CHECK(storedFormatOf(config, checkpoint, names.head).moveInto(quantizedHead));
  bool hasHead = checkpoint ? quantizedHead || checkpoint->find(names.head)
                            : quantizedHead && !quantizedEmbedding;
  if (!hasHead)
    return TableNames{names.embedding, names.embedding};
  if (checkpoint && !quantizedEmbedding && !checkpoint->find(names.embedding))
    return TableNames{names.head, names.head};
  if (quantizedEmbedding || quantizedHead)
    return names;

  for (const std::string &name : {names.embedding, names.head})
    DIECAST_CHECK(checkpoint->claim(name, {config.vocabularySize, config.hiddenSize}));
  auto equal = checkpoint->areEqual(names.embedding, names.head);
  if (!equal)
    return equal.takeError();
  if (*equal)
    return TableNames{names.embedding, names.embedding};
  printNote("tie_word_embeddings is true, but {0} differs from the embedding; keeping both, as "
            "transformers does",
            names.head);
  return names;
}

llvm::Expected<ImportedModel> importDecoder(mlir::MLIRContext &context, const DecoderConfig &config,
                                            Checkpoint *checkpoint, DecoderOptions options) {
  if (options.draftsWithMtp &&
      (!config.hasMtpLayer || (checkpoint && !checkpoint->find((mtpPrefix + "norm.weight").str()))))
    return makeError("--draft mtp needs a layer for multi-token prediction, and this {0} model has "
                     "none; use --draft lookup, a draft model or an EAGLE-3 head",
                     config.family);
  if (checkpoint) {
    if (config.hasMtpLayer && !options.draftsWithMtp)
      checkpoint->forget(mtpPrefix);
    for (const std::string &part :
         llvm::concat<const std::string>(config.storage.otherParts, config.storage.idleParts))
      checkpoint->forget(part);
    for (const auto &[other, own] : config.storage.synonyms)
      DIECAST_CHECK(checkpoint->rename(other, own));
  }
  ElementType stored = checkpoint ? checkpoint->mainType() : config.declaredType;
  auto tables = chooseTables(config, checkpoint);
  if (!tables)
    return tables.takeError();

  mlir::Type matrixType = chooseMatrixType(context, options.type, stored);
  ImportedModel model;
  Decoder decoder = buildDecoder(context, config, *tables, matrixType, options.draftsWithMtp);
  for (const ExpertStack &stack : decoder.stacks)
    DIECAST_CHECK(viewExperts(stack, checkpoint, decoder.views));
  if (config.quantized) {
    model.declaresFp8Cache = config.quantized->hasFp8Cache;
    DIECAST_CHECK(stateCacheScales(*decoder.module, config, checkpoint));
    DIECAST_CHECK(markQuantized(decoder, config, checkpoint));
  } else if (checkpoint) {
    DIECAST_CHECK(markBlocks(decoder, *checkpoint));
  }
  model.module = std::move(decoder.module);
  model.layerInputs = std::move(decoder.layerInputs);
  model.vocabularySize = config.vocabularySize;
  model.identity = spellIdentity(config);
  model.figures = {{"layers", config.layerCount},
                   {"hidden_size", config.hiddenSize},
                   {"intermediate_size", config.intermediateSize},
                   {"heads", config.headCount},
                   {"kv_heads", config.kvHeadCount},
                   {"head_size", config.headSize}};
  if (config.experts) {
    model.figures.push_back({"experts", config.experts->count});
    model.figures.push_back({"experts_per_token", config.experts->choices});
  }
  DIECAST_CHECK(surveyWeights(model, checkpoint, decoder.views));
  if (options.draftsWithMtp)
    adoptMtpLayer(model, checkpoint);
  return model;
}

/// The width of the logits, if the module has the form that the back end starts from.
static std::optional<int64_t> logitWidth(mlir::ModuleOp module) {
  if (!llvm::hasSingleElement(module.getOps()))
    return std::nullopt;
  auto function = mlir::dyn_cast<mlir::func::FuncOp>(module.getBody()->front());
  if (!function || function.isExternal() || function.getNumResults() != 1)
    return std::nullopt;
  mlir::Builder builder(module);
  constexpr int64_t tokens = mlir::ShapedType::kDynamic;
  mlir::Type ids = mlir::RankedTensorType::get({tokens}, builder.getI32Type());
  auto logits = mlir::dyn_cast<mlir::RankedTensorType>(function.getResultTypes().front());
  if (function.getArgumentTypes() != llvm::ArrayRef(ids) || !logits || logits.getRank() != 2 ||
      !logits.getElementType().isF32() || !logits.isDynamicDim(0) || logits.getDimSize(1) <= 0)
    return std::nullopt;
  return logits.getDimSize(1);
}

llvm::Expected<ImportedModel> importMLIR(mlir::MLIRContext &context, llvm::StringRef path,
                                         Checkpoint *checkpoint) {
  auto text = readTextFile(path);
  if (!text)
    return text.takeError();
  std::string fault;
  mlir::ScopedDiagnosticHandler keepFirst(&context, [&](mlir::Diagnostic &diagnostic) {
    if (!fault.empty())
      return;
    auto place = diagnostic.getLocation()->findInstanceOf<mlir::FileLineColLoc>();
    fault = place ? llvm::formatv("{0}:{1}:{2}", path, place.getLine(), place.getColumn()).str()
                  : path.str();
    fault += ": " + diagnostic.str();
  });

  ImportedModel model;
  model.module = mlir::parseSourceString<mlir::ModuleOp>(*text, &context, path);
  if (!model.module)
    return llvm::createStringError(fault);
  std::optional<int64_t> width = logitWidth(*model.module);
  if (!width)
    return makeError("{0} must hold one function, from tensor<?xi32> to tensor<?xNxf32>", path);
  model.vocabularySize = *width;
  // The artifact checks ids against the width of the logits, so that must bound every lookup.
  bool tableIsShort = false;
  model.module->walk([&](llm::GatherOp gather) {
    tableIsShort |= llvm::isa<mlir::BlockArgument>(gather.getIds()) &&
                    llm::shapeOf(gather.getTable())[0] < *width;
  });
  if (tableIsShort)
    return makeError("{0}: llm.gather needs a table with a row for each of the {1} logits", path,
                     *width);
  llvm::raw_string_ostream identity(model.identity);
  model.module->print(identity);
  stateRoles(*model.module);
  DIECAST_CHECK(surveyWeights(model, checkpoint));
  if (mlir::Operation &function = model.module->getBody()->front();
      !function.hasAttr(llm::cacheTypeKey))
    function.setAttr(llm::cacheTypeKey, mlir::TypeAttr::get(chooseMatrixType(
                                            context, model.matrices.type, model.matrices.type)));
  return model;
}

} // namespace diecast
