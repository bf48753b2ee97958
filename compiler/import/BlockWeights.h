// Fits a decoder's module to the matrices that its checkpoint holds in the blocks of GGUF.
#pragma once

#include "compiler/import/Decoder.h"

namespace diecast {

/// A matrix of `blocks`, whose bytes `stored` has a row of for each of its own.
StoredTensor asBlocks(StoredTensor stored, const BlockType &blocks);

/// The numbers of such a matrix, in f32.
StoredTensor dequantizeBlocks(const StoredTensor &matrix);

/// Gives each weight that is stored in blocks its encoding, and defines it in the checkpoint.
llvm::Error markBlocks(const Decoder &decoder, Checkpoint &checkpoint);

} // namespace diecast
