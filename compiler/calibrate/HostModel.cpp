// The object file is the one that an executable would get. ORC links it in memory.
#include "compiler/calibrate/HostModel.h"

#include "compiler/support/Failure.h"
#include "compiler/target/InstructionSet.h"
#include "compiler/target/Target.h"
#include "dialects/llm/Ops.h"

#include "llvm/ExecutionEngine/Orc/LLJIT.h"

namespace diecast {

static llvm::Expected<std::shared_ptr<const format::CpuKernel>>
loadKernels(llvm::StringRef object) {
  std::shared_ptr<llvm::orc::LLJIT> linker;
  DIECAST_CHECK(llvm::orc::LLJITBuilder().create().moveInto(linker));
  DIECAST_CHECK(linker->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(object)));
  auto table = linker->lookup(format::cpuKernelTableSymbol);
  if (!table)
    return table.takeError();
  return std::shared_ptr<const format::CpuKernel>(linker,
                                                  table->toPtr<const format::CpuKernel *>());
}

llvm::Expected<HostModel> HostModel::compile(mlir::ModuleOp imported,
                                             const BackendOptions &options) {
  HostModel model;
  if (llvm::Error failed = detectCpu().moveInto(model.features))
    return makeError("--calibrate runs the model on this machine: {0}",
                     llvm::toString(std::move(failed)));
  model.lowered = imported.clone();
  model.lowered->getBody()->front().removeAttr(llm::e4m3CachesKey);
  std::unique_ptr<Target> target = makeCpuTarget(model.features);
  DIECAST_CHECK(target->lower(*model.lowered, options));
  Stopwatch unread;
  MachineCode code;
  DIECAST_CHECK(target->emitCode(model.lowered, imported, options, unread).moveInto(code));
  DIECAST_CHECK(loadKernels(code.object).moveInto(model.kernels));
  model.plan = exportPlan(*model.lowered);
  model.recipes = exportWeights(*model.lowered);
  return model;
}

} // namespace diecast
