// What the names of GGUF files say: the type, and which part of a split file each is.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace diecast::hub {

/// Without ".gguf", and without an ending such as "-00001-of-00003".
llvm::StringRef stemOfGguf(llvm::StringRef path);

/// The paths of all parts of the file that `path` is one of, in order. A whole file is its only
/// part.
std::vector<std::string> partsOfGguf(llvm::StringRef path);

/// The parts of the model among a repository's `files` whose name ends in `quant`, in any case. Of
/// several, that with the shortest name is taken.
llvm::Expected<std::vector<std::string>> chooseGgufFiles(llvm::StringRef repository,
                                                         llvm::ArrayRef<std::string> files,
                                                         llvm::StringRef quant);

} // namespace diecast::hub
