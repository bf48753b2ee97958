// Runs ptxas, and holds it to a stricter standard than its own exit status.
#pragma once

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace diecast {

/// The error for kernels that assemble, but badly.
struct SlowKernels : llvm::ErrorInfo<SlowKernels, llvm::StringError> {
  SlowKernels(const llvm::Twine &message, std::vector<std::string> kernels)
      : ErrorInfo(message, llvm::inconvertibleErrorCode()), kernels(std::move(kernels)) {}

  std::vector<std::string> kernels;
  static inline char ID = 0; // NOLINT(readability-identifier-naming): LLVM asks for this name.
};

/// Returns the cubin for sm_90a. Fails, naming the kernels, on any spill, stack frame or C75xx
/// note. With such a note ptxas has repaired or serialised a wgmma sequence, or dropped a
/// setmaxnreg. If given, `registers` gets those of a thread of each kernel.
llvm::Expected<std::string> assemblePtx(llvm::StringRef ptx,
                                        llvm::StringMap<int64_t> *registers = nullptr);

} // namespace diecast
