// Nothing is converted here. Each matrix becomes views of its tensors, which the packer reads.
#include "compiler/import/Prequantized.h"

#include "compiler/support/Failure.h"

#include "llvm/ADT/StringExtras.h"

namespace diecast {
namespace {

using Method = QuantizedFormat::Method;

/// The rows and columns that share a scale in the fp8 checkpoints of DeepSeek and Qwen.
constexpr int64_t fp8Block = 128;

void requireText(const Settings &settings, llvm::StringRef key,
                 llvm::ArrayRef<llvm::StringRef> known) {
  if (auto text = settings.text(key);
      text && !llvm::is_contained(known, llvm::StringRef(*text).lower()))
    settings.refuse(key, "only " + llvm::join(known, " or ") + " is supported");
}

void refuseIfSet(const Settings &settings, llvm::StringRef key, llvm::StringRef what) {
  if (settings.isSet(key))
    settings.refuse(key, what + " is not supported; use another copy of the model");
}

QuantizedFormat readIntegers(const Settings &settings, Method method) {
  QuantizedFormat format{method, settings.integer("bits", 0, 32).value_or(4),
                         settings.integer("group_size", -1, INT32_MAX).value_or(128)};
  if (format.bits != 4)
    settings.refuse("bits", "only 4 bits are supported");
  if (!llvm::is_contained({-1, 32, 64, 128, 256}, format.groupSize))
    settings.refuse("group_size", "only 32, 64, 128, 256 and -1 are supported");
  format.groupSize = std::max<int64_t>(format.groupSize, 0);
  refuseIfSet(settings, "dynamic", "a format that differs by layer");
  return format;
}

QuantizedFormat readAwq(const Settings &settings) {
  QuantizedFormat format = readIntegers(settings, Method::Awq);
  for (const char *key : {"version", "format", "checkpoint_format"})
    requireText(settings, key, {"gemm"});
  if (settings.flag("zero_point") == false)
    settings.refuse("zero_point", "AWQ without zero points is not supported");
  format.hasZeroPoints = true;
  return format;
}

QuantizedFormat readGptq(const Settings &settings) {
  QuantizedFormat format = readIntegers(settings, Method::Gptq);
  refuseIfSet(settings, "desc_act", "an order of columns by activation");
  refuseIfSet(settings, "is_marlin_format", "Marlin's layout");
  refuseIfSet(settings, "rotation", "a rotation of the weights");
  refuseIfSet(settings, "adapter", "an adapter");
  requireText(settings, "pack_dtype", {"int32"});
  const char *key = settings.isSet("checkpoint_format") ? "checkpoint_format" : "format";
  requireText(settings, key, {"gptq", "gptq_v2"});
  format.zeroPointOffset =
      llvm::StringRef(settings.text(key).value_or("")).equals_insensitive("gptq_v2") ? 0 : 1;
  format.hasZeroPoints = !settings.flag("sym").value_or(true);
  return format;
}

int64_t readBlock(const Settings &settings, llvm::StringRef key) {
  std::vector<int64_t> block = settings.integers(key);
  if (!block.empty() && block != std::vector{fp8Block, fp8Block})
    settings.refuse(key, "only blocks of 128 by 128 are supported");
  return block.empty() ? 0 : fp8Block;
}

QuantizedFormat readFp8(const Settings &settings) {
  requireText(settings, "fmt", {"e4m3"});
  return {.groupSize = readBlock(settings, "weight_block_size")};
}

QuantizedFormat readCompressedTensors(const Settings &settings) {
  requireText(settings, "format", {"float-quantized", "naive-quantized"});
  refuseIfSet(settings, "kv_cache_scheme", "a quantized KV cache");
  refuseIfSet(settings, "transform_config", "a transform of the weights");
  requireText(settings.section("sparsity_config"), "format", {"dense"});
  Settings groups = settings.section("config_groups");
  if (groups.keys().size() != 1) {
    settings.refuse("config_groups", "exactly one group is supported");
    return {};
  }
  Settings weights = groups.section(groups.keys().front()).section("weights");
  if (weights.text("type") != "float" || weights.integer("num_bits", 0, 32) != 8)
    weights.refuse("type", "of compressed-tensors, only floats of 8 bits are supported");
  requireText(weights, "strategy", {"tensor", "channel", "block"});
  return {.groupSize = readBlock(weights, "block_structure")};
}

/// The tensors of one matrix.
class MatrixParts {
public:
  MatrixParts(Checkpoint &checkpoint, llvm::StringRef name)
      : checkpoint(checkpoint), stem(name.rsplit('.').first.str() + ".") {}

  const StoredTensor *find(llvm::StringRef part) const {
    return checkpoint.find(stem + part.str());
  }

  /// An empty `typeName` is any float of 16 or 32 bits.
  llvm::Error claim(llvm::StringRef part, llvm::StringRef typeName, llvm::ArrayRef<int64_t> shape,
                    StoredTensor &tensor) {
    DIECAST_CHECK(checkpoint.claim(stem + part.str(), shape, typeName));
    tensor = *find(part);
    return llvm::Error::success();
  }

  /// These formats put the outputs last.
  llvm::Error claimTurned(llvm::StringRef part, llvm::StringRef typeName,
                          llvm::ArrayRef<int64_t> shape, StoredTensor &tensor) {
    DIECAST_CHECK(claim(part, typeName, shape, tensor));
    tensor = tensor.permute({1, 0}).value_or(tensor);
    return llvm::Error::success();
  }

  llvm::Error claimIntegers(QuantizedFormat format, int64_t rows, StoredTensor &levels,
                            Quantization &result) {
    int64_t depth = result.depth;
    if (rows % 8 != 0 || (format.method == Method::Gptq && depth % 8 != 0))
      return makeError("{0}qweight cannot hold {1} by {2} weights in whole words; check that the "
                       "configuration and the weights belong together",
                       stem, rows, depth);
    int64_t groups = format.groupSize ? llvm::divideCeilSigned(depth, format.groupSize) : 1;
    DIECAST_CHECK(claimTurned("scales", "", {groups, rows}, result.scales));
    DIECAST_CHECK(claimTurned("qzeros", "I32", {groups, rows / 8}, result.zeroPoints.emplace()));
    result.zeroPointOffset = format.zeroPointOffset;
    if (format.method == Method::Awq) {
      result.levelNibbles = result.zeroPointNibbles = {{0, 4, 1, 5, 2, 6, 3, 7}};
      return claimTurned("qweight", "I32", {depth, rows / 8}, levels);
    }
    result.zeroPointNibbles = {{0, 1, 2, 3, 4, 5, 6, 7}};
    if (find("g_idx"))
      DIECAST_CHECK(claim("g_idx", "I32", {depth}, result.groupIndices.emplace()));
    return claimTurned("qweight", "I32", {depth / 8, rows}, levels);
  }

  llvm::Error claimFloats(QuantizedFormat format, int64_t rows, StoredTensor &levels,
                          Quantization &result) {
    result.isFloat = true;
    llvm::StringRef part = find("weight_scale_inv") ? "weight_scale_inv" : "weight_scale";
    const StoredTensor *scales = find(part);
    std::vector<int64_t> shape = {rows, 1};
    if (format.groupSize != 0) {
      result.rowsPerScale = fp8Block;
      shape = {llvm::divideCeilSigned(rows, fp8Block),
               llvm::divideCeilSigned(result.depth, fp8Block)};
    } else if (scales && (scales->elementCount() == 1 || scales->shape == std::vector{rows})) {
      result.rowsPerScale = rows / scales->elementCount();
      shape = scales->shape;
    }
    DIECAST_CHECK(claim(part, "", shape, result.scales));
    // A fixed scale for the activations, where Diecast finds one for each token.
    for (const char *unused : {"input_scale", "activation_scale", "input_scale_ub"})
      checkpoint.forget(stem + unused);
    return claim("weight", "F8_E4M3", {rows, result.depth}, levels);
  }

private:
  Checkpoint &checkpoint;
  std::string stem;
};

} // namespace

std::optional<QuantizedFormat> readQuantizedFormat(const Settings &config) {
  if (!config.isSet("quantization_config"))
    return std::nullopt;
  Settings settings = config.section("quantization_config");
  std::string method = llvm::StringRef(settings.text("quant_method").value_or("")).lower();
  if (method == "awq")
    return readAwq(settings);
  if (method == "gptq")
    return readGptq(settings);
  if (method == "fp8" || method == "fbgemm_fp8")
    return readFp8(settings);
  if (method == "compressed-tensors")
    return readCompressedTensors(settings);
  settings.refuse("quant_method", "the supported methods are awq, gptq, fp8, fbgemm_fp8 and "
                                  "compressed-tensors; use the model's original and --quant");
  return std::nullopt;
}

bool holdsQuantized(const Checkpoint &checkpoint, llvm::StringRef name) {
  const StoredTensor *plain = checkpoint.find(name);
  return plain ? !plain->type
               : checkpoint.find(name.rsplit('.').first.str() + ".qweight") != nullptr;
}

llvm::Expected<StoredTensor> claimQuantized(Checkpoint &checkpoint, QuantizedFormat format,
                                            llvm::StringRef name, int64_t rows, int64_t depth) {
  MatrixParts parts(checkpoint, name);
  auto result = std::make_shared<Quantization>();
  result->bits = format.bits;
  result->depth = depth;
  result->groupSize = format.groupSize;
  result->isSymmetric = !format.hasZeroPoints;
  StoredTensor levels;
  DIECAST_CHECK(format.method == Method::Fp8 ? parts.claimFloats(format, rows, levels, *result)
                                             : parts.claimIntegers(format, rows, levels, *result));
  levels.quantization = result;
  return levels;
}

} // namespace diecast
