// Fits a decoder's module to the matrices that its checkpoint holds in quantized form.
#pragma once

#include "compiler/import/Checkpoint.h"
#include "compiler/import/Decoder.h"

namespace diecast {

// Where there is a checkpoint, its tensors tell which matrices are quantized, and the config tells
// how. With a null one, the config tells both.

/// The format of the matrix `name`, which ends in ".weight". Nothing if it is not quantized. The
/// embedding and the head are known by their names, and any other matrix has `roles`.
llvm::Expected<std::optional<MatrixFormat>> storedFormatOf(const DecoderConfig &config,
                                                           const Checkpoint *checkpoint,
                                                           llvm::StringRef name,
                                                           unsigned roles = LayerMatrix);

/// Gives each quantized matrix its encoding, and defines it in the checkpoint. Where its format
/// scales or reorders the input of its matmul, it adds the ops and the weights that do so.
llvm::Error markQuantized(const Decoder &decoder, const DecoderConfig &config,
                          Checkpoint *checkpoint);

} // namespace diecast
