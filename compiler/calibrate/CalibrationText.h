// The tokens that a model is calibrated on, in windows that each start a sequence.
#pragma once

#include "compiler/import/Checkpoint.h"
#include "runtime/format/Manifest.h"
#include "runtime/probe/Probe.h"

#include "mlir/IR/BuiltinOps.h"

namespace diecast {

/// Windows from all over a text file. `tokenizer` is a compiled one.
llvm::Expected<runtime::TokenRuns> readCalibrationText(llvm::StringRef path,
                                                       llvm::ArrayRef<uint8_t> tokenizer,
                                                       const format::Manifest &manifest);

/// Has the model write the windows, in int4 and on this machine. Its weights lie in a nameless file
/// beside `scratchPath` meanwhile. `tokenizer` may be empty.
llvm::Expected<runtime::TokenRuns> writeCalibrationText(mlir::ModuleOp imported,
                                                        const Checkpoint &checkpoint,
                                                        llvm::ArrayRef<uint8_t> tokenizer,
                                                        format::Manifest manifest,
                                                        llvm::StringRef scratchPath);

} // namespace diecast
