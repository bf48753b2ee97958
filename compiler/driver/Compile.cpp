// Runs the phases of a compilation in the order that finds bad input before any long work.
#include "compiler/driver/Compile.h"

#include "compiler/artifact/Executable.h"
#include "compiler/driver/Assemble.h"
#include "compiler/driver/Frontend.h"
#include "compiler/driver/Outputs.h"
#include "compiler/driver/Stopwatch.h"
#include "compiler/driver/Tuner.h"
#include "compiler/report/Report.h"
#include "compiler/weights/Packer.h"
#include "runtime/engine/Memory.h"
#include "runtime/support/Text.h"

namespace diecast {
namespace {

constexpr llvm::StringLiteral importPhase = "import";

uint64_t countBytesPerToken(llvm::ArrayRef<PackedTensor> tensors,
                            const llvm::StringSet<> &lookupTables) {
  uint64_t bytes = 0;
  for (const PackedTensor &tensor : tensors) {
    if (lookupTables.contains(tensor.sources.front()))
      bytes += tensor.rowBytes() / tensor.matrixRowsInRow();
    else
      bytes += tensor.rows * tensor.rowBytes();
  }
  return bytes;
}

llvm::Error checkReport(const CompileOptions &options) {
  if (options.reportFile.empty())
    return llvm::Error::success();
  if (options.target == "cpu")
    return makeError(
        "--report is for --target h100; for the CPU, `diecast check` gives the memory, "
        "and DIECAST_PROFILE the time of each kernel");
  if (options.emitsText())
    return makeError("--report needs the machine code; leave out {0}",
                     options.stopAfter.empty() ? "--emit " + options.emit : "--stop-after");
  return llvm::Error::success();
}

class Compilation {
public:
  Compilation(const CompileOptions &options, const Target &target, const ModelSource &source)
      : options(options), target(target), source(source) {}

  llvm::Error run() {
    DIECAST_CHECK(frontend.readConfigs());
    DIECAST_CHECK(outputs.create());
    DIECAST_CHECK(tuner.open());
    DIECAST_CHECK(frontend.readTokenizer());
    stopwatch.endPhase("configuration");
    DIECAST_CHECK(openCheckpoint());
    DIECAST_CHECK(outputs.refuseToOverwrite(frontend.inputFiles()));
    DIECAST_CHECK(frontend.importModel());
    frontend.noteChoices();
    stopwatch.endPhase(importPhase);
    DIECAST_CHECK(lower());
    DIECAST_CHECK(options.emitsText() ? writeText() : writeArtifact());
    // Publishing holds back this thread's signals, so no other may be left to take a Ctrl-C.
    frontend.context.disableMultithreading();
    DIECAST_CHECK(outputs.publish(tuner.draft()));
    if (outputs.weights())
      printNote("packed the weights in {0:f2} s", stopwatch.lap());
    return llvm::Error::success();
  }

private:
  mlir::ModuleOp module() const { return frontend.model.module.get(); }

  llvm::Error openCheckpoint() {
    if (options.randomWeightsSeed)
      return llvm::Error::success();
    if (source.snapshot) {
      DIECAST_CHECK(hub::fetchWeights(*source.snapshot));
      // A download is no part of the time to compile.
      stopwatch.lap();
    }
    return frontend.openCheckpoint();
  }

  llvm::Error lower() {
    backend = frontend.backendOptions();
    const DecoderConfig *config = frontend.config ? &*frontend.config : nullptr;
    DIECAST_CHECK(tuner.choose(frontend.model, config, backend, frontend.manifest)
                      .moveInto(backend.schedules));
    if (options.autotune)
      stopwatch.endPhase("autotune");
    if (options.stopAfter == importPhase)
      return llvm::Error::success();
    if (outputs.report())
      DIECAST_CHECK(report::describeFusions(module(), backend).moveInto(fusions));
    if (!target.cpu && !options.emitsText())
      imported = module().clone();
    DIECAST_CHECK(runPasses(module(), backend));
    stopwatch.endPhase("passes");
    tuner.noteUntuned(module());
    return llvm::Error::success();
  }

  llvm::Error writeText() {
    llvm::Expected<std::string> text = options.emit == "ptx"    ? emitPTX(module())
                                       : options.emit == "llvm" ? emitLLVM(module())
                                                                : frontend.printModule();
    if (!text)
      return text.takeError();
    stopwatch.endPhase(options.emit);
    stopwatch.report();
    return outputs.writeText(*text);
  }

  llvm::Error generateCode(std::vector<uint8_t> &code) {
    std::string emitted;
    DIECAST_CHECK((target.cpu ? emitObject : emitPTX)(module()).moveInto(emitted));
    stopwatch.endPhase(target.cpu ? "x86" : "ptx");
    if (target.cpu) {
      code.assign(emitted.begin(), emitted.end());
      return llvm::Error::success();
    }
    DIECAST_CHECK(
        assemble(emitted, frontend.model.module, *imported, backend, &registers).moveInto(code));
    stopwatch.endPhase("ptxas");
    return llvm::Error::success();
  }

  llvm::Error writeArtifact() {
    std::vector<uint8_t> code;
    DIECAST_CHECK(generateCode(code));
    std::vector<PackedTensor> recipes = exportWeights(module());
    format::Manifest &manifest = frontend.manifest;
    manifest.fingerprints.layout = fingerprintLayout(recipes);
    manifest.weightBytesPerToken = countBytesPerToken(recipes, frontend.model.lookupTables);
    format::Plan plan = exportPlan(module());
    if (uint64_t bytes = runtime::leastBytes(manifest, plan);
        !target.cpu && bytes > runtime::h100MemoryBytes)
      printNote("warning: the weights and one sequence take {0}, more than an 80 GB H100 has; for "
                "such a card, {1}",
                describeBytes(bytes),
                runtime::adviseToFit(manifest, plan, runtime::h100MemoryBytes));
    if (OutputFile *page = outputs.report())
      DIECAST_CHECK(
          page->write(0, report::render({module(), manifest, plan, frontend.describeMatrices(),
                                         fusions, registers})));
    std::string program;
    DIECAST_CHECK(linkExecutable({manifest, std::move(plan), code, frontend.vocabulary.blob,
                                  frontend.chatTemplate.blob, options.emit == "lib"})
                      .moveInto(program));
    DIECAST_CHECK(outputs.main()->write(0, program));
    stopwatch.endPhase("link");
    stopwatch.report();
    if (!outputs.weights())
      return llvm::Error::success();
    return packWeights(recipes, *frontend.checkpoint, manifest.source, manifest.fingerprints,
                       *outputs.weights());
  }

  const CompileOptions &options;
  const Target &target;
  const ModelSource &source;
  Stopwatch stopwatch;
  Frontend frontend{options, target, source};
  BackendOptions backend;
  /// The model before any pass, if they may have to run again.
  mlir::OwningOpRef<mlir::ModuleOp> imported;
  Tuner tuner{options};
  Outputs outputs{options};
  /// For the report.
  report::Fusions fusions;
  llvm::StringMap<int64_t> registers;
};

} // namespace

std::vector<std::string> stoppingPoints() {
  std::vector<std::string> names = passNames();
  names.insert(names.begin(), importPhase.str());
  return names;
}

std::vector<std::string> optionalFusions() { return fusionNames(); }

llvm::Error compile(const CompileOptions &options, const ModelSource &source) {
  Target target;
  DIECAST_CHECK(chooseTarget(options).moveInto(target));
  return Compilation(options, target, source).run();
}

llvm::Error compile(const CompileOptions &options) {
  // Before the hub is asked for anything.
  DIECAST_CHECK(checkReport(options));
  DIECAST_CHECK(chooseTarget(options).takeError());
  auto source = locateModel(options.model, options.revision);
  return source ? compile(options, *source) : source.takeError();
}

} // namespace diecast
