// Compiles the x86 kernels to an object file.

#include "compiler/backend/Backend.h"
#include "compiler/support/Failure.h"

namespace diecast {

llvm::Expected<std::string> emitObject(mlir::ModuleOp) {
  return makeError("--target cpu is not supported yet; use --target h100");
}

} // namespace diecast
