// Runs ptxas, and holds it to a stricter standard than its own exit status.
#pragma once

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>

namespace diecast {

/// Returns the cubin for sm_90a. Fails, naming the kernels, on any spill, stack frame or C75xx
/// note. With such a note ptxas has repaired or serialised a wgmma sequence, or dropped a
/// setmaxnreg.
llvm::Expected<std::string> assemblePtx(llvm::StringRef ptx);

} // namespace diecast
