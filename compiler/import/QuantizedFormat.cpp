// One reader for each quantizer's settings. Each adds rules, from the most particular on.
#include "compiler/import/QuantizedFormat.h"

#include "compiler/import/InputFile.h"
#include "compiler/support/Failure.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

namespace diecast {
namespace {

using Layout = MatrixFormat::Layout;
constexpr unsigned linearMatrices = LayerMatrix | HeadMatrix;
constexpr unsigned allMatrices = linearMatrices | EmbeddingMatrix;

std::string lowerText(const Settings &settings, llvm::StringRef key) {
  return llvm::StringRef(settings.text(key).value_or("")).lower();
}

void requireText(const Settings &settings, llvm::StringRef key,
                 llvm::ArrayRef<llvm::StringRef> known) {
  if (settings.text(key) && !llvm::is_contained(known, lowerText(settings, key)))
    settings.refuse(key, "only " + llvm::join(known, " or ") + " is supported");
}

void refuseIfSet(const Settings &settings, llvm::StringRef key, llvm::StringRef what) {
  if (settings.isSet(key))
    settings.refuse(key, what + " is not supported; use another copy of the model");
}

/// The first of two spellings of a key, unless only the second is used.
llvm::StringRef eitherKey(const Settings &settings, llvm::StringRef key, llvm::StringRef other) {
  return !settings.isSet(key) && settings.isSet(other) ? other : key;
}

int64_t readBits(const Settings &settings, llvm::StringRef key, MatrixFormat usual) {
  int64_t bits = settings.integer(key, 0, 32).value_or(usual.bits);
  if (bits != 4 && usual.layout == Layout::Awq)
    settings.refuse(key, "only 4 bits are supported in AWQ's layout");
  if (bits != 4 && bits != 8)
    settings.refuse(key, "only 4 and 8 bits are supported");
  return bits;
}

int64_t readGroupSize(const Settings &settings, llvm::StringRef key, int64_t usual) {
  std::optional<int64_t> size = settings.integer(key, -1, INT32_MAX);
  if (size && !llvm::is_contained({-1, 32, 64, 128, 256}, *size))
    settings.refuse(key, "only 32, 64, 128, 256 and -1 are supported");
  return std::max<int64_t>(size.value_or(usual), 0);
}

int64_t readBlock(const Settings &settings, llvm::StringRef key) {
  std::vector<int64_t> block = settings.integers(key);
  if (!block.empty() && block != std::vector(2, MatrixFormat::fp8Block))
    settings.refuse(key, "only blocks of 128 by 128 are supported");
  return block.empty() ? 0 : MatrixFormat::fp8Block;
}

/// The keys that GPTQ, AWQ and auto-round share, for the whole model or for some of its modules.
MatrixFormat readIntegers(const Settings &settings, MatrixFormat format) {
  format.bits = readBits(settings, eitherKey(settings, "bits", "w_bit"), format);
  format.groupSize =
      readGroupSize(settings, eitherKey(settings, "group_size", "q_group_size"), format.groupSize);
  if (auto isSymmetric = settings.flag("sym"))
    format.hasZeroPoints = !*isSymmetric;
  if (format.layout == Layout::Gptq)
    format.isReordered = settings.flag("desc_act").value_or(format.isReordered);
  refuseIfSet(settings, "adapter", "an adapter");
  for (const char *key : {"rotation", "rotation_config", "spinquant_config"})
    refuseIfSet(settings, key, "a rotation of the weights");
  requireText(settings, "pack_dtype", {"int32"});
  requireText(settings, "data_type", {"int", "int_sym", "int_asym"});
  return format;
}

/// GPTQ's first format stores each zero point less 1, which leaves no room for a 0. GPTQModel
/// subtracts from whole words. auto-round sums shifted integers, which comes to the same, or in
/// some versions ORs them as AutoGPTQ does, so that a -1 fills the rest of its word.
void offsetZeroPoints(const Settings &settings, MatrixFormat &format) {
  bool isGptqModel =
      llvm::any_of(settings.section("meta").texts("quantizer"),
                   [](llvm::StringRef tool) { return tool.starts_with_insensitive("gptqmodel"); });
  format.zeroPointOffset = 1;
  format.offsetsWholeWords = isGptqModel || settings.mentions("autoround_version") ||
                             settings.mentions("packing_format") ||
                             lowerText(settings, "provider") == "auto-round";
  format.mayLoseZeroPoints = !isGptqModel;
}

/// Of one of `config_groups`.
MatrixFormat readCompressedGroup(const Settings &group, const Settings &whole) {
  const Settings &named = group.isSet("format") ? group : whole;
  requireText(named, "format",
              {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized"});
  Settings weights = group.section("weights");
  requireText(weights, "type", {"int", "float"});
  bool isPacked = lowerText(named, "format") == "pack-quantized";
  if (lowerText(weights, "type") == "float") {
    if (weights.integer("num_bits", 0, 32).value_or(8) != 8 || isPacked)
      weights.refuse("num_bits", "floats must be e4m3, one to a byte");
    if (weights.flag("symmetric") == false)
      weights.refuse("symmetric", "floats with zero points are not supported");
    requireText(weights, "strategy", {"tensor", "channel", "block"});
    return {.groupSize = readBlock(weights, "block_structure")};
  }
  requireText(weights, "strategy", {"tensor", "channel", "group"});
  MatrixFormat format{isPacked ? Layout::Packed : Layout::Bytes};
  format.bits = readBits(weights, "num_bits", format);
  format.groupSize = readGroupSize(weights, "group_size", 0);
  format.hasZeroPoints = weights.flag("symmetric") == false;
  // Under "weight" or "static", the quantizer has put the columns back. Earlier versions wrote
  // true.
  format.isReordered = weights.isSet("actorder") &&
                       (weights.show("actorder") == "true" ||
                        llvm::is_contained({"group", "dynamic"}, lowerText(weights, "actorder")));
  return format;
}

/// Nothing for a model of which only the KV cache is quantized.
std::optional<MatrixFormat> readModelOptAlgorithm(const Settings &settings) {
  std::string algorithm = lowerText(settings, "quant_algo");
  if (algorithm == "fp8" || algorithm == "fp8_per_channel_per_token")
    return MatrixFormat{};
  if (algorithm == "fp8_pb_wo") {
    if (readGroupSize(settings, "group_size", MatrixFormat::fp8Block) != MatrixFormat::fp8Block)
      settings.refuse("group_size", "only blocks of 128 by 128 are supported");
    return MatrixFormat{.groupSize = MatrixFormat::fp8Block};
  }
  if (algorithm == "w8a16" || algorithm == "w8a8_sq_per_channel")
    return MatrixFormat{Layout::Bytes};
  if (algorithm == "w4a16_awq") {
    refuseIfSet(settings, "has_zero_point", "ModelOpt's AWQ with zero points");
    return MatrixFormat{Layout::RowPairs, 4, readGroupSize(settings, "group_size", 128)};
  }
  if (!algorithm.empty())
    settings.refuse("quant_algo",
                    "only FP8, FP8_PER_CHANNEL_PER_TOKEN, FP8_PB_WO, W8A16, "
                    "W8A8_SQ_PER_CHANNEL and W4A16_AWQ are supported; use the model's "
                    "original and --quant");
  return std::nullopt;
}

/// compressed-tensors describes the numbers, ModelOpt names them, and AutoFP8, which has no others,
/// says "static". A cache of any other kind keeps 16 bits, which loses nothing.
bool declaresFp8Cache(const Settings &settings) {
  constexpr llvm::StringLiteral key = "kv_cache_scheme";
  if (!settings.holdsSection(key))
    return llvm::is_contained({"fp8", "static"},
                              lowerText(settings, eitherKey(settings, key, "kv_cache_quant_algo")));
  Settings scheme = settings.section(key);
  return lowerText(scheme, "type") == "float" && scheme.integer("num_bits", 0, 32).value_or(8) == 8;
}

class RuleReader {
public:
  /// ModelOpt nests its settings.
  explicit RuleReader(const Settings &given)
      : settings(given.isSet("quantization") ? given.section("quantization") : given) {}

  QuantizedFormat read(llvm::StringRef method) && {
    if (method == "awq")
      readAwq();
    else if (method == "gptq")
      readGptq();
    else if (llvm::is_contained({"auto-round", "auto_round", "intel/auto-round"}, method))
      readAutoRound();
    else if (method == "fp8" || method == "fbgemm_fp8")
      readFp8();
    else if (method == "compressed-tensors")
      readCompressedTensors();
    else if (method == "modelopt")
      readModelOpt();
    else if (method == "mxfp4")
      addRule(ExpertMatrix, MatrixFormat{Layout::Mxfp4, 4, 32});
    else
      settings.refuse(
          "quant_method",
          "the supported methods are awq, gptq, auto-round, fp8, fbgemm_fp8, "
          "compressed-tensors, modelopt and mxfp4; use the model's original and --quant");
    return {std::move(rules), declaresFp8Cache(settings)};
  }

private:
  void addRule(unsigned roles, std::optional<MatrixFormat> format) {
    rules.push_back({roles, std::nullopt, format});
  }

  /// A fault is laid to `key`.
  void addRule(unsigned roles, std::optional<MatrixFormat> format, llvm::StringRef expression,
               llvm::StringRef key) {
    // Every matrix is held against every rule.
    constexpr size_t mostRules = 1 << 14;
    if (rules.size() >= mostRules)
      return settings.refuse(key, "at most " + llvm::Twine(mostRules) + " patterns are supported");
    auto pattern = ModulePattern::compile(expression);
    if (!pattern)
      return settings.refuse(key, llvm::toString(pattern.takeError()));
    rules.push_back({roles, std::move(*pattern), format});
  }

  void leaveOut(llvm::StringRef key, llvm::function_ref<std::string(llvm::StringRef)> expression) {
    for (const std::string &modules : settings.texts(key))
      addRule(allMatrices, std::nullopt, expression(modules), key);
  }

  /// GPTQModel's `dynamic` leaves out the modules after "-:", and changes settings for the others.
  void addDynamicRules(MatrixFormat usual) {
    unsigned roles = settings.isSet("lm_head") ? linearMatrices : LayerMatrix;
    Settings dynamic = settings.section("dynamic");
    // The file's order is not kept, so of two patterns that fit, the longer counts.
    std::vector<std::string> keys = dynamic.keys();
    llvm::stable_sort(keys, [](llvm::StringRef left, llvm::StringRef right) {
      return std::pair(left.starts_with("-:"), left.size()) >
             std::pair(right.starts_with("-:"), right.size());
    });
    for (llvm::StringRef key : keys) {
      llvm::StringRef expression = key;
      std::optional<MatrixFormat> format;
      if (expression.consume_front("+:") || !expression.consume_front("-:"))
        format = readIntegers(dynamic.section(key), usual);
      addRule(roles, format, expression, "dynamic");
    }
    addRule(roles, usual);
  }

  void readAwq() {
    MatrixFormat format = readIntegers(settings, {Layout::Awq, 4, 128});
    for (const char *key : {"version", "format", "checkpoint_format"})
      requireText(settings, key, {"gemm"});
    format.hasZeroPoints = settings.flag("zero_point").value_or(true);
    leaveOut("modules_to_not_convert", ModulePattern::containing);
    addDynamicRules(format);
  }

  void readGptq() {
    MatrixFormat format = readIntegers(settings, {Layout::Gptq, 4, 128});
    refuseIfSet(settings, "is_marlin_format", "Marlin's layout");
    llvm::StringRef key = eitherKey(settings, "checkpoint_format", "format");
    requireText(settings, key, {"gptq", "gptq_v2"});
    if (lowerText(settings, key) != "gptq_v2")
      offsetZeroPoints(settings, format);
    addDynamicRules(format);
  }

  MatrixFormat readAutoRoundPacking() {
    llvm::StringRef key = eitherKey(settings, "packing_format", "backend");
    std::string packing = lowerText(settings, key);
    if (llvm::is_contained({"auto_round:auto_awq", "auto_round:awq"}, packing))
      return {Layout::Awq, 4, 128};
    MatrixFormat format{Layout::Gptq, 4, 128};
    if (llvm::is_contained(
            {"", "auto", "auto_round:auto_gptq", "auto_round:gptq", "auto_round:gptq:exllamav2"},
            packing))
      offsetZeroPoints(settings, format);
    else if (!llvm::is_contained({"auto_round", "auto_round:gptqmodel", "auto_round:exllamav2"},
                                 packing))
      settings.refuse(key, "only auto_round, with auto_gptq, gptqmodel or auto_awq, is supported");
    return format;
  }

  void readAutoRound() {
    MatrixFormat usual = readIntegers(settings, readAutoRoundPacking());
    if (settings.integer("act_bits", 0, 32).value_or(16) < 16)
      settings.refuse("act_bits", "auto-round's layouts for quantized activations are not "
                                  "supported; export the model as llm_compressor");
    Settings extra = settings.section("extra_config");
    auto formatFor = [&](llvm::StringRef key) {
      Settings own = extra.section(key);
      return own.integer("bits", 0, 32) >= 16 ? std::nullopt
                                              : std::optional(readIntegers(own, usual));
    };
    // A key is a module's name, or else is searched for in it.
    for (const std::string &key : extra.keys())
      addRule(linearMatrices, formatFor(key), ModulePattern::exactly(key), "extra_config");
    for (const std::string &key : extra.keys())
      addRule(LayerMatrix, formatFor(key), ".*?(?:" + key + ")", "extra_config");
    addRule(LayerMatrix, usual);
  }

  void readFp8() {
    requireText(settings, "fmt", {"e4m3"});
    for (const char *key : {"modules_to_not_convert", "ignored_layers"})
      leaveOut(key, ModulePattern::containing);
    addRule(LayerMatrix, MatrixFormat{.groupSize = readBlock(settings, "weight_block_size")});
  }

  void readCompressedTensors() {
    refuseIfSet(settings, "transform_config", "a transform of the weights");
    requireText(settings.section("sparsity_config"), "format", {"dense"});
    auto expressionOf = [](llvm::StringRef target) {
      return target.consume_front("re:") ? target.str() : ModulePattern::exactly(target);
    };
    leaveOut("ignore", expressionOf);

    std::vector<std::pair<std::string, MatrixFormat>> targets;
    Settings groups = settings.section("config_groups");
    for (const std::string &key : groups.keys()) {
      Settings group = groups.section(key);
      if (!group.isSet("weights"))
        continue;
      MatrixFormat format = readCompressedGroup(group, settings);
      for (const std::string &target : group.texts("targets"))
        targets.emplace_back(target, format);
      if (!group.isSet("targets"))
        targets.emplace_back("Linear", format);
    }
    // Names count before expressions, and both before classes of modules.
    for (bool isExpression : {false, true})
      for (const auto &[target, format] : targets)
        if (target.starts_with("re:") == isExpression)
          addRule(allMatrices, format, expressionOf(target), "config_groups");
    for (const auto &[target, format] : targets)
      if (target == "Linear" || target == "Embedding")
        addRule(target == "Linear" ? linearMatrices : unsigned{EmbeddingMatrix}, format);
  }

  void readModelOpt() {
    for (const char *key : {"exclude_modules", "ignore"})
      leaveOut(key, ModulePattern::fromGlob);
    if (lowerText(settings, "quant_algo") != "mixed_precision")
      return addRule(settings.mentions("exclude_modules") || settings.mentions("ignore")
                         ? linearMatrices
                         : unsigned{LayerMatrix},
                     readModelOptAlgorithm(settings));
    Settings layers = settings.section("quantized_layers");
    for (const std::string &name : layers.keys())
      addRule(linearMatrices, readModelOptAlgorithm(layers.section(name)),
              ModulePattern::exactly(name), "quantized_layers");
  }

  Settings settings;
  std::vector<QuantizedFormat::Rule> rules;
};

/// The files that quantizers wrote before transformers had `quantization_config`, or write beside
/// it.
struct OwnFile {
  const char *name;
  const char *method;
};
constexpr std::array<OwnFile, 3> ownFiles = {{{"hf_quant_config.json", "modelopt"},
                                              {"quantize_config.json", "gptq"},
                                              {"quant_config.json", "awq"}}};

llvm::Expected<QuantizedFormat> readOwnFile(llvm::StringRef path, llvm::StringRef usualMethod) {
  Settings file;
  DIECAST_CHECK(Settings::read(path).moveInto(file));
  std::string method = lowerText(file, "quant_method");
  QuantizedFormat format = RuleReader(file).read(method.empty() ? usualMethod : method);
  DIECAST_CHECK(file.takeError());
  return format;
}

} // namespace

llvm::Expected<std::optional<MatrixFormat>>
QuantizedFormat::formatOf(llvm::ArrayRef<std::string> names, unsigned roles) const {
  for (const Rule &rule : rules) {
    if ((rule.roles & roles) == 0)
      continue;
    for (const std::string &name : names) {
      bool fits = true;
      if (rule.pattern)
        DIECAST_CHECK(rule.pattern->matches(name).moveInto(fits));
      if (fits)
        return rule.format;
    }
  }
  return std::nullopt;
}

std::optional<MatrixFormat> QuantizedFormat::usualFormat() const {
  for (const Rule &rule : llvm::reverse(rules))
    if (rule.format && (rule.roles & LayerMatrix) != 0)
      return rule.format;
  return std::nullopt;
}

llvm::Expected<std::optional<QuantizedFormat>> readQuantizedFormat(const Settings &config) {
  // compressed-tensors had a key of its own at first.
  llvm::StringRef key = eitherKey(config, "quantization_config", "compression_config");
  Settings holder = config.isSet(key) ? config : config.section("text_config");
  Settings settings = holder.section(key);
  std::string method = lowerText(settings, "quant_method");
  if (method.empty() || (method == "modelopt" && !settings.mentions("quant_algo"))) {
    for (auto [name, usualMethod] : ownFiles)
      if (std::string path = joinPath(llvm::sys::path::parent_path(config.path()), name);
          isPresent(path))
        return readOwnFile(path, usualMethod);
    if (!holder.isSet(key))
      return std::nullopt;
  }
  return RuleReader(settings).read(method);
}

} // namespace diecast
