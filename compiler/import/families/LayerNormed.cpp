// Falcon and GPT-2, which have LayerNorm and keys of their own.
#include "compiler/import/Keys.h"
#include "compiler/import/families/Readers.h"

namespace diecast {

static void readFalconHeads(const Settings &settings, bool isNew, DecoderConfig &config) {
  config.headCount = settings.integer("num_attention_heads", 1, maxHeads).value_or(71);
  deriveHeadSize(settings, "num_attention_heads", config);
  if (!isNew && readFlag(settings, "multi_query", true)) {
    config.kvHeadCount = 1;
    return;
  }
  config.kvHeadCount = settings.integer("num_kv_heads", 1, maxHeads).value_or(config.headCount);
  if (!isNew && config.kvHeadCount != config.headCount)
    settings.refuse("num_kv_heads", "only new_decoder_architecture has groups of heads");
  checkGroups(settings, "num_kv_heads", config);
}

static Wiring readFalconWiring(const Settings &settings, bool isNew) {
  if (!readFlag(settings, "parallel_attn", true)) {
    if (isNew)
      settings.refuse("parallel_attn", "new_decoder_architecture needs it");
    return Wiring::Sequential;
  }
  int64_t norms = settings.integer("num_ln_in_parallel_attn", 1, 2).value_or(isNew ? 2 : 1);
  if (norms == 2 && !isNew)
    settings.refuse("num_ln_in_parallel_attn", "only new_decoder_architecture has two norms");
  return norms == 2 ? Wiring::Parallel : Wiring::ParallelSharedNorm;
}

DecoderConfig readFalcon(const Settings &settings) {
  DecoderConfig config;
  config.vocabularySize = settings.integer("vocab_size", 1, maxVocabularySize).value_or(65024);
  config.hiddenSize =
      settings.integer(settings.isSet("n_embed") ? "n_embed" : "hidden_size", 1, maxHiddenSize)
          .value_or(4544);
  config.intermediateSize =
      settings.integer("ffn_hidden_size", 1, maxIntermediateSize).value_or(4 * config.hiddenSize);
  config.layerCount = settings.integer("num_hidden_layers", 1, maxLayers).value_or(32);
  bool isNew = readFlag(settings, "new_decoder_architecture", false);
  readFalconHeads(settings, isNew, config);
  config.wiring = readFalconWiring(settings, isNew);
  if (settings.isSet("alibi"))
    settings.refuse("alibi", "ALiBi is not supported; use a Falcon with rotary positions");
  config.rope = readRope(settings, config.headSize, readMaxPositions(settings, 2048));
  giveAllLayers(settings, std::nullopt, config);
  config.norm = NormKind::Layer;
  config.normEpsilon = settings.number("layer_norm_epsilon").value_or(1e-5);
  config.qkvBias = config.outputBias = config.mlpBias = readFlag(settings, "bias", false);
  config.gated = false;
  config.activation = readActivation(settings, "activation", "gelu");
  config.tiedHead = readFlag(settings, "tie_word_embeddings", true);
  config.assumedEosId = readEosId(settings, 11);

  Storage &storage = config.storage;
  storage.embedding = "transformer.word_embeddings";
  storage.layers = "transformer.h";
  storage.finalNorm = "transformer.ln_f";
  if (config.wiring == Wiring::Parallel) {
    storage.attentionNorm = "ln_attn";
    storage.mlpNorm = "ln_mlp";
  }
  storage.attention = "self_attention";
  storage.fusedQKV = "query_key_value";
  storage.fusedGroups = config.kvHeadCount;
  storage.output = "dense";
  storage.up = "dense_h_to_4h";
  storage.down = "dense_4h_to_h";
  return config;
}

DecoderConfig readGPT2(const Settings &settings) {
  // The names that other families use win over GPT-2's own.
  auto either = [&](llvm::StringRef common, llvm::StringRef own) {
    return settings.mentions(common) ? common : own;
  };
  DecoderConfig config;
  config.vocabularySize = settings.integer("vocab_size", 1, maxVocabularySize).value_or(50257);
  config.hiddenSize =
      settings.integer(either("hidden_size", "n_embd"), 1, maxHiddenSize).value_or(768);
  config.intermediateSize =
      settings.integer("n_inner", 1, maxIntermediateSize).value_or(4 * config.hiddenSize);
  config.layerCount =
      settings.integer(either("num_hidden_layers", "n_layer"), 1, maxLayers).value_or(12);
  llvm::StringRef heads = either("num_attention_heads", "n_head");
  config.headCount = config.kvHeadCount = settings.integer(heads, 1, maxHeads).value_or(12);
  deriveHeadSize(settings, heads, config);
  config.learnedPositions =
      settings.integer(either("max_position_embeddings", "n_positions"), 1, maxVocabularySize)
          .value_or(1024);
  giveAllLayers(settings, std::nullopt, config);
  if (settings.isSet("add_cross_attention"))
    settings.refuse("add_cross_attention", "only decoders that need no encoder are supported");
  config.norm = NormKind::Layer;
  config.normEpsilon = settings.number("layer_norm_epsilon").value_or(1e-5);
  config.qkvBias = config.outputBias = config.mlpBias = true;
  if (!readFlag(settings, "scale_attn_weights", true))
    config.scoreVariance = 1;
  config.scoresShrinkByLayer = readFlag(settings, "scale_attn_by_inverse_layer_idx", false);
  config.gated = false;
  config.activation = readActivation(settings, "activation_function", "gelu_new");
  config.tiedHead = readFlag(settings, "tie_word_embeddings", true);
  config.assumedEosId = readEosId(settings, 50256);

  Storage &storage = config.storage;
  storage.embedding = "transformer.wte";
  storage.positions = "transformer.wpe";
  storage.layers = "transformer.h";
  storage.finalNorm = "transformer.ln_f";
  storage.attentionNorm = "ln_1";
  storage.attention = "attn";
  storage.mlpNorm = "ln_2";
  storage.fusedQKV = "c_attn";
  storage.output = storage.down = "c_proj";
  storage.up = "c_fc";
  storage.transposed = true;
  return config;
}

} // namespace diecast
