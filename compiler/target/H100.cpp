// The H100: LLVM writes PTX, and ptxas assembles that.

#include "compiler/artifact/DataObject.h"
#include "compiler/artifact/Fatbin.h"
#include "compiler/artifact/Ptxas.h"
#include "compiler/target/CodeGen.h"
#include "compiler/target/Target.h"
#include "dialects/plan/Ops.h"
#include "passes/h100/schedule/Schedules.h"
#include "runtime/format/Footprint.h"
#include "runtime/format/Payload.h"

#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/Support/TargetSelect.h"

using namespace mlir;

namespace diecast {
namespace {

/// All lanes of a warp must reach the same copy of an .aligned instruction. LLVM may copy any call
/// into the arms of a branch unless it is convergent, which MLIR cannot say of inline assembly.
void markAlignedAsConvergent(llvm::Module &module, ModuleOp) {
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (auto *call = dyn_cast<llvm::CallInst>(&instruction))
        if (auto *assembly = dyn_cast<llvm::InlineAsm>(call->getCalledOperand());
            assembly && assembly->getAsmString().contains(".aligned"))
          call->setConvergent();
}

void writePTX(llvm::Module &code, llvm::TargetMachine &machine, llvm::raw_pwrite_stream &stream) {
  llvm::legacy::PassManager passes;
  machine.addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile);
  passes.run(code);
}

/// The value of `plan.spilling` for these kernels of a lowered module.
ArrayAttr listSpilling(ModuleOp lowered, ArrayRef<std::string> kernels) {
  Builder b(lowered);
  SetVector<Attribute> pairs;
  for (const EntryWork &entry : exportWork(lowered))
    for (const LaunchWork &launch : entry.launches)
      if (launch.schedule && llvm::is_contained(kernels, launch.kernel))
        pairs.insert(b.getArrayAttr(
            {b.getStringAttr(StringRef(launch.kernel).rsplit('_').first), launch.schedule}));
  return b.getArrayAttr(pairs.getArrayRef());
}

/// Lets each of these kernels take all the registers that one block may, even if fewer of its
/// blocks then share an SM. Returns whether that is new to any.
bool allowAllRegisters(ModuleOp lowered, ArrayRef<std::string> kernels) {
  IntegerAttr oneBlock = Builder(lowered).getI32IntegerAttr(1);
  bool found = false;
  for (const std::string &name : kernels) {
    Operation *kernel = lowered.lookupSymbol(name);
    found |= kernel->getAttr("nvvm.minctasm") != oneBlock;
    kernel->setAttr("nvvm.minctasm", oneBlock);
  }
  return found;
}

class H100Target final : public Target {
public:
  explicit H100Target(int64_t smCount) : smCount(smCount) {}

  StringRef title() const override { return "H100"; }
  std::string variant() const override { return "h100/" + std::to_string(smCount); }
  void describe(format::Manifest &manifest) const override { manifest.smCount = smCount; }
  std::optional<uint64_t> deviceMemory() const override { return format::h100MemoryBytes; }
  int64_t servingBatch() const override { return 256; }
  bool supports(format::QuantType) const override { return true; }
  /// A record is half a superblock, and only e2m1 has a codebook that shifts can look up.
  format::WeightFormat adopt(format::WeightFormat stored) const override {
    return (stored.isE2M1() ? stored : stored.asIntegers()).withoutSuperblocks();
  }
  bool supportsFp8Cache() const override { return true; }
  Stages stages(const PipelineOptions &options) const override {
    return h100Stages(options, smCount);
  }
  Tuning tuning() const override {
    return {h100CandidateLimit, /*namesEntries=*/true, /*tunesAttention=*/true};
  }

  llvm::Expected<std::string> emitText(ModuleOp lowered, StringRef language) const override {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    registerNVVMDialectTranslation(*lowered.getContext());
    // PTX 8.4 is the newest that a CUDA 12.4 driver can compile.
    CodeGenerator generator{createMachine("nvptx64-nvidia-cuda", "sm_90a", "+ptx84", std::nullopt),
                            markAlignedAsConvergent};
    return generator.run(lowered, language == "ptx" ? writePTX : writeLLVM);
  }

  /// Only ptxas knows whether a schedule fits the registers. A spill is never shipped, but it need
  /// not keep a model from compiling.
  llvm::Expected<MachineCode> emitCode(OwningOpRef<ModuleOp> &lowered, ModuleOp imported,
                                       const BackendOptions &options,
                                       Stopwatch &stopwatch) const override {
    llvm::Expected<MachineCode> first = assemble(*lowered, options, stopwatch);
    if (first || !first.errorIsA<SlowKernels>())
      return first;
    std::vector<std::string> kernels;
    llvm::handleAllErrors(first.takeError(), [&](SlowKernels &slow) { kernels = slow.kernels; });

    ArrayAttr spilling = listSpilling(*lowered, kernels);
    lowered = imported.clone();
    lowered.get()->setAttr(plan::spillingKey, spilling);
    DIECAST_CHECK(lower(*lowered, options));
    llvm::Expected<MachineCode> second = assemble(*lowered, options, stopwatch);
    if (second)
      printNote("ptxas would make slow code of {0}; smaller tiles are used there",
                llvm::join(kernels, ", "));
    return second;
  }

private:
  /// ptxas may spill to fit more blocks on an SM, by choice or as told. It then gets another try.
  llvm::Expected<MachineCode> assemble(ModuleOp lowered, const BackendOptions &options,
                                       Stopwatch &stopwatch) const {
    auto retry = [&](std::unique_ptr<SlowKernels> slow) -> llvm::Error {
      return allowAllRegisters(lowered, slow->kernels) ? llvm::Error::success()
                                                       : llvm::Error(std::move(slow));
    };
    return llvm::handleExpected(
        assembleOnce(lowered, options, stopwatch),
        [&] { return assembleOnce(lowered, options, stopwatch); }, retry);
  }

  llvm::Expected<MachineCode> assembleOnce(ModuleOp lowered, const BackendOptions &options,
                                           Stopwatch &stopwatch) const {
    std::string ptx;
    DIECAST_CHECK(emitText(lowered, "ptx").moveInto(ptx));
    stopwatch.endPhase("ptx");
    MachineCode code{.openerSymbol = format::gpuTargetSymbol};
    auto fatbin = buildFatbin(ptx, &code.registers, options.compressesFatbin);
    stopwatch.endPhase("ptxas");
    if (!fatbin)
      return fatbin.takeError();
    code.object = makeDataObject(format::fatbinSection, format::fatbinSymbol, *fatbin,
                                 format::payloadAlignment);
    return code;
  }

  int64_t smCount;
};

} // namespace

std::unique_ptr<Target> makeH100Target(int64_t smCount) {
  return std::make_unique<H100Target>(smCount);
}

} // namespace diecast
