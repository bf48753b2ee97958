// The model or head that --draft names, from its files to a function beside the model's.
#pragma once

#include "compiler/driver/Choices.h"
#include "compiler/import/EagleConfig.h"
#include "compiler/reader/ModelReader.h"

namespace diecast {

/// The methods are in the order of their cost, and each needs those before it.
class DraftReader {
public:
  explicit DraftReader(const ModelSource &source) : reader(source.makeReader(source)) {}

  /// A head that names its model's architecture is held against the config.json of `model`.
  llvm::Error readSettings(const ModelSource &model);
  /// Refuses a draft model whose tokens are not the model's.
  llvm::Error checkTokenizer(const TextCodec &ofModel);
  /// Its weights take the model's type. The reader's checkpoint is to be opened before, if at all.
  llvm::Error addTo(ImportedModel &model, ImportRequest request, const Target &target);
  /// Refuses a draft model that lacks a token that the model can draw.
  llvm::Error checkVocabulary(int64_t drawnAmong, int64_t ofModel) const;

  /// Whether the graph depends on the checkpoint in ways that a weights file does not record.
  bool needsCheckpoint() const { return head || reader->needsCheckpoint(); }
  /// All that can change the artifact, with the shards of the checkpoint if that is open.
  std::vector<std::string> inputFiles() const;

  std::unique_ptr<ModelReader> reader;
  /// The width of its logits.
  int64_t vocabularySize = 0;

private:
  std::optional<EagleConfig> head;
  bool sharesTokenizer = false;
};

} // namespace diecast
