// The scales that a quantizer has calibrated for an fp8 KV cache.
#pragma once

#include "compiler/import/Checkpoint.h"
#include "compiler/import/Config.h"

#include "mlir/IR/BuiltinOps.h"

namespace diecast {

/// Gives the decoder's function `llm.cache_scales`, if the quantized checkpoint, which may be null,
/// declares an fp8 cache or has scales for one. They are constants of the executable, so the
/// weights file is the same for either type of cache.
llvm::Error stateCacheScales(mlir::ModuleOp decoder, const DecoderConfig &config,
                             const Checkpoint *checkpoint);

} // namespace diecast
