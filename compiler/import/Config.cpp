// Picks a config's family, refuses what no family has, and spells what was read.
#include "compiler/import/Config.h"

#include "compiler/import/Families.h"
#include "compiler/import/Settings.h"
#include "compiler/support/Failure.h"

#include "llvm/ADT/StringExtras.h"

namespace diecast {
namespace {

/// Says what a model is when it is no plain decoder, whatever its family.
void refuseOtherKinds(const Settings &settings) {
  if (settings.isSet("peft_type"))
    settings.refuse(
        "peft_type",
        "an adapter such as LoRA is not a whole model; compile its base model with --adapter");
  if (settings.isSet("is_encoder_decoder"))
    settings.refuse("is_encoder_decoder", "only decoders are supported; use a causal model");
  if (settings.flag("is_causal") == false)
    settings.refuse("is_causal", "an encoder generates no text; use a causal model");
  if (llvm::StringRef(settings.text("model_type").value_or("")).contains("bert"))
    settings.refuse("model_type", "an encoder generates no text; use a causal model");
}

void refuseOtherLayers(const Settings &settings) {
  for (const std::string &name : settings.texts("architectures"))
    if (!name.ends_with("ForCausalLM") && !name.ends_with("Model") &&
        !name.ends_with("ForConditionalGeneration"))
      settings.refuse("architectures", "only a ForCausalLM model generates text");
  if (settings.isSet("attention_chunk_size"))
    settings.refuse("attention_chunk_size", "chunked attention is not supported");
}

/// Refuses the keys of features that the family has not read.
void refuseUnread(const Settings &settings, const DecoderConfig &config) {
  if (settings.isSet("per_layer_config") && !config.globalHeads)
    settings.refuse("per_layer_config", "layers that differ are not supported in this family");
  for (const char *key : {"num_local_experts", "num_experts", "n_routed_experts"})
    if (settings.isSet(key) && !config.experts && !settings.mentions("enable_moe_block"))
      settings.refuse(key, "this family has no experts; check model_type");
}

std::string spellBits(llvm::ArrayRef<float> numbers) {
  std::string text;
  for (float number : numbers)
    text += " " + std::to_string(llvm::bit_cast<uint32_t>(number));
  return text;
}

std::string spellRope(const Rope &rope) {
  return spellBits(static_cast<float>(rope.amplitude)) + spellBits(rope.frequencies);
}

std::string spellExperts(const Experts &experts) {
  return llvm::formatv(" experts {0} {1} {2} {3:d} {4:d} {5} {6:d} dense {7}{8}", experts.count,
                       experts.choices, experts.width, experts.renormalized, experts.hasBias,
                       experts.sharedWidth, experts.besideMlp,
                       llvm::iterator_range(experts.denseLayers),
                       experts.limit ? " limit" + spellBits(*experts.limit) : "");
}

std::string spellDeltaNet(const DeltaNet &net) {
  return llvm::formatv(" delta_net {0} {1} {2} {3} {4} layers {5}{6}", net.keyHeadCount,
                       net.keySize, net.valueHeadCount, net.valueSize, net.taps,
                       llvm::iterator_range(net.layers), net.isTiled ? " tiled" : "");
}

} // namespace

HeadShape DecoderConfig::headsOf(int64_t layer) const {
  return globalHeads && windowOf(layer) == 0 ? *globalHeads : HeadShape{kvHeadCount, headSize};
}

int64_t DecoderConfig::positionLimit() const {
  return learnedPositions != 0 ? learnedPositions : rope.positionLimit;
}

llvm::Expected<DecoderConfig> readDecoderConfig(const Settings &settings) {
  refuseOtherKinds(settings);
  DecoderConfig config;
  auto family = families().find(settings.text("model_type").value_or(""));
  if (family == families().end()) {
    settings.refuse("model_type", "the supported families are " +
                                      llvm::join(llvm::make_first_range(families()), ", "));
  } else {
    refuseOtherLayers(settings);
    refuseOtherLayers(settings.section("text_config"));
    config = family->second(settings);
    config.family = family->first;
    refuseUnread(settings, config);
    refuseUnread(settings.section("text_config"), config);
  }
  llvm::Error ofOtherFile = readQuantizedFormat(settings).moveInto(config.quantized);
  if (config.quantized && config.quantized->usualFormat() && config.storage.transposed)
    settings.refuse("quantization_config", "a quantized " + config.family +
                                               " is not supported; use "
                                               "the model's original and --quant");
  if (settings.text(settings.isSet("dtype") ? "dtype" : "torch_dtype") == "float16")
    config.declaredType = format::ElementType::F16;
  bool hasOwnCode = settings.section("auto_map").isSet("AutoModelForCausalLM");
  DIECAST_CHECK(llvm::joinErrors(settings.takeError(), std::move(ofOtherFile)));
  if (hasOwnCode)
    printNote("auto_map names Python code of the model's own; this is the standard {0}, as in "
              "transformers without trust_remote_code",
              config.family);
  return config;
}

std::string spellIdentity(const DecoderConfig &config) {
  std::string text =
      llvm::formatv("{0} {1} {2} {3} {4} {5} {6} {7}", config.vocabularySize, config.hiddenSize,
                    config.intermediateSize, config.layerCount, config.headCount,
                    config.kvHeadCount, config.headSize, config.activation);
  text += spellBits(config.normEpsilon) + spellRope(config.rope);
  auto add = [&](bool differs, const std::string &words) { text += differs ? " " + words : ""; };
  add(config.qkvBias, config.outputBias ? "attention_bias" : "qkv_bias");
  add(config.outputBias && !config.qkvBias, "output_bias");
  add(config.mlpBias, "mlp_bias");
  add(config.headNorm, "head_norm");
  add(config.embeddingScale != 1, "embedding_scale" + spellBits(config.embeddingScale));
  add(config.learnedPositions != 0, "positions " + std::to_string(config.learnedPositions));
  if (config.windowRope)
    text += " window_rope" + spellRope(*config.windowRope);
  add(config.norm != NormKind::RMS,
      config.norm == NormKind::Layer ? "layer_norm" : "gain_from_one");
  add(config.wiring != Wiring::Sequential,
      config.wiring == Wiring::Parallel ? "parallel" : "parallel_shared_norm");
  add(config.outputNorms, "output_norms");
  if (config.scoreVariance)
    text += " score_variance" + spellBits(static_cast<float>(*config.scoreVariance));
  add(config.scoresShrinkByLayer, "scores_by_layer");
  add(!config.windows.empty(), llvm::formatv("windows {0}", llvm::iterator_range(config.windows)));
  add(!config.gated, "ungated");
  if (config.scoreCap)
    text += " score_cap" + spellBits(*config.scoreCap);
  if (config.logitCap)
    text += " logit_cap" + spellBits(*config.logitCap);
  add(config.residualScale != 1, "residual_scale" + spellBits(config.residualScale));
  add(config.logitDivisor != 1, "logit_divisor" + spellBits(config.logitDivisor));
  add(config.layerEmbeddingSize != 0,
      "layer_embeddings " + std::to_string(config.layerEmbeddingSize));
  add(config.layerScales, "layer_scales");
  add(!config.layersWithoutRope.empty(),
      llvm::formatv("without_rope {0}", llvm::iterator_range(config.layersWithoutRope)));
  add(!config.inputNorms, "no_input_norms");
  add(config.headsShareNorm, "heads_share_norm");
  add(config.valueNorm, "value_norm");
  add(config.sinks, "sinks");
  add(config.outputGate, "output_gate");
  if (const std::optional<HeadShape> &heads = config.globalHeads)
    text += llvm::formatv(" global_heads {0} {1} {2:d}", heads->kvHeadCount, heads->headSize,
                          heads->projectsOnce);
  if (const std::optional<QueryGrowth> &growth = config.queryGrowth)
    text += " query_growth " + std::to_string(growth->period) + spellBits(growth->gain);
  if (config.firstSharingLayer)
    text +=
        llvm::formatv(" sharing {0} {1:d}", *config.firstSharingLayer, config.sharingLayersAreWide);
  if (config.deltaNet)
    text += spellDeltaNet(*config.deltaNet);
  if (config.experts)
    text += spellExperts(*config.experts);
  return text;
}

} // namespace diecast
