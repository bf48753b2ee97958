// What config.json says about an EAGLE-3 head, in the layout of its authors or of `speculators`.
#pragma once

#include "compiler/import/Config.h"

namespace diecast {

struct EagleConfig {
  /// Of its layers. The `vocabularySize` is the model's.
  DecoderConfig decoder;
  int64_t draftVocabularySize = 0;
  int64_t modelHiddenSize = 0;
  /// The layers of the model whose inputs it takes. Empty for the usual three.
  std::vector<int64_t> modelLayers;
  /// The classes of transformers that the model may be, if the head names any.
  std::vector<std::string> modelArchitectures;
  /// The name of its first layer.
  std::string firstLayer = "layers.0";

  /// The residual stream starts from the normalised features.
  bool normBeforeResidual = false;
  /// The model's hidden states are normalised together, or each by itself.
  bool normBeforeFc = false;
  bool fcNorm = false;
  /// The features for the next draft are taken after the final norm.
  bool normOutput = false;
};

/// Whether the file is a drafting head's, and not a whole model's.
bool describesHead(const Settings &settings);

llvm::Expected<EagleConfig> readEagleConfig(const Settings &settings);

} // namespace diecast
