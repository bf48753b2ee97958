// The manifest: all that an executable knows about its model besides code, plan and tokenizer.
#pragma once

#include "runtime/format/Cpu.h"
#include "runtime/format/Plan.h"
#include "runtime/format/WeightsFile.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace diecast::format {

/// One line of `info`. The runtime prints these and draws no conclusion from them.
struct Figure {
  /// The JSON key, such as "layers", "hidden_size" or "parameters".
  std::string name;
  int64_t value = 0;
};

/// From generation_config.json. Each initial value here switches its setting off.
struct SamplingDefaults {
  /// 0 is greedy, which is what a model gets unless it sets `do_sample`.
  double temperature = 0;
  int64_t topK = 0;
  double topP = 1;
  double minP = 0;
  double repetitionPenalty = 1;
  std::optional<int64_t> maxTokens;
  /// Of the prompt and the new tokens together. `maxTokens` overrides it.
  std::optional<int64_t> maxLength;
  /// No EOS is drawn until there are this many new tokens.
  int64_t minTokens = 0;
  /// These ids are never drawn, and the next not as the first new token.
  std::vector<int64_t> suppressedIds;
  std::vector<int64_t> suppressedFirstIds;
};

struct Manifest {
  /// Short, such as "SmolLM2-135M-Instruct".
  std::string name;
  /// The folder, file or hub name that was compiled.
  std::string source;
  /// Such as "llama".
  std::string family;
  std::vector<Figure> figures;

  /// Rows of the embedding, and the width of the logits without their padding.
  int64_t vocabularySize = 0;
  /// The ids below this can be drawn. That is all that name a token, and every EOS id.
  int64_t drawnAmong = 0;
  int64_t context = 0;
  int64_t batch = 1;
  /// Set for the x86 target; otherwise the target is the H100.
  std::optional<CpuFeatures> cpu;
  /// The SM count that the schedule is tuned for.
  int64_t smCount = 132;
  /// The format of most of the matrices. Its `type` is also that of a KV cache that is not fp8.
  WeightFormat matrices;
  bool hasFp8Cache = false;
  /// Bytes of the matrices of the layers, which are those that a narrower format is sure to shrink.
  uint64_t layerWeightBytes = 0;
  /// Bytes of weights that a decode step reads: all but the unused rows of an untied embedding.
  uint64_t weightBytesPerToken = 0;

  /// Empty, or "lookup", or the name of a draft model or head.
  std::string drafter;
  /// The width of a draft model's or head's logits, without their padding.
  int64_t draftVocabularySize = 0;

  std::vector<int64_t> eosIds;
  SamplingDefaults sampling;

  /// If set there is no weights file, and the executable fills its weights from this seed.
  std::optional<uint64_t> randomWeightsSeed;
  Fingerprints fingerprints;
};

} // namespace diecast::format
