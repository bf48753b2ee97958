// What the fuzzers share. Each defines `fuzz`, which may refuse its input but never crash or hang.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <string>

namespace diecast::fuzzing {

/// If an input is Protobuf, or a JSON object before a zero byte, most mutations keep that valid.
void fuzz(llvm::StringRef input);

/// Aborts unless `condition` holds.
void require(bool condition, const char *claim);

/// A folder of this process's own, which goes when it exits.
const std::string &scratchFolder();
/// Returns the path.
std::string writeScratchFile(llvm::StringRef name, llvm::StringRef bytes);

/// Makes a safetensors file of a JSON object, a zero byte and data. Other inputs are whole files.
std::string asSafetensors(llvm::StringRef input);

} // namespace diecast::fuzzing
