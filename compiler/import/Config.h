// What config.json says about a decoder's mathematics, in terms that know no family.
#pragma once

#include "compiler/import/Activations.h"
#include "compiler/import/Rope.h"
#include "runtime/format/Plan.h"

#include "llvm/Support/Error.h"

#include <optional>
#include <string>

namespace diecast {

struct DecoderConfig {
  std::string family;
  int64_t vocabularySize = 0;
  int64_t hiddenSize = 0;
  int64_t intermediateSize = 0;
  int64_t layerCount = 0;
  int64_t headCount = 0;
  int64_t kvHeadCount = 0;
  int64_t headSize = 0;
  float normEpsilon = 0;
  /// A key of `activations()`.
  std::string activation;
  Rope rope;
  bool tiedHead = false;
  bool attentionBias = false;
  bool mlpBias = false;
  /// Each query and key head is normalised before RoPE.
  bool headNorm = false;
  /// The EOS id that the family assumes when no file names one.
  std::optional<int64_t> assumedEosId;
  /// Counts only when there is no checkpoint to look at.
  format::ElementType declaredType = format::ElementType::BF16;
};

/// Every setting that changes the mathematics is either in the result or refused by name.
llvm::Expected<DecoderConfig> readDecoderConfig(const Settings &settings);

/// The mathematics that an executable bakes in, as text. Weights files store a digest of it, so a
/// new field may add to the text only where it differs from what earlier versions assumed.
std::string spellIdentity(const DecoderConfig &config);

} // namespace diecast
