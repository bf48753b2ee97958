// Finds the tensors of a matrix that a checkpoint holds in quantized form.
#pragma once

#include "compiler/import/Checkpoint.h"
#include "compiler/import/QuantizedFormat.h"

namespace diecast {

// In these, `module` is the name of a matrix without its final ".weight".

bool holdsQuantized(const Checkpoint &checkpoint, llvm::StringRef module);

struct QuantizedMatrix {
  StoredTensor levels;
  Quantization quantization;
};

/// Claims all tensors of the matrix, which has `rows` outputs and `depth` inputs. It reads the
/// order of the columns and doubtful zero points, unless the checkpoint keeps to its headers.
llvm::Expected<QuantizedMatrix> claimQuantized(Checkpoint &checkpoint, MatrixFormat format,
                                               llvm::StringRef module, int64_t rows, int64_t depth);

/// Drops the fixed scales of activations and of the KV cache, of which none is a weight. Diecast
/// finds scales of activations for each token, or keeps those numbers in 16 bits.
void forgetActivationScales(Checkpoint &checkpoint);

} // namespace diecast
