// The order of the passes.

#include "compiler/backend/Backend.h"
#include "compiler/support/Failure.h"
#include "passes/Passes.h"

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
  SmallVector<int64_t> eosIds(options.eosIds.begin(), options.eosIds.end());
  Stage stages[] = {
      {createNormalize(), true},
      {createRecompose(), true},
      {createSpecialize({options.context, options.tokenCount, eosIds})},
      {createOutline()},
      {createFuseElementwise()},
      {createFuseEpilogue()},
      {createFuseSiblings()},
      {createFusePrologue(), true},
      {createNarrow()},
      {createSchedule({options.context, options.smCount})},
      {createConvertToTile({options.context}), true},
      {createPlanMemory()},
      {createPipeline(), true},
      {createConvertToNVVM()},
      {createConvertToLLVM()},
  };
  return {std::make_move_iterator(std::begin(stages)), std::make_move_iterator(std::end(stages))};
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

void loadDialects(MLIRContext &context) {
  context.loadDialect<func::FuncDialect, plan::PlanDialect>();
}

std::vector<std::string> passNames() {
  std::vector<std::string> names;
  for (const Stage &stage : stagesFor({}))
    names.push_back(stage.pass->getArgument().str());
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
  for (Stage &stage : stagesFor(options)) {
    StringRef name = stage.pass->getArgument();
    bool isLast = name == options.stopAfter;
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
