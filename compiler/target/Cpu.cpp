// x86: LLVM writes a position-independent object with a table of the kernels.

#include "compiler/target/CodeGen.h"
#include "compiler/target/InstructionSet.h"
#include "compiler/target/Target.h"
#include "passes/cpu/Schedules.h"
#include "runtime/format/Payload.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/CodeGen/MachineModuleInfo.h"
#include "llvm/CodeGen/Passes.h"
#include "llvm/CodeGen/TargetPassConfig.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Transforms/IPO/MergeFunctions.h"

using namespace mlir;

namespace diecast {
namespace {

/// Lists the kernels for the runtime, which reaches them in no other way.
void addKernelTable(llvm::Module &module, ModuleOp source) {
  SmallVector<llvm::Constant *> kernels;
  for (auto kernel : source.getOps<FunctionOpInterface>()) {
    llvm::Function *function = module.getFunction(kernel.getName());
    function->setLinkage(llvm::GlobalValue::InternalLinkage);
    function->setUnnamedAddr(llvm::GlobalValue::UnnamedAddr::Global);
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
  // Steps of several capacities have the same matmuls under other names, which are compiled once.
  llvm::MergeFunctionsPass::runOnModule(module);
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

CodeGenerator generatorFor(ModuleOp lowered) {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  StringRef features = lowered->getAttrOfType<StringAttr>(plan::cpuFeaturesKey);
  // Regrouping the integer sums of a register tile would keep all its operands alive at once.
  return {createMachine("x86_64-unknown-linux-gnu", "x86-64", features, llvm::Reloc::PIC_),
          addKernelTable, /*skippedPass=*/"ReassociatePass"};
}

class CpuTarget final : public Target {
public:
  explicit CpuTarget(format::CpuFeatures features) : features(features) {}

  StringRef title() const override { return "CPU"; }
  std::string variant() const override { return spell(features); }
  void describe(format::Manifest &manifest) const override { manifest.cpu = features; }
  std::optional<uint64_t> deviceMemory() const override { return std::nullopt; }
  int64_t servingBatch() const override { return 16; }
  bool supports(format::QuantType type) const override { return type != format::QuantType::Fp8; }
  Stages stages(const PipelineOptions &options) const override {
    return cpuStages(options, features);
  }
  Tuning tuning() const override {
    return {cpuCandidateLimit, /*namesEntries=*/false, /*tunesAttention=*/false};
  }

  llvm::Expected<std::string> emitText(ModuleOp lowered, StringRef) const override {
    return generatorFor(lowered).run(lowered, writeLLVM);
  }

  llvm::Expected<MachineCode> emitCode(OwningOpRef<ModuleOp> &lowered, ModuleOp,
                                       const BackendOptions &,
                                       Stopwatch &stopwatch) const override {
    MachineCode code{.openerSymbol = format::cpuTargetSymbol};
    DIECAST_CHECK(generatorFor(*lowered).run(*lowered, writeObject).moveInto(code.object));
    stopwatch.endPhase("x86");
    return code;
  }

private:
  format::CpuFeatures features;
};

} // namespace

std::unique_ptr<Target> makeCpuTarget(format::CpuFeatures features) {
  return std::make_unique<CpuTarget>(features);
}

} // namespace diecast
