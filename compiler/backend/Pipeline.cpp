// The order of the passes.

#include "compiler/backend/Backend.h"
#include "compiler/backend/Capacities.h"
#include "compiler/support/Failure.h"
#include "passes/Passes.h"
#include "passes/cpu/Schedules.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace diecast {
namespace {

constexpr llvm::StringLiteral fusionPrefix = "llm-fuse-";

struct Stage {
  std::unique_ptr<Pass> pass;
  /// Whether the stage leaves constants to fold and duplicates to merge.
  bool needsCleanup = false;
};

std::vector<Stage> stagesFor(const BackendOptions &options) {
  std::vector<Stage> stages;
  auto add = [&](std::unique_ptr<Pass> pass, bool needsCleanup = false) {
    stages.push_back({std::move(pass), needsCleanup});
  };
  bool isCpu = options.cpu.has_value();
  Capacities capacities = chooseCapacities(options);
  add(createNormalize(), true);
  add(createRecompose(), true);
  add(createQuantize({options.weightBits, options.groupSize, options.weightsAreFloat}));
  add(createSpecialize(
      {options.context, options.tokenCount, options.batch, capacities.steps, capacities.scores}));
  add(createOutline());
  add(createFuseElementwise());
  add(createFuseEpilogue());
  add(createFuseSiblings());
  add(createFusePrologue({/*runsOnce=*/isCpu}), true);
  add(createNarrow({/*cachesOnly=*/isCpu}));
  if (isCpu) {
    add(createScheduleCpu({options.context, options.cpu->avx512, options.cpu->vnni,
                           options.cpu->bf16, options.candidate}));
    add(createConvertToVector({options.context}), true);
    add(createPlanMemory());
    add(createConvertVectorToLLVM());
  } else {
    add(createSchedule(
        {options.context, options.smCount, options.candidate, llvm::to_vector(options.spilling)}));
    add(createConvertToTile({options.context, options.smCount}), true);
    add(createPlanMemory());
    add(createPipeline(), true);
    add(createConvertToNVVM());
    add(createConvertToLLVM());
  }
  return stages;
}

void recordSchedules(ModuleOp module, const Schedules &schedules) {
  Builder b(module);
  NamedAttrList given;
  for (const auto &[key, schedule] : schedules) {
    NamedAttrList fields;
    for (const auto &[name, value] : schedule)
      fields.set(name, b.getI64IntegerAttr(value));
    given.set(key, fields.getDictionary(b.getContext()));
  }
  if (!given.empty())
    module->setAttr(plan::schedulesKey, given.getDictionary(b.getContext()));
}

std::string describe(Diagnostic &diagnostic) {
  std::string place;
  if (auto name = diagnostic.getLocation()->findInstanceOf<NameLoc>())
    place = name.getName().str() + ": ";
  else if (auto line = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>())
    place = llvm::formatv("{0}:{1}: ", line.getFilename().getValue(), line.getLine());
  return place + diagnostic.str();
}

} // namespace

int64_t candidateLimit(const BackendOptions &options) {
  return options.cpu ? cpuCandidateLimit : h100CandidateLimit;
}

void loadDialects(MLIRContext &context) {
  context.loadDialect<func::FuncDialect, plan::PlanDialect>();
}

std::vector<std::string> passNames() {
  std::vector<std::string> names;
  BackendOptions options;
  for (bool isCpu : {false, true}) {
    options.cpu = isCpu ? std::optional(format::CpuFeatures()) : std::nullopt;
    for (const Stage &stage : stagesFor(options))
      if (!llvm::is_contained(names, stage.pass->getArgument()))
        names.push_back(stage.pass->getArgument().str());
  }
  return names;
}

std::vector<std::string> fusionNames() {
  std::vector<std::string> names;
  for (const std::string &pass : passNames())
    if (pass.starts_with(fusionPrefix))
      names.push_back(pass.substr(fusionPrefix.size()));
  return names;
}

llvm::Error runPasses(ModuleOp module, const BackendOptions &options) {
  PassManager manager(module.getContext(), ModuleOp::getOperationName(),
                      PassManager::Nesting::Implicit);
  std::vector<Stage> stages = stagesFor(options);
  auto isStop = [&](const Stage &stage) { return stage.pass->getArgument() == options.stopAfter; };
  if (!options.stopAfter.empty() && llvm::none_of(stages, isStop))
    return makeError("--stop-after {0} names a pass of the other target", options.stopAfter);
  recordSchedules(module, options.schedules);
  for (Stage &stage : stages) {
    StringRef name = stage.pass->getArgument();
    bool isLast = isStop(stage);
    if (!name.consume_front(fusionPrefix) || !llvm::is_contained(options.disabledFusions, name))
      manager.addPass(std::move(stage.pass));
    if (stage.needsCleanup) {
      manager.addPass(createCanonicalizerPass());
      manager.addPass(createCSEPass());
    }
    if (isLast)
      break;
  }

  // Each entry point would repeat the first error.
  std::string firstError;
  ScopedDiagnosticHandler handler(module.getContext(), [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error && firstError.empty())
      firstError = describe(diagnostic);
  });
  return succeeded(manager.run(module)) ? llvm::Error::success() : makeError("{0}", firstError);
}

} // namespace diecast
