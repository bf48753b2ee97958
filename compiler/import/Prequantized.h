// Checkpoints whose matrices are quantized already: AWQ, GPTQ and the fp8 kinds.
#pragma once

#include "compiler/import/Checkpoint.h"
#include "compiler/import/Settings.h"

namespace diecast {

/// What `quantization_config` says. Which matrices it applies to, the checkpoint's tensors tell.
struct QuantizedFormat {
  enum class Method : uint8_t { Awq, Gptq, Fp8 };

  Method method = Method::Fp8;
  int64_t bits = 8;
  /// 0 for a whole row. In fp8, as many rows as this share a scale too.
  int64_t groupSize = 0;
  bool hasZeroPoints = false;
  /// What a stored zero point falls short by.
  int64_t zeroPointOffset = 0;
};

/// Nothing if there is no `quantization_config`. A variant that is not implemented is refused.
std::optional<QuantizedFormat> readQuantizedFormat(const Settings &config);

/// Whether the checkpoint holds the matrix `name`, which ends in ".weight", in quantized form.
bool holdsQuantized(const Checkpoint &checkpoint, llvm::StringRef name);

/// Claims all tensors of that matrix, which has `rows` outputs and `depth` inputs.
llvm::Expected<StoredTensor> claimQuantized(Checkpoint &checkpoint, QuantizedFormat format,
                                            llvm::StringRef name, int64_t rows, int64_t depth);

} // namespace diecast
