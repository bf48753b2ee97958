// What a quantizer's settings say about the matrices of a checkpoint, in terms that know no
// quantizer.
#pragma once

#include "compiler/import/ModulePattern.h"
#include "compiler/import/Settings.h"

namespace diecast {

/// How one matrix is stored.
struct MatrixFormat {
  enum class Layout : uint8_t {
    /// `qweight`, whose 32-bit words each hold several columns.
    Gptq,
    /// `qweight`, whose words each hold eight rows.
    Awq,
    /// `weight_packed` of compressed-tensors, which is GPTQ's transposed.
    Packed,
    /// `weight`, with a signed integer in each byte.
    Bytes,
    /// ModelOpt's `weight`, whose bytes each hold signed integers of two rows.
    RowPairs,
    /// `weight`, in e4m3.
    Fp8,
    /// Stacked experts as `_blocks` of 32 e2m1, with `_scales` in e8m0.
    Mxfp4,
  };

  /// The rows and columns that share a scale in the fp8 checkpoints of DeepSeek and Qwen.
  static constexpr int64_t fp8Block = 128;

  Layout layout = Layout::Fp8;
  int64_t bits = 8;
  /// 0 for a whole row. In fp8, as many rows as this share a scale too.
  int64_t groupSize = 0;
  bool hasZeroPoints = false;
  /// Activation order: the columns of a group need not be neighbours.
  bool isReordered = false;
  /// See Quantization.
  int64_t zeroPointOffset = 0;
  bool offsetsWholeWords = false;
  /// Whether the packer may be one that overwrites the zero points that follow a 0 in its word.
  bool mayLoseZeroPoints = false;
};

/// What a matrix is in its model. Rules take a set of these.
enum MatrixRole : uint8_t {
  LayerMatrix = 1,
  HeadMatrix = 2,
  EmbeddingMatrix = 4,
  ExpertMatrix = 8
};

struct QuantizedFormat {
  struct Rule {
    unsigned roles;
    /// Without one, the rule is for every matrix in those roles.
    std::optional<ModulePattern> pattern;
    /// Absent for matrices that are left as they were.
    std::optional<MatrixFormat> format;
  };

  /// The first that fits a matrix decides. There are none if only the KV cache is quantized.
  std::vector<Rule> rules;
  bool hasFp8Cache = false;

  /// For the module that goes by any of these names, and has all these roles.
  llvm::Expected<std::optional<MatrixFormat>> formatOf(llvm::ArrayRef<std::string> names,
                                                       unsigned roles) const;
  /// For a matrix that is stored quantized though no rule says so.
  std::optional<MatrixFormat> usualFormat() const;
};

/// Reads `quantization_config` or, without that, a quantizer's own file beside `config`. Nothing if
/// there is neither. A variant that is not implemented is refused; faults of `config` stay in it.
llvm::Expected<std::optional<QuantizedFormat>> readQuantizedFormat(const Settings &config);

} // namespace diecast
