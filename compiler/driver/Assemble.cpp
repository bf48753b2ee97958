// A spill is never shipped, but it need not keep a model from compiling.
#include "compiler/driver/Assemble.h"

#include "compiler/artifact/Fatbin.h"
#include "compiler/artifact/Ptxas.h"
#include "compiler/support/Failure.h"

#include "llvm/ADT/StringExtras.h"

#include <set>

namespace diecast {

llvm::Expected<std::vector<uint8_t>> assemble(llvm::StringRef ptx,
                                              mlir::OwningOpRef<mlir::ModuleOp> &module,
                                              mlir::ModuleOp imported, BackendOptions options,
                                              llvm::StringMap<int64_t> *registers) {
  auto fatbin = buildFatbin(ptx, registers);
  if (fatbin || !fatbin.errorIsA<SlowKernels>())
    return fatbin;
  std::vector<std::string> kernels;
  llvm::handleAllErrors(fatbin.takeError(), [&](SlowKernels &slow) { kernels = slow.kernels; });

  std::set<std::string> spilling;
  for (const EntryWork &entry : exportWork(*module))
    for (const LaunchWork &launch : entry.launches)
      if (llvm::is_contained(kernels, launch.kernel))
        spilling.insert(llvm::StringRef(launch.kernel).rsplit('_').first.str() + " " +
                        launch.schedule);
  options.spilling.assign(spilling.begin(), spilling.end());
  module = imported.clone();
  DIECAST_CHECK(runPasses(*module, options));
  std::string leaner;
  DIECAST_CHECK(emitPTX(*module).moveInto(leaner));
  auto second = buildFatbin(leaner, registers);
  if (second)
    printNote("ptxas would make slow code of {0}; smaller tiles are used there",
              llvm::join(kernels, ", "));
  return second;
}

} // namespace diecast
