// A config.json with safetensors files, as transformers saves a model.
#include "compiler/import/Adapter.h"
#include "compiler/import/Settings.h"
#include "compiler/reader/ModelReader.h"
#include "compiler/support/Faults.h"

namespace diecast {
namespace {

class TransformersReader final : public ModelReader {
public:
  using ModelReader::ModelReader;

  llvm::Expected<ModelSettings> readSettings(llvm::ArrayRef<std::string> ignoredKeys) override {
    Settings file;
    DIECAST_CHECK(Settings::read(source.description).moveInto(file));
    GenerationConfig generation;
    Faults faults;
    faults.passes(readDecoderConfig(file).moveInto(config));
    faults.passes(readGenerationConfig(file, source.folder, ignoredKeys).moveInto(generation));
    DIECAST_CHECK(faults.take());
    return ModelSettings{config.family,      std::move(generation),   config.positionLimit(),
                         source.description, config.rope.limitReason, config.assumedEosId};
  }

  /// Only a quantized checkpoint tells which of its matrices share an order of columns.
  bool needsCheckpoint() const override { return config.quantized.has_value(); }

  llvm::Error mergeAdapter(llvm::StringRef folder) override {
    if (config.quantized)
      return makeError("--adapter cannot be merged into {0}, which is quantized already; name its "
                       "original, and add --quant",
                       source.name);
    const Storage &storage = config.storage;
    return checkpoint
               ? diecast::mergeAdapter(folder,
                                       {storage.embedding + ".weight", storage.head + ".weight",
                                        config.tiedHead, storage.transposed},
                                       *checkpoint)
               : llvm::Error::success();
  }

  llvm::Expected<ImportedModel> import(mlir::MLIRContext &context,
                                       ImportRequest &request) override {
    if (request.packedMatrices)
      followTables(*request.packedMatrices);
    ImportedModel model;
    DIECAST_CHECK(importDecoder(context, config, checkpoint ? &*checkpoint : nullptr,
                                {request.type, request.draftsWithMtp})
                      .moveInto(model));
    noteChangeOfType(model, request);
    if (!config.storage.otherParts.empty())
      model.notes.emplace_back(
          "only the model's text decoder is compiled, so it cannot read images");
    return model;
  }

  /// A few layers serve for timing, once they are of each kind and no processor's cache holds them.
  llvm::Expected<mlir::OwningOpRef<mlir::ModuleOp>> cutDown(const ImportedModel &model) override {
    constexpr int64_t enoughWeights = int64_t{1} << 29;
    DecoderConfig cut = config;
    int64_t width = cut.experts ? cut.experts->count * cut.experts->width : cut.intermediateSize;
    int64_t layers = llvm::divideCeilSigned(enoughWeights, 3 * cut.hiddenSize * width);
    std::set<std::pair<bool, int64_t>> kinds;
    for (int64_t layer = 0; layer < config.layerCount; ++layer)
      if (kinds.emplace(config.isRecurrent(layer), config.headsOf(layer).headSize).second)
        layers = std::max(layers, layer + 1);
    cut.layerCount = std::min(cut.layerCount, layers);
    ImportedModel smaller;
    DIECAST_CHECK(
        importDecoder(*model.module.get().getContext(), cut, nullptr, {model.matrices.type})
            .moveInto(smaller));
    return std::move(smaller.module);
  }

private:
  /// A checkpoint may store a tied pair of tables under the head's name, or as two that differ.
  void followTables(const llvm::StringSet<> &packed) {
    if (checkpoint || !config.tiedHead || !packed.contains(config.storage.head + ".weight"))
      return;
    if (packed.contains(config.storage.embedding + ".weight"))
      config.tiedHead = false;
    else
      config.storage.embedding = config.storage.head;
  }

  DecoderConfig config;
};

} // namespace

std::unique_ptr<ModelReader> makeTransformersReader(const ModelSource &source) {
  return std::make_unique<TransformersReader>(source);
}

} // namespace diecast
