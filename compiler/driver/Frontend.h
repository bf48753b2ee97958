// Takes a model from its reader to a module of primitives and a manifest, for `compile` and `check`
// alike.
#pragma once

#include "compiler/driver/DraftReader.h"
#include "compiler/weights/StoredWeights.h"

namespace diecast {

/// The stages are in the order of their cost, and each needs those before it.
class Frontend {
public:
  /// `stored` is the file of --weights, or null.
  Frontend(const CompileOptions &options, const Choices &choices, const ModelSource &source,
           const StoredWeights *stored = nullptr)
      : reader(source.makeReader(source)), options(options), choices(choices), stored(stored) {}

  llvm::Error readSettings();
  llvm::Error readTokenizer();
  /// Fills in `model` and `manifest`. The readers' checkpoints are to be opened before, if at all.
  llvm::Error importModel();

  /// All that can change the artifact, with the shards of the checkpoint if that is open.
  std::vector<std::string> inputFiles() const;
  /// Adds the sizes of the packed weights to the manifest.
  void countWeightBytes(llvm::ArrayRef<PackedTensor> tensors);
  /// Tells the user what is being compiled, and how.
  void noteChoices() const;
  /// Such as "int4 with groups of 32".
  std::string describeMatrices() const;
  BackendOptions backendOptions() const;
  /// Gives the weights of a module the formats that the file of --weights has, if there is one.
  void markStoredFormats(mlir::ModuleOp module) const;
  /// Asks for e4m3 caches in a module, if the manifest has them.
  void markCacheType(mlir::ModuleOp module) const;

  static constexpr int64_t usualContext = 4096;
  /// Without --context, whether a model that states its limit gets all of that.
  bool prefersWholeContext = false;
  std::unique_ptr<ModelReader> reader;
  /// From `readSettings` on, if --draft names a model.
  std::optional<DraftReader> drafter;
  /// From then on, if there is an --adapter.
  std::string adapterFolder;
  TextCodec codec;
  mlir::MLIRContext context;
  ImportedModel model;
  format::Manifest manifest;

private:
  llvm::Error chooseContext();
  llvm::Error locateDrafter();
  std::string tokenizerFolder() const;
  llvm::Error chooseFormat();
  llvm::Error adoptStoredFormat();
  std::vector<int64_t> collectEosIds(llvm::ArrayRef<int32_t> ofTokenizer) const;
  void describeModel();
  llvm::Error describeSampling();

  const CompileOptions &options;
  const Choices &choices;
  const StoredWeights *stored;
  ModelSettings settings;
};

} // namespace diecast
