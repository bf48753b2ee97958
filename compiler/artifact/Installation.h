// Finds the files and programs that are installed with the compiler.
#pragma once

#include "llvm/Support/Error.h"

#include <string>

namespace diecast {

/// The folder of the prebuilt runtime and the other link inputs: lib/diecast, found from the
/// running program.
llvm::Expected<std::string> findLinkInputs();

/// DIECAST_PTXAS if it is set; else the ptxas beside the running program, the one that the build
/// found, or the first on PATH.
llvm::Expected<std::string> findPtxas();

} // namespace diecast
