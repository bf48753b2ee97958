// Takes the lowered kernels through LLVM to PTX.

#include "compiler/backend/Backend.h"
#include "compiler/support/Failure.h"
#include "dialects/plan/Ops.h"

#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;

namespace diecast {
namespace {

/// PTX 8.4 is the newest that a CUDA 12.4 driver can compile.
std::unique_ptr<llvm::TargetMachine> createMachine() {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string error;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, error)
          ->createTargetMachine(triple, "sm_90a", "+ptx84", {}, std::nullopt));
}

void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  // Accumulators must stay scalars, and kernels are already unrolled as far as they should be.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopUnrolling = tuning.LoopInterleaving = false;
  tuning.LoopVectorization = tuning.SLPVectorization = false;
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2).run(module, modules);
}

/// Translates and optimises the kernels, then lets `print` write them.
llvm::Expected<std::string>
emit(ModuleOp module,
     function_ref<void(llvm::Module &, llvm::TargetMachine &, llvm::raw_pwrite_stream &)> print) {
  registerBuiltinDialectTranslation(*module.getContext());
  registerLLVMDialectTranslation(*module.getContext());
  registerNVVMDialectTranslation(*module.getContext());
  OwningOpRef<ModuleOp> kernels = ModuleOp::create(UnknownLoc::get(module.getContext()));
  for (Operation &op : *module.getBody())
    if (!isa<plan::EntryOp>(op))
      kernels->push_back(op.clone());

  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> translated = translateModuleToLLVMIR(*kernels, context, "diecast");
  if (!translated)
    return makeError("the kernels are not in the LLVM dialect");
  std::unique_ptr<llvm::TargetMachine> machine = createMachine();
  translated->setTargetTriple(machine->getTargetTriple());
  translated->setDataLayout(machine->createDataLayout());
  optimize(*translated, *machine);

  SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  print(*translated, *machine, stream);
  return std::string(text);
}

} // namespace

llvm::Expected<std::string> emitLLVM(ModuleOp module) {
  return emit(module, [](llvm::Module &code, auto &, auto &stream) { stream << code; });
}

llvm::Expected<std::string> emitPTX(ModuleOp module) {
  return emit(module, [](llvm::Module &code, llvm::TargetMachine &machine, auto &stream) {
    llvm::legacy::PassManager passes;
    machine.addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile);
    passes.run(code);
  });
}

} // namespace diecast
