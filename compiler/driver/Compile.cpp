// Runs the phases of a compilation in the order that finds bad input before any long work.
#include "compiler/driver/Compile.h"

#include "compiler/calibrate/Calibrate.h"
#include "compiler/calibrate/CalibrationText.h"
#include "compiler/driver/Frontend.h"
#include "compiler/driver/Outputs.h"
#include "compiler/driver/Tuner.h"
#include "compiler/report/Report.h"
#include "compiler/support/ProgressBar.h"
#include "compiler/weights/Packer.h"
#include "runtime/format/Footprint.h"
#include "runtime/support/Text.h"

namespace diecast {
namespace {

constexpr llvm::StringLiteral importPhase = "import";

void warnOfDearDrafter(const format::Manifest &manifest, const format::Plan &plan) {
  auto drafter = llvm::find_if(plan.entries, [](const auto &entry) { return entry.proposes; });
  if (drafter == plan.entries.end())
    return;
  double share = static_cast<double>(drafter->cost) / static_cast<double>(plan.entries[0].cost);
  if (share > format::dearestDrafter)
    printNote(
        "warning: a draft of {0} takes about {1:P0} of the time of a token, so it may make the "
        "model slower; use a smaller drafter, or --draft lookup",
        manifest.drafter, share);
}

/// The options, with what they imply. Nothing here asks the hub for anything.
struct Job {
  CompileOptions options;
  std::optional<StoredWeights> stored;
  Choices choices;
};

/// The file of --weights decides the target and the type, unless the options say the same.
llvm::Error adoptStoredWeights(const StoredWeights &stored, CompileOptions &options) {
  if (options.randomWeightsSeed)
    return makeError("--weights and --random-weights exclude each other; leave one out");
  if (!options.target.empty() && options.target != stored.target)
    return makeError("{0} is packed for --target {1}; leave out --weights to pack for {2}",
                     stored.path, stored.target, options.target);
  options.target = stored.target;
  if (!stored.type)
    return llvm::Error::success();
  if (options.dtype != "auto" && options.dtype != nameOf(*stored.type))
    return makeError("{0} is packed for --dtype {1}; leave out --weights to pack for {2}",
                     stored.path, nameOf(*stored.type), options.dtype);
  options.dtype = nameOf(*stored.type);
  return llvm::Error::success();
}

llvm::Expected<Job> prepareJob(const CompileOptions &options) {
  Job job{options, {}, {}};
  if (!options.weightsFile.empty()) {
    DIECAST_CHECK(StoredWeights::open(options.weightsFile).moveInto(job.stored));
    DIECAST_CHECK(adoptStoredWeights(job.stored.value(), job.options));
  }
  DIECAST_CHECK(readChoices(job.options).moveInto(job.choices));
  if (!options.reportFile.empty() && options.emitsText())
    return makeError("--report needs the machine code; leave out {0}",
                     options.stopAfter.empty() ? "--emit " + options.emit : "--stop-after");
  return job;
}

class Compilation {
public:
  Compilation(const Job &job, const ModelSource &source)
      : options(job.options), target(*job.choices.target),
        stored(job.stored ? &*job.stored : nullptr),
        frontend(options, job.choices, source, stored) {}

  llvm::Error run() {
    DIECAST_CHECK(frontend.readSettings());
    DIECAST_CHECK(outputs.create());
    DIECAST_CHECK(tuner.open());
    DIECAST_CHECK(frontend.readTokenizer());
    stopwatch.endPhase("configuration");
    DIECAST_CHECK(openCheckpoint(*frontend.reader, frontend.reader->needsCheckpoint()));
    if (std::optional<DraftReader> &drafter = frontend.drafter)
      DIECAST_CHECK(openCheckpoint(*drafter->reader, drafter->needsCheckpoint()));
    DIECAST_CHECK(outputs.refuseToOverwrite(frontend.inputFiles()));
    DIECAST_CHECK(frontend.importModel());
    frontend.noteChoices();
    if (options.calibration && !options.calibration->empty())
      DIECAST_CHECK(readCalibrationText(*options.calibration, frontend.codec.vocabulary.blob,
                                        frontend.manifest)
                        .moveInto(calibrationText));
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

  /// With --weights, it is opened only if it is at hand and `shapesTheGraph`.
  llvm::Error openCheckpoint(ModelReader &reader, bool shapesTheGraph) {
    const ModelSource &source = reader.source;
    if (options.randomWeightsSeed)
      return llvm::Error::success();
    if (stored) {
      bool helps = shapesTheGraph && !Checkpoint::isAbsentFrom(source.folder);
      return helps ? reader.openCheckpoint() : llvm::Error::success();
    }
    if (source.snapshot) {
      DIECAST_CHECK(hub::fetchWeights(*source.snapshot));
      // A download is no part of the time to compile.
      stopwatch.lap();
    }
    return reader.openCheckpoint();
  }

  llvm::Error lower() {
    backend = frontend.backendOptions();
    DIECAST_CHECK(tuner.choose(frontend, target, backend).moveInto(backend.schedules));
    if (options.autotune)
      stopwatch.endPhase("autotune");
    if (options.stopAfter == importPhase)
      return llvm::Error::success();
    if (outputs.report())
      DIECAST_CHECK(
          report::describeFusions(module(), target.stages(backend), backend).moveInto(fusions));
    if (!options.emitsText())
      imported = module().clone();
    ProgressBar bar;
    bar.announce("running the passes");
    DIECAST_CHECK(target.lower(module(), backend));
    stopwatch.endPhase("passes");
    tuner.noteUntuned(module());
    return llvm::Error::success();
  }

  llvm::Error writeText() {
    std::string text;
    if (llvm::raw_string_ostream stream(text); options.emit == "mlir")
      module().print(stream);
    else
      DIECAST_CHECK(target.emitText(module(), options.emit).moveInto(text));
    stopwatch.endPhase(options.emit);
    stopwatch.report();
    return outputs.writeText(text);
  }

  llvm::Error writeArtifact() {
    MachineCode code;
    ProgressBar bar;
    bar.announce("generating code");
    DIECAST_CHECK(
        target.emitCode(frontend.model.module, *imported, backend, stopwatch).moveInto(code));
    std::vector<PackedTensor> recipes = exportWeights(module());
    format::Manifest &manifest = frontend.manifest;
    manifest.fingerprints.layout = fingerprintLayout(recipes);
    if (stored)
      DIECAST_CHECK(stored->check(recipes, manifest));
    frontend.countWeightBytes(recipes);
    format::Plan plan = exportPlan(module(), options.gpus);
    warnOfDearDrafter(manifest, plan);
    if (std::optional<uint64_t> room = target.deviceMemory())
      if (std::string shortfall = describeShortfall(manifest, plan, *room); !shortfall.empty())
        printNote("{0}on an 80 GB {1}, {2}", leastBytes(manifest, plan) > *room ? "warning: " : "",
                  target.title(), shortfall);
    if (OutputFile *page = outputs.report())
      DIECAST_CHECK(
          page->write(0, report::render({module(), manifest, plan, frontend.describeMatrices(),
                                         fusions, code.registers})));
    std::string program;
    DIECAST_CHECK(linkExecutable({manifest, std::move(plan), code, frontend.codec.vocabulary.blob,
                                  frontend.codec.chatTemplate.blob, options.emit == "lib"})
                      .moveInto(program));
    DIECAST_CHECK(outputs.main()->write(0, program));
    stopwatch.endPhase("link");
    stopwatch.report();
    return outputs.weights() ? writeWeights(recipes) : llvm::Error::success();
  }

  llvm::Error writeWeights(llvm::ArrayRef<PackedTensor> recipes) {
    const Checkpoint &checkpoint = frontend.reader->checkpoint.value();
    auto measure = [&](CostsSink sink) -> llvm::Error {
      if (calibrationText.empty())
        DIECAST_CHECK(writeCalibrationText(*imported, checkpoint, frontend.codec.vocabulary.blob,
                                           frontend.manifest, outputs.weightsPath())
                          .moveInto(calibrationText));
      return calibrate(*imported, checkpoint, calibrationText, sink);
    };
    return packWeights(recipes, checkpoint, frontend.manifest, *outputs.weights(),
                       options.calibration ? measure : Calibrator());
  }

  const CompileOptions &options;
  const Target &target;
  const StoredWeights *stored;
  Stopwatch stopwatch;
  Frontend frontend;
  BackendOptions backend;
  /// The model before any pass, since the target may have to run them again.
  mlir::OwningOpRef<mlir::ModuleOp> imported;
  runtime::TokenRuns calibrationText;
  Tuner tuner{options};
  Outputs outputs{options};
  /// For the report.
  report::Fusions fusions;
};

} // namespace

static Stages stagesOfAllTargets() {
  Stages stages = makeH100Target(1)->stages({.gpus = 2});
  llvm::move(makeCpuTarget({})->stages({}), std::back_inserter(stages));
  return stages;
}

std::vector<std::string> stoppingPoints() {
  std::vector<std::string> names = {importPhase.str()};
  for (const Stage &stage : stagesOfAllTargets())
    if (!llvm::is_contained(names, stage.pass->getArgument()))
      names.push_back(stage.pass->getArgument().str());
  return names;
}

std::vector<std::string> optionalFusions() {
  std::vector<std::string> names;
  for (const Stage &stage : stagesOfAllTargets())
    if (!stage.fusion.empty() && !llvm::is_contained(names, stage.fusion))
      names.push_back(stage.fusion.str());
  return names;
}

llvm::Error compile(const CompileOptions &options, const ModelSource &source) {
  auto job = prepareJob(options);
  return job ? Compilation(*job, source).run() : job.takeError();
}

llvm::Error compile(const CompileOptions &options) {
  auto job = prepareJob(options);
  if (!job)
    return job.takeError();
  auto source = locateModel(options.model, options.revision);
  return source ? Compilation(*job, *source).run() : source.takeError();
}

} // namespace diecast
