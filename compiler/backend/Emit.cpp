// Takes the lowered kernels through LLVM to PTX or x86 code.

#include "compiler/backend/Backend.h"
#include "compiler/support/Failure.h"
#include "dialects/plan/Ops.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/CodeGen/MachineModuleInfo.h"
#include "llvm/CodeGen/Passes.h"
#include "llvm/CodeGen/TargetPassConfig.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;

namespace diecast {
namespace {

/// `cpuFeatures` is null for the H100. PTX 8.4 is the newest that a CUDA 12.4 driver can compile.
std::unique_ptr<llvm::TargetMachine> createMachine(StringAttr cpuFeatures) {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  llvm::Triple triple(cpuFeatures ? "x86_64-unknown-linux-gnu" : "nvptx64-nvidia-cuda");
  std::string error;
  const llvm::Target *target = llvm::TargetRegistry::lookupTarget(triple, error);
  return std::unique_ptr<llvm::TargetMachine>(
      cpuFeatures
          ? target->createTargetMachine(triple, "x86-64", cpuFeatures, {}, llvm::Reloc::PIC_)
          : target->createTargetMachine(triple, "sm_90a", "+ptx84", {}, std::nullopt));
}

/// Lists the kernels for the runtime, which reaches them in no other way.
void addKernelTable(llvm::Module &module, ModuleOp source) {
  SmallVector<llvm::Constant *> kernels;
  for (auto kernel : source.getOps<FunctionOpInterface>()) {
    llvm::Function *function = module.getFunction(kernel.getName());
    function->setLinkage(llvm::GlobalValue::InternalLinkage);
    function->addFnAttr("tune-cpu", "generic");
    function->addFnAttr("min-legal-vector-width", "512");
    function->addFnAttr("prefer-vector-width", "512");
    function->addFnAttr("no-builtins");
    kernels.push_back(function);
  }
  auto *type = llvm::ArrayType::get(llvm::PointerType::get(module.getContext(), 0), kernels.size());
  auto *table =
      cast<llvm::GlobalVariable>(module.getOrInsertGlobal(format::cpuKernelTableSymbol, type));
  table->setConstant(true);
  table->setInitializer(llvm::ConstantArray::get(type, kernels));
}

/// All lanes of a warp must reach the same copy of an .aligned instruction. LLVM may copy any call
/// into the arms of a branch unless it is convergent, which MLIR cannot say of inline assembly.
void markAlignedAsConvergent(llvm::Module &module) {
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (auto *call = dyn_cast<llvm::CallInst>(&instruction))
        if (auto *assembly = dyn_cast<llvm::InlineAsm>(call->getCalledOperand());
            assembly && assembly->getAsmString().contains(".aligned"))
          call->setConvergent();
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
  llvm::PassInstrumentationCallbacks filter;
  // Regrouping the integer sums of a register tile would keep all its operands alive at once.
  if (machine.getTargetTriple().isX86())
    filter.registerShouldRunOptionalPassCallback(
        [](StringRef pass, const llvm::Any &) { return pass != "ReassociatePass"; });
  llvm::PassBuilder builder(&machine, tuning, std::nullopt, &filter);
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
  auto cpuFeatures = module->getAttrOfType<StringAttr>(plan::cpuFeaturesKey);
  if (cpuFeatures)
    addKernelTable(*translated, module);
  else
    markAlignedAsConvergent(*translated);
  std::unique_ptr<llvm::TargetMachine> machine = createMachine(cpuFeatures);
  translated->setTargetTriple(machine->getTargetTriple());
  translated->setDataLayout(machine->createDataLayout());
  optimize(*translated, *machine);

  SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  print(*translated, *machine, stream);
  return std::string(text);
}

void writePTX(llvm::Module &code, llvm::TargetMachine &machine, llvm::raw_pwrite_stream &stream) {
  llvm::legacy::PassManager passes;
  machine.addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile);
  passes.run(code);
}

/// A register tile fills the register file, in the order in which it was emitted. LLVM's scheduler
/// would hoist its loads and spill, for a latency that the processor hides by itself.
void writeObject(llvm::Module &code, llvm::TargetMachine &machine,
                 llvm::raw_pwrite_stream &stream) {
  llvm::legacy::PassManager passes;
  llvm::TargetPassConfig *config = machine.createPassConfig(passes);
  auto *machineCode = new llvm::MachineModuleInfoWrapperPass(&machine);
  passes.add(config);
  passes.add(machineCode);
  config->disablePass(&llvm::MachineSchedulerID);
  config->disablePass(&llvm::MachineCombinerID);
  config->addISelPasses();
  config->addMachinePasses();
  config->setInitialized();
  machine.addAsmPrinter(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile,
                        machineCode->getMMI().getContext());
  passes.run(code);
}

} // namespace

llvm::Expected<std::string> emitLLVM(ModuleOp module) {
  return emit(module, [](llvm::Module &code, auto &, auto &stream) { stream << code; });
}

llvm::Expected<std::string> emitPTX(ModuleOp module) { return emit(module, writePTX); }

llvm::Expected<std::string> emitObject(ModuleOp module) { return emit(module, writeObject); }

} // namespace diecast
