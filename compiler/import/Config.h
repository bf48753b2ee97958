// What config.json says about a decoder, in terms that know no family. The initial values are
// Llama's.
#pragma once

#include "compiler/import/Activations.h"
#include "compiler/import/QuantizedFormat.h"
#include "compiler/import/Rope.h"
#include "runtime/format/Plan.h"

#include "llvm/Support/Error.h"

#include <optional>
#include <set>
#include <string>

namespace diecast {

/// Where a checkpoint keeps each weight. Names lack the final ".weight" or ".bias".
struct Storage {
  std::string embedding = "model.embed_tokens";
  std::string positions;
  std::string layers = "model.layers";
  std::string finalNorm = "model.norm";
  std::string head = "lm_head";

  // Inside a layer.
  std::string attentionNorm = "input_layernorm";
  std::string attention = "self_attn";
  std::string attentionOutputNorm;
  std::string mlpNorm = "post_attention_layernorm";
  std::string router = "mlp.gate";
  /// Before each expert's number, where each has tensors of its own.
  std::string experts = "mlp.experts";
  /// Where the experts are stacked. These two names are whole.
  std::string stackedGateUp = "mlp.experts.gate_up_proj";
  std::string stackedDown = "mlp.experts.down_proj";
  std::string mlpOutputNorm;

  // Inside attention.
  /// If set, one tensor holds queries, keys and values.
  std::string fusedQKV;
  /// That tensor is this many groups of rows, each with its queries, its keys and its values.
  int64_t fusedGroups = 1;
  std::string output = "o_proj";

  // Inside the MLP.
  /// If set, one tensor holds the gate and then `up`.
  std::string fusedGateUp;
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";

  /// The matrices of the layers are stored as [inputs, outputs].
  bool transposed = false;
  /// Stacked experts are stored so, and with their gate's and up's outputs in turn.
  bool interleavedExperts = false;
  /// Tensors whose names start so are of the parts that read images or sound.
  std::vector<std::string> otherParts;
  /// And these are of the decoder, but play no part in its logits.
  std::vector<std::string> idleParts;
  /// Pieces of names that some checkpoints have, each with the piece that stands for it here.
  std::vector<std::pair<std::string, std::string>> synonyms;
};

enum class NormKind : uint8_t {
  RMS,
  /// The stored gain is what is added to 1.
  RMSFromOne,
  /// With a bias.
  Layer,
};

enum class Wiring : uint8_t {
  /// The MLP sees what attention has added.
  Sequential,
  /// Both read the layer's input, each through a norm of its own.
  Parallel,
  ParallelSharedNorm,
};

/// A mixture of experts in place of the MLP. Each expert is a gated MLP.
struct Experts {
  int64_t count = 0;
  /// How many each token takes.
  int64_t choices = 0;
  int64_t width = 0;
  /// The shares of a token's experts add up to 1.
  bool renormalized = true;
  /// Of the router and the experts.
  bool hasBias = false;
  /// If set, an expert's gate and up are clamped to it, and 1 is added to up.
  std::optional<float> limit = std::nullopt;
  /// Of an expert that every token takes, behind a sigmoid gate; 0 if there is none.
  int64_t sharedWidth = 0;
  /// The MLP stays. The two have norms of their own, and each expert has a learned scale.
  bool besideMlp = false;
  /// These have only the MLP.
  std::set<int64_t> denseLayers = {};
};

/// Gated DeltaNet in place of attention, behind a causal convolution.
struct DeltaNet {
  std::set<int64_t> layers;
  int64_t keyHeadCount = 0;
  int64_t keySize = 0;
  int64_t valueHeadCount = 0;
  int64_t valueSize = 0;
  int64_t taps = 0;
  /// The value heads of a key head lie `keyHeadCount` apart, and not side by side.
  bool isTiled = false;
};

struct HeadShape {
  int64_t kvHeadCount = 0;
  int64_t headSize = 0;
  /// The values come from the keys' projection.
  bool projectsOnce = false;
};

/// Multiplies the query at position p by 1 + gain * log(1 + floor(p / period)).
struct QueryGrowth {
  float gain = 0;
  int64_t period = 0;
};

struct DecoderConfig {
  std::string family;
  int64_t vocabularySize = 0;
  int64_t hiddenSize = 0;
  int64_t intermediateSize = 0;
  int64_t layerCount = 0;
  int64_t headCount = 0;
  int64_t kvHeadCount = 0;
  int64_t headSize = 0;

  /// If set, the layers without a window take it in place of the two numbers above.
  std::optional<HeadShape> globalHeads;

  float embeddingScale = 1;
  /// Of what attention and the MLP add to the residual stream.
  float residualScale = 1;
  /// The logits are divided by it.
  float logitDivisor = 1;
  /// The width of an embedding that each layer has for each token; 0 if there is none.
  int64_t layerEmbeddingSize = 0;
  int64_t layerEmbeddingRows = 0;
  /// Each layer's output is multiplied by a learned number.
  bool layerScales = false;
  /// The rows of a table that is added to the embeddings by position; 0 if there is none.
  int64_t learnedPositions = 0;
  /// With no frequencies, nothing is turned.
  Rope rope;
  /// If set, the layers with a window take it in place of `rope`.
  std::optional<Rope> windowRope;
  std::set<int64_t> layersWithoutRope;
  std::optional<QueryGrowth> queryGrowth;

  NormKind norm = NormKind::RMS;
  float normEpsilon = 0;
  Wiring wiring = Wiring::Sequential;
  /// Attention and the MLP normalise what they read, and what they add to the residual stream.
  bool inputNorms = true;
  bool outputNorms = false;

  bool qkvBias = false;
  bool outputBias = false;
  /// Each query and key head is normalised before RoPE.
  bool headNorm = false;
  /// That norm is over all heads of a token together.
  bool headsShareNorm = false;
  /// Each value head is normalised, with no gain.
  bool valueNorm = false;
  /// Each head's softmax has one more score, which is learned and has no value.
  bool sinks = false;
  /// The queries' projection also gives a sigmoid gate on attention's output.
  bool outputGate = false;
  /// Scores are divided by the root of this; by default, of the head size.
  std::optional<double> scoreVariance;
  /// And by the layer's number, counted from 1.
  bool scoresShrinkByLayer = false;
  /// For each layer, the positions that a query sees, or 0 for all. Empty if no layer has a window.
  std::vector<int64_t> windows;
  /// Layers from this one on read the cache of the last earlier layer with the same window.
  std::optional<int64_t> firstSharingLayer;
  /// The MLPs of those layers are twice as wide.
  bool sharingLayersAreWide = false;
  std::optional<DeltaNet> deltaNet;
  /// Whether the checkpoint has a layer for multi-token prediction, which plays no part in the
  /// logits.
  bool hasMtpLayer = false;

  std::optional<Experts> experts;
  bool gated = true;
  /// A key of `activations()`.
  std::string activation;
  bool mlpBias = false;

  /// Each makes x into cap * tanh(x / cap).
  std::optional<float> scoreCap;
  std::optional<float> logitCap;
  bool tiedHead = false;

  Storage storage;
  std::optional<QuantizedFormat> quantized;
  /// The EOS id that the family assumes when no file names one.
  std::optional<int64_t> assumedEosId;
  /// Counts only when there is no checkpoint to look at.
  format::ElementType declaredType = format::ElementType::BF16;

  /// The longest context.
  int64_t positionLimit() const;
  int64_t windowOf(int64_t layer) const { return windows.empty() ? 0 : windows[layer]; }
  HeadShape headsOf(int64_t layer) const;
  bool sharesCache(int64_t layer) const { return firstSharingLayer && layer >= *firstSharingLayer; }
  bool isRecurrent(int64_t layer) const { return deltaNet && deltaNet->layers.contains(layer); }
};

/// Every setting that changes the mathematics is either in the result or refused by name.
llvm::Expected<DecoderConfig> readDecoderConfig(const Settings &settings);

/// The mathematics that an executable bakes in, as text. Weights files store a digest of it, so a
/// new field may add to the text only where it differs from what earlier versions assumed.
std::string spellIdentity(const DecoderConfig &config);

} // namespace diecast
