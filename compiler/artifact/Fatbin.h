// Assembles PTX for the H100 and wraps the result for the driver.
#pragma once

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Error.h"

#include <cstdint>
#include <vector>

namespace diecast {

/// Runs ptxas for sm_90a, and returns one fatbin of the cubin and the PTX, both in LZ4 if it
/// `compresses`. A spill, a stack frame or a C75xx note is an error that names the kernel. If
/// given, `registers` gets those of a thread of each kernel.
llvm::Expected<std::vector<uint8_t>> buildFatbin(llvm::StringRef ptx,
                                                 llvm::StringMap<int64_t> *registers = nullptr,
                                                 bool compresses = true);

} // namespace diecast
