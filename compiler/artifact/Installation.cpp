// Paths are taken from the running program, so that an installation can be moved.
#include "compiler/artifact/Installation.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

#include <cstdlib>

namespace diecast {

static std::string programFolder() {
  return llvm::sys::path::parent_path(llvm::sys::fs::getMainExecutable("", nullptr)).str();
}

llvm::Expected<std::string> findLinkInputs() {
  // The build keeps its test programs one folder deeper than the products.
  std::string folder = programFolder();
  for (const char *relative : {"/../lib/diecast", "/../../lib/diecast"})
    if (llvm::sys::fs::exists(folder + relative + "/runtime.o"))
      return folder + relative;
  return llvm::createStringError("the runtime is missing from " + folder +
                                 "/../lib/diecast; keep that folder with the compiler");
}

llvm::Expected<std::string> findPtxas() {
  if (const char *chosen = std::getenv("DIECAST_PTXAS"); chosen && *chosen) {
    if (llvm::sys::fs::can_execute(chosen))
      return chosen;
    return llvm::createStringError("DIECAST_PTXAS names %s, which is not a program", chosen);
  }
  for (const std::string &path : {programFolder() + "/ptxas", std::string(DIECAST_BUILD_PTXAS)})
    if (llvm::sys::fs::can_execute(path))
      return path;
  if (auto path = llvm::sys::findProgramByName("ptxas"))
    return *path;
  return llvm::createStringError("cannot find ptxas; put the one of CUDA 12.4 to 12.9 on PATH, or "
                                 "name it in DIECAST_PTXAS");
}

} // namespace diecast
