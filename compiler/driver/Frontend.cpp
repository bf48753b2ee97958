// Holds the model against the options, and describes it for the runtime.
#include "compiler/driver/Frontend.h"

#include "compiler/import/Adapter.h"
#include "compiler/import/Drafter.h"
#include "compiler/support/Failure.h"
#include "compiler/weights/Packer.h"
#include "dialects/llm/Ops.h"

#include "llvm/ADT/BitVector.h"

namespace diecast {

/// JSON holds only UTF-8, and a path may be any bytes.
static std::string asUTF8(llvm::StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

llvm::Error Frontend::readSettings() {
  DIECAST_CHECK(reader->readSettings(options.ignoredSettings).moveInto(settings));
  DIECAST_CHECK(chooseContext());
  if (!options.adapter.empty())
    DIECAST_CHECK(locateAdapter(options.adapter).moveInto(adapterFolder));
  return options.hasDraftModel() ? locateDrafter() : llvm::Error::success();
}

llvm::Error Frontend::locateDrafter() {
  auto source = locateModel(options.draft, /*revision=*/"");
  if (!source)
    return makeError("--draft takes lookup or a model: {0}", llvm::toString(source.takeError()));
  return drafter.emplace(*source).readSettings(reader->source);
}

llvm::Error Frontend::chooseContext() {
  // Positions are f32 in RoPE, which counts exactly up to here.
  constexpr int64_t longestContext = 1 << 24;
  int64_t limit = std::min(settings.positionLimit.value_or(longestContext), longestContext);
  manifest.context = options.context.value_or(
      std::min(limit, settings.positionLimit && prefersWholeContext ? limit : usualContext));
  const std::string &reason = settings.limitReason;
  if (manifest.context > limit)
    return makeError("--context {0} is more than the {1} positions that {2} allows{3}",
                     manifest.context, limit, settings.limitedBy,
                     reason.empty() ? "" : ": " + reason);
  if (!reason.empty() && manifest.context == limit)
    printNote("the context is capped at {0}: {1}", limit, reason);
  return llvm::Error::success();
}

/// Empty for the model's own. An adapter may have been trained with other tokens or another
/// template.
std::string Frontend::tokenizerFolder() const {
  bool takesAdapters = options.tokenizerFolder.empty() && !adapterFolder.empty() &&
                       isPresent(joinPath(adapterFolder, "tokenizer.json"));
  return takesAdapters ? adapterFolder : options.tokenizerFolder;
}

llvm::Error Frontend::readTokenizer() {
  std::string folder = tokenizerFolder();
  if (!folder.empty() && !tokenizer::hasTokenizer(folder))
    return makeError("--tokenizer {0} is not a folder with a tokenizer.json", folder);
  DIECAST_CHECK((folder.empty() ? reader->readTokenizer() : readTextCodec(folder)).moveInto(codec));
  return drafter ? drafter->checkTokenizer(codec) : llvm::Error::success();
}

std::vector<std::string> Frontend::inputFiles() const {
  std::vector<std::string> inputs = reader->inputFiles();
  std::string folder = tokenizerFolder();
  llvm::append_range(inputs, listTextCodecFiles(folder.empty() ? reader->source.folder : folder));
  if (!adapterFolder.empty())
    for (const char *name : {adapterConfigFile, adapterWeightsFile})
      inputs.push_back(joinPath(adapterFolder, name));
  if (options.calibration && !options.calibration->empty())
    inputs.push_back(*options.calibration);
  if (reader->checkpoint)
    llvm::append_range(inputs, reader->checkpoint->paths());
  if (drafter)
    llvm::append_range(inputs, drafter->inputFiles());
  if (stored)
    inputs.push_back(stored->path);
  return inputs;
}

llvm::Error Frontend::importModel() {
  loadDialects(context);
  ImportRequest request{.context = manifest.context,
                        .mayShorten = !options.context,
                        .type = format::elementTypeNamed(options.dtype),
                        .willBeQuantized = choices.quantType != format::QuantType::None,
                        .draftsWithMtp = options.draftsWithMtp(),
                        .packedMatrices = stored ? &stored->matrices : nullptr};
  if (!adapterFolder.empty())
    DIECAST_CHECK(reader->mergeAdapter(adapterFolder));
  DIECAST_CHECK(reader->import(context, request).moveInto(model));
  if (request.draftsWithMtp && !model.module->lookupSymbol(llm::drafterName))
    return makeError("--draft mtp takes a layer of a checkpoint, which a graph does not have; use "
                     "--draft lookup, or compile the model from its safetensors");
  manifest.context = request.context;
  if (drafter)
    DIECAST_CHECK(drafter->addTo(model, request, *choices.target));
  if (drafter && drafter->reader->checkpoint && reader->checkpoint)
    shareDraftersTensors(*model.module, *drafter->reader->checkpoint, *reader->checkpoint);
  DIECAST_CHECK(stored ? adoptStoredFormat() : chooseFormat());
  manifest.hasFp8Cache = options.kvDtype == "auto"
                             ? model.declaresFp8Cache && choices.target->supportsFp8Cache()
                             : options.kvDtype == "fp8";
  markCacheType(*model.module);
  describeModel();
  DIECAST_CHECK(describeSampling());
  return drafter ? drafter->checkVocabulary(manifest.drawnAmong, manifest.vocabularySize)
                 : llvm::Error::success();
}

llvm::Error Frontend::chooseFormat() {
  const std::string &path = reader->source.description;
  manifest.matrices = model.matrices;
  if (choices.quantType != format::QuantType::None) {
    if (model.matrices.isQuantized())
      return makeError("{0} is quantized already, and is kept so; leave out --quant", path);
    manifest.matrices = {model.matrices.type, choices.quantType, choices.groupSize,
                         choices.mixesFormats ? format::Offsets::InScales : format::Offsets::None};
  }
  model.module->walk([&](llm::WeightOp weight) {
    llm::setFormat(weight, choices.target->adopt(llm::weightFormatOf(weight.getType())));
  });
  for (format::QuantType type : model.quantTypes)
    if (!choices.target->supports(type))
      return makeError("{0} has {1} weights, which are for --target h100; on the {2}, use the "
                       "model's original with --quant int8",
                       path, nameOf(type), choices.target->title());
  return llvm::Error::success();
}

void Frontend::markStoredFormats(mlir::ModuleOp module) const {
  if (stored)
    module.walk([&](llm::WeightOp weight) {
      llm::setFormat(weight, stored->quantized.lookup(weight.getName()));
    });
}

void Frontend::markCacheType(mlir::ModuleOp module) const {
  mlir::Operation &function = module.getBody()->front();
  if (manifest.hasFp8Cache)
    function.setAttr(llm::e4m3CachesKey, mlir::UnitAttr::get(module.getContext()));
  else
    function.removeAttr(llm::e4m3CachesKey);
}

llvm::Error Frontend::adoptStoredFormat() {
  markStoredFormats(*model.module);
  // The head has more bits under any --quant, so the layers say what the model was quantized to.
  std::map<format::WeightFormat, int64_t> counts = {{{model.matrices.type}, 0}};
  for (const auto &[name, format] : stored->quantized) {
    if (!choices.target->supports(format.quantType) || choices.target->adopt(format) != format)
      return makeError("{0} is damaged: no {1} weights are packed for the {2}; copy the file again",
                       stored->path, format.name(), choices.target->title());
    bool isMixed = format.offsets == format::Offsets::InScales;
    counts[{model.matrices.type, isMixed ? format::QuantType::Int4 : format.quantType,
            format.groupSize, isMixed ? format.offsets : format::Offsets::None}] +=
        !model.tables.contains(name) && !name.starts_with(drafterPrefix);
  }
  manifest.matrices = llvm::max_element(counts, llvm::less_second())->first;
  if (choices.quantType != format::QuantType::None &&
      (choices.quantType != manifest.matrices.quantType ||
       (!options.groupSize.empty() && (choices.groupSize != manifest.matrices.groupSize ||
                                       manifest.matrices.offsets == format::Offsets::InScales))))
    return makeError("--weights {0} is in {1}, and is kept so; leave out --quant and --group-size",
                     stored->path, describeMatrices());
  return llvm::Error::success();
}

std::vector<int64_t> Frontend::collectEosIds(llvm::ArrayRef<int32_t> ofTokenizer) const {
  std::vector<int64_t> ids = settings.generation.eosIds;
  llvm::append_range(ids, ofTokenizer);
  if (ids.empty() && settings.assumedEosId)
    ids.push_back(*settings.assumedEosId);
  // The model can never say the others.
  llvm::erase_if(ids, [&](int64_t id) { return id < 0 || id >= model.vocabularySize; });
  llvm::sort(ids);
  ids.erase(llvm::unique(ids), ids.end());
  return ids;
}

void Frontend::describeModel() {
  manifest.name = asUTF8(reader->source.name);
  manifest.source = asUTF8(options.model);
  manifest.family = settings.family;
  manifest.figures = model.figures;
  manifest.vocabularySize = model.vocabularySize;
  manifest.batch = options.batch;
  if (options.drafts())
    manifest.drafter = drafter ? asUTF8(drafter->reader->source.name) : options.draft;
  manifest.draftVocabularySize = drafter                   ? drafter->vocabularySize
                                 : options.draftsWithMtp() ? model.vocabularySize
                                                           : 0;
  choices.target->describe(manifest);
  manifest.eosIds = collectEosIds(codec.vocabulary.eosIds);
  manifest.randomWeightsSeed = options.randomWeightsSeed;
  manifest.fingerprints.config = fingerprint(model.identity);
  manifest.fingerprints.tokenizer = fingerprint(codec.vocabulary.identity);
  manifest.fingerprints.tokenizerConfig = fingerprint(codec.vocabulary.configIdentity);
  manifest.fingerprints.chatTemplate = fingerprint(codec.chatTemplate.identity);
  // The ids that only the tokenizer's configuration defines are covered by its own fingerprint.
  std::vector<int64_t> baseEosIds = collectEosIds(codec.vocabulary.baseEosIds);
  manifest.fingerprints.eosIds =
      fingerprint(llvm::formatv("{0}", llvm::iterator_range(baseEosIds)).str());
}

llvm::Error Frontend::describeSampling() {
  // The embedding may have more rows than the tokenizer has tokens. The others were never trained,
  // unless they are EOS ids.
  int64_t tokenCount = codec.vocabulary.tokenCount == 0
                           ? model.vocabularySize
                           : std::min<int64_t>(codec.vocabulary.tokenCount, model.vocabularySize);
  manifest.drawnAmong =
      std::max(tokenCount, manifest.eosIds.empty() ? 0 : manifest.eosIds.back() + 1);
  format::SamplingDefaults &sampling = manifest.sampling = settings.generation.sampling;
  for (int64_t id = tokenCount; id < manifest.drawnAmong; ++id)
    if (!llvm::is_contained(manifest.eosIds, id))
      sampling.suppressedIds.push_back(id);

  llvm::BitVector isSuppressed(manifest.drawnAmong);
  for (std::vector<int64_t> *ids : {&sampling.suppressedIds, &sampling.suppressedFirstIds}) {
    llvm::erase_if(*ids, [&](int64_t id) { return id < 0 || id >= manifest.drawnAmong; });
    for (int64_t id : *ids)
      isSuppressed.set(id);
  }
  // A request may suppress these too.
  for (int64_t id : manifest.eosIds)
    isSuppressed.set(id);
  if (isSuppressed.all() &&
      !(sampling.suppressedIds.empty() && sampling.suppressedFirstIds.empty()))
    return makeError("the generation settings of {0} suppress every token; add --ignore-setting "
                     "suppress_tokens,begin_suppress_tokens",
                     manifest.name);
  if (sampling.maxLength >= manifest.context || sampling.maxLength == 0)
    sampling.maxLength.reset();
  return llvm::Error::success();
}

void Frontend::countWeightBytes(llvm::ArrayRef<PackedTensor> tensors) {
  for (const PackedTensor &tensor : tensors) {
    uint64_t bytes = tensor.rows * tensor.rowBytes();
    const std::string &name = tensor.sources.front();
    if (name.starts_with(drafterPrefix))
      continue;
    uint64_t used = tensor.experts != 0 ? bytes / tensor.experts * model.chosenExperts : bytes;
    manifest.weightBytesPerToken +=
        model.lookupTables.contains(name) ? tensor.rowBytes() / tensor.matrixRowsInRow() : used;
    if (tensor.sourceRows > 1 && !model.tables.contains(name))
      manifest.layerWeightBytes += bytes;
  }
}

std::string Frontend::describeMatrices() const {
  std::string name(manifest.matrices.name());
  if (!manifest.matrices.isQuantized())
    return name;
  if (manifest.matrices.offsets == format::Offsets::InScales)
    return name + " with more bits where they help";
  if (manifest.matrices.groupSize == 0)
    return name + " per channel";
  return llvm::formatv("{0} with groups of {1}", name, manifest.matrices.groupSize);
}

void Frontend::noteChoices() const {
  for (const std::string &note : model.notes)
    printNote("{0}", note);
  printNote("{0}: {1} in {2}{3}, context {4}, for {5}{6}", manifest.name, manifest.family,
            describeMatrices(), manifest.hasFp8Cache ? ", KV cache in fp8" : "", manifest.context,
            choices.target->variant(),
            codec.vocabulary.blob.empty() ? "; with no tokenizer it works on ids alone" : "");
  if (options.gpus > 1)
    printNote("the model is split over {0} GPUs", options.gpus);
  if (!adapterFolder.empty())
    printNote("the adapter {0} is merged into the weights{1}", options.adapter,
              tokenizerFolder() == adapterFolder ? ", and its tokenizer is used" : "");
  if (manifest.draftVocabularySize != 0)
    printNote("{0} drafts up to {1} tokens in a step", manifest.drafter, choices.drafts);
  if (codec.vocabulary.tokenCount > model.vocabularySize)
    printNote("the tokenizer has {0} tokens and the model only {1}; a prompt with any of the "
              "others will be refused",
              codec.vocabulary.tokenCount, model.vocabularySize);
}

BackendOptions Frontend::backendOptions() const {
  return {{.quantType = stored ? format::QuantType::None : choices.quantType,
           .groupSize = choices.groupSize,
           .mixesFormats = !stored && choices.mixesFormats,
           .context = manifest.context,
           .batch = manifest.batch,
           .gpus = options.gpus,
           .tokenCount = manifest.drawnAmong,
           .drafts = choices.drafts,
           .candidate = options.candidate,
           .disabledFusions = options.disabledFusions,
           .stopAfter = options.stopAfter},
          /*schedules=*/{},
          /*compressesFatbin=*/!options.noCompress};
}

} // namespace diecast
