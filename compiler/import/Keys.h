// Readers for the keys of config.json that several families share. Faults are left in `settings`.
#pragma once

#include "compiler/import/Config.h"
#include "compiler/import/Settings.h"

namespace diecast {

// Decode kernels unroll over a matmul's input, so much wider ones spill or take minutes to compile.
constexpr int64_t maxHiddenSize = 1 << 15;
constexpr int64_t maxIntermediateSize = 1 << 18;
constexpr int64_t maxVocabularySize = 1 << 22;
constexpr int64_t maxLayers = 1024;
constexpr int64_t maxHeads = 1024;

/// What the keys of Llama and its descendants mean when a config leaves them out.
struct Defaults {
  int64_t vocabularySize = 32000;
  int64_t hiddenSize = 4096;
  int64_t intermediateSize = 11008;
  int64_t layerCount = 32;
  int64_t headCount = 32;
  /// These two follow from the other sizes unless the family has a number of its own.
  std::optional<int64_t> kvHeadCount = std::nullopt;
  std::optional<int64_t> headSize = std::nullopt;
  double normEpsilon = 1e-6;
  bool tiedHead = false;
  llvm::StringRef activationKey = "hidden_act";
  llvm::StringRef activation = "silu";
  std::optional<int64_t> eosId = std::nullopt;
};

/// Sizes, heads, epsilon, activation, ties and the EOS id.
DecoderConfig readLlamaKeys(const Settings &settings, const Defaults &defaults);

struct ExpertKeys {
  llvm::StringRef count = "num_local_experts";
  /// Another name for it, which wins.
  llvm::StringRef otherCount = "num_experts";
  llvm::StringRef choices = "num_experts_per_tok";
  llvm::StringRef width = "intermediate_size";
};

/// Reads the three sizes into `usual`, in which 0 stands for one that must be stated.
Experts readExperts(const Settings &settings, Experts usual, const ExpertKeys &keys = {});
void readAttentionBias(const Settings &settings, DecoderConfig &config, bool usual = false);

// `usual` is for a key that is left out. Null is Python's None, so false or no number.
bool readFlag(const Settings &settings, llvm::StringRef key, bool usual);
std::optional<float> readCap(const Settings &settings, llvm::StringRef key,
                             std::optional<float> usual);
std::optional<int64_t> readWindow(const Settings &settings, std::optional<int64_t> usual);
std::optional<int64_t> readEosId(const Settings &settings, std::optional<int64_t> usual);

std::string readActivation(const Settings &settings, llvm::StringRef key, llvm::StringRef usual);
int64_t readMaxPositions(const Settings &settings, int64_t usual);
/// Gives a size that later readers can work with.
int64_t checkHeadSize(const Settings &settings, llvm::StringRef key, int64_t size);
/// For a family whose heads divide the hidden size among them. `key` names their count.
void deriveHeadSize(const Settings &settings, llvm::StringRef key, DecoderConfig &config);
void checkGroups(const Settings &settings, llvm::StringRef key, const DecoderConfig &config);

/// Gives `window` to the layers that `layer_types` picks or, without that key, `slides`.
void readLayerTypes(const Settings &settings, std::optional<int64_t> window,
                    llvm::function_ref<bool(int64_t layer)> slides, DecoderConfig &config);
/// For a family in which every layer has `window`, or none has one.
void giveAllLayers(const Settings &settings, std::optional<int64_t> window, DecoderConfig &config);

} // namespace diecast
