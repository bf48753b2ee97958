// Links a compiled model and the prebuilt runtime into an executable, with no C++ compiler.
#pragma once

#include "runtime/format/Manifest.h"
#include "runtime/format/Plan.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

namespace diecast {

struct ArtifactParts {
  format::Manifest manifest;
  format::Plan plan;
  /// The x86 object file from `emitObject` if `manifest.cpu` is set, and else from `buildFatbin`.
  llvm::ArrayRef<uint8_t> code;
  /// Empty for a model that works on ids alone.
  llvm::ArrayRef<uint8_t> tokenizer;
  /// Empty for a model without one.
  llvm::ArrayRef<uint8_t> chatTemplate = {};
  /// Whether to link a shared library with the C API, and no program.
  bool isLibrary = false;
};

/// The bytes of the executable. No disk is used.
llvm::Expected<std::string> linkExecutable(const ArtifactParts &parts);

/// Writes those bytes into the file at `path`, whose inode it keeps.
llvm::Error writeExecutable(const ArtifactParts &parts, llvm::StringRef path);

} // namespace diecast
