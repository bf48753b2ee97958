// Runs the phases of a compilation in the order that finds bad input before any long work.
#include "compiler/driver/Compile.h"

#include "compiler/artifact/Executable.h"
#include "compiler/artifact/Fatbin.h"
#include "compiler/backend/Backend.h"
#include "compiler/driver/ModelSource.h"
#include "compiler/driver/Target.h"
#include "compiler/driver/Tuner.h"
#include "compiler/import/Elements.h"
#include "compiler/import/Generation.h"
#include "compiler/import/Import.h"
#include "compiler/import/Settings.h"
#include "compiler/support/Failure.h"
#include "compiler/tokenizer/CompileTokenizer.h"
#include "compiler/weights/Packer.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <chrono>

namespace diecast {
namespace {

constexpr llvm::StringLiteral importPhase = "import";
constexpr int64_t usualContext = 4096;
/// Positions are f32 in RoPE, which counts exactly up to here.
constexpr int64_t longestContext = 1 << 24;

class Stopwatch {
public:
  /// Seconds since the last call.
  double lap() {
    auto earlier = std::exchange(last, std::chrono::steady_clock::now());
    return std::chrono::duration<double>(last - earlier).count();
  }

  void endPhase(llvm::StringRef name) {
    double seconds = lap();
    total += seconds;
    phases.push_back(llvm::formatv("{0} {1:f2}", name, seconds));
  }

  void report() const { printNote("compiled in {0:f2} s ({1})", total, llvm::join(phases, ", ")); }

private:
  std::chrono::steady_clock::time_point last = std::chrono::steady_clock::now();
  double total = 0;
  std::vector<std::string> phases;
};

/// JSON holds only UTF-8, and a path may be any bytes.
std::string asUTF8(llvm::StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

uint64_t countBytesPerToken(llvm::ArrayRef<PackedTensor> tensors,
                            const llvm::StringSet<> &lookupTables) {
  uint64_t bytes = 0;
  for (const PackedTensor &tensor : tensors) {
    if (lookupTables.contains(tensor.sources.front()))
      bytes += tensor.rowBytes() / (tensor.panels ? format::panelRows : 1);
    else
      bytes += tensor.rows * tensor.rowBytes();
  }
  return bytes;
}

class Compilation {
public:
  Compilation(const CompileOptions &options, const Target &target, ModelSource source)
      : options(options), target(target), source(std::move(source)) {}

  llvm::Error run() {
    DIECAST_CHECK(readConfigs());
    DIECAST_CHECK(chooseContext());
    DIECAST_CHECK(createOutputs());
    DIECAST_CHECK(tuner.open());
    DIECAST_CHECK(readTokenizer());
    stopwatch.endPhase("configuration");
    DIECAST_CHECK(openCheckpoint());
    DIECAST_CHECK(protectInputs());
    DIECAST_CHECK(importModel());
    describeModel();
    noteChoices();
    stopwatch.endPhase(importPhase);
    DIECAST_CHECK(tuner.choose(model, config ? &*config : nullptr, backendOptions(), manifest)
                      .moveInto(schedules));
    if (options.autotune)
      stopwatch.endPhase("autotune");
    if (options.stopAfter != importPhase) {
      DIECAST_CHECK(runPasses(*model.module, backendOptions()));
      stopwatch.endPhase("passes");
      tuner.noteUntuned(*model.module);
    }
    return options.emit == "exe" ? writeArtifact() : writeText();
  }

private:
  llvm::Error readConfigs() {
    Settings settings;
    if (!source.isMLIR) {
      DIECAST_CHECK(Settings::read(source.description).moveInto(settings));
      DIECAST_CHECK(readDecoderConfig(settings).moveInto(config));
    }
    return readGenerationConfig(settings, source.folder).moveInto(generation);
  }

  llvm::Error chooseContext() {
    int64_t limit = config ? std::min(config->rope.positionLimit, longestContext) : longestContext;
    manifest.context = options.context.value_or(std::min(limit, usualContext));
    if (manifest.context > limit)
      return makeError("--context {0} is more than the {1} positions that {2} allows",
                       manifest.context, limit, source.description);
    return llvm::Error::success();
  }

  llvm::Error createOutputs() {
    // A pipe or a device has no earlier content to keep, and must not be replaced.
    llvm::sys::fs::file_status status;
    bool isStream = isStdout() || (!llvm::sys::fs::status(options.output, status) &&
                                   llvm::sys::fs::is_other(status));
    if (options.emit != "exe" && isStream)
      return llvm::Error::success();
    if (isStdout())
      return makeError("an executable cannot go to stdout; name a file with -o");
    // An executable looks for its weights beside its real self, not beside a link to it.
    llvm::SmallString<256> resolved;
    bool followsLink = llvm::sys::fs::is_symlink_file(options.output) &&
                       !llvm::sys::fs::real_path(options.output, resolved);
    outputPath = followsLink ? std::string(resolved) : options.output;
    DIECAST_CHECK(createOutput(outputPath, options.emit == "exe", output));
    if (options.emit != "exe" || options.randomWeightsSeed)
      return llvm::Error::success();
    return createOutput(weightsPath(), false, weightsOutput);
  }

  bool isStdout() const { return options.output == "-" || options.output == "/dev/stdout"; }

  static llvm::Error createOutput(llvm::StringRef path, bool executable,
                                  std::optional<OutputFile> &file) {
    auto created = OutputFile::create(path, executable);
    if (!created)
      return created.takeError();
    file.emplace(std::move(*created));
    return llvm::Error::success();
  }

  std::string weightsPath() const { return outputPath + std::string(format::weightsSuffix); }

  const std::string &tokenizerFolder() const {
    return options.tokenizerFolder.empty() ? source.folder : options.tokenizerFolder;
  }

  llvm::Error readTokenizer() {
    if (tokenizer::hasTokenizer(tokenizerFolder()))
      return tokenizer::compileTokenizer(tokenizerFolder()).moveInto(vocabulary);
    if (!options.tokenizerFolder.empty())
      return makeError("--tokenizer {0} is not a folder with a tokenizer.json",
                       options.tokenizerFolder);
    return llvm::Error::success();
  }

  llvm::Error openCheckpoint() {
    if (options.randomWeightsSeed)
      return llvm::Error::success();
    if (source.snapshot) {
      DIECAST_CHECK(hub::fetchWeights(*source.snapshot));
      // A download is no part of the time to compile.
      stopwatch.lap();
    }
    return Checkpoint::open(source.folder).moveInto(checkpoint);
  }

  llvm::Error protectInputs() const {
    std::vector<std::string> inputs = listInputFiles(source, options.tokenizerFolder);
    if (checkpoint)
      llvm::append_range(inputs, checkpoint->paths());
    for (const std::string &input : inputs)
      if (llvm::sys::fs::equivalent(input, outputPath) ||
          (weightsOutput && llvm::sys::fs::equivalent(input, weightsPath())))
        return makeError("-o {0} would overwrite the model's own {1}; choose another name",
                         options.output, input);
    return llvm::Error::success();
  }

  llvm::Error importModel() {
    loadDialects(context);
    Checkpoint *weights = checkpoint ? &*checkpoint : nullptr;
    std::optional<format::ElementType> type;
    for (auto named :
         {format::ElementType::BF16, format::ElementType::F16, format::ElementType::F32})
      if (options.dtype == spell(named))
        type = named;
    if (config)
      return importDecoder(context, *config, weights, type).moveInto(model);
    DIECAST_CHECK(importMLIR(context, source.description, weights).moveInto(model));
    if (type && *type != model.type)
      return makeError("--dtype {0} cannot change the types written in {1}; edit them there",
                       options.dtype, source.description);
    return llvm::Error::success();
  }

  std::vector<int64_t> collectEosIds() const {
    std::vector<int64_t> ids = generation.eosIds;
    llvm::append_range(ids, vocabulary.eosIds);
    if (ids.empty() && config && config->assumedEosId)
      ids.push_back(*config->assumedEosId);
    // The model can never say the others.
    llvm::erase_if(ids, [&](int64_t id) { return id < 0 || id >= model.vocabularySize; });
    llvm::sort(ids);
    ids.erase(llvm::unique(ids), ids.end());
    return ids;
  }

  void describeModel() {
    manifest.name = asUTF8(source.name);
    manifest.source = asUTF8(options.model);
    manifest.family = config ? config->family : "mlir";
    manifest.figures = model.figures;
    manifest.vocabularySize = model.vocabularySize;
    manifest.batch = options.batch;
    manifest.cpu = target.cpu;
    manifest.smCount = target.smCount;
    manifest.dtype = model.type;
    manifest.weightBits = target.weightBits;
    manifest.groupSize = target.groupSize;
    manifest.eosIds = collectEosIds();
    manifest.sampling = generation.sampling;
    manifest.randomWeightsSeed = options.randomWeightsSeed;
    manifest.fingerprints.config = fingerprint(config ? spellIdentity(*config) : printModule());
    manifest.fingerprints.tokenizer = fingerprint(vocabulary.identity);
    manifest.fingerprints.chatTemplate = fingerprint("");
    manifest.fingerprints.eosIds =
        fingerprint(llvm::formatv("{0}", llvm::iterator_range(manifest.eosIds)).str());
  }

  std::string describeMatrices() const {
    if (target.weightBits == 0)
      return spell(model.type).str();
    if (target.groupSize == 0)
      return llvm::formatv("int{0} per channel", target.weightBits);
    return llvm::formatv("int{0} with groups of {1}", target.weightBits, target.groupSize);
  }

  void noteChoices() const {
    if (config && checkpoint && target.weightBits == 0 && checkpoint->mainType() != model.type)
      printNote("the checkpoint's {0} matrices become {1}", spell(checkpoint->mainType()),
                spell(model.type));
    printNote("{0}: {1} in {2}, context {3}{4}{5}", manifest.name, manifest.family,
              describeMatrices(), manifest.context, target.cpu ? ", for " + spell(*target.cpu) : "",
              vocabulary.blob.empty() ? "; with no tokenizer it works on ids alone" : "");
    if (vocabulary.tokenCount > model.vocabularySize)
      printNote("the tokenizer has {0} tokens and the model only {1}; a prompt with any of the "
                "others will be refused",
                vocabulary.tokenCount, model.vocabularySize);
  }

  BackendOptions backendOptions() const {
    return {.cpu = target.cpu,
            .weightBits = target.weightBits,
            .groupSize = target.groupSize,
            .context = manifest.context,
            .smCount = target.smCount,
            .tokenCount = std::min<int64_t>(vocabulary.tokenCount, model.vocabularySize),
            .eosIds = manifest.eosIds,
            .schedules = schedules,
            .disabledFusions = options.disabledFusions,
            .stopAfter = options.stopAfter};
  }

  std::string printModule() {
    std::string text;
    llvm::raw_string_ostream stream(text);
    model.module->print(stream);
    return text;
  }

  llvm::Error writeText() {
    llvm::Expected<std::string> text = options.emit == "ptx"    ? emitPTX(*model.module)
                                       : options.emit == "llvm" ? emitLLVM(*model.module)
                                                                : printModule();
    if (!text)
      return text.takeError();
    stopwatch.endPhase(options.emit);
    stopwatch.report();
    if (output) {
      DIECAST_CHECK(output->write(0, *text));
      return publish({&*output});
    }
    std::error_code failed;
    llvm::raw_fd_ostream stream(isStdout() ? "-" : options.output, failed);
    if (!failed) {
      (stream << *text).flush();
      failed = stream.error();
      stream.clear_error();
    }
    return failed ? makeError("cannot write {0}: {1}", options.output, failed.message())
                  : publish({});
  }

  llvm::Error generateCode(std::vector<uint8_t> &code) {
    std::string emitted;
    DIECAST_CHECK((target.cpu ? emitObject : emitPTX)(*model.module).moveInto(emitted));
    stopwatch.endPhase(target.cpu ? "x86" : "ptx");
    if (target.cpu) {
      code.assign(emitted.begin(), emitted.end());
      return llvm::Error::success();
    }
    DIECAST_CHECK(buildFatbin(emitted).moveInto(code));
    stopwatch.endPhase("ptxas");
    return llvm::Error::success();
  }

  llvm::Error writeArtifact() {
    std::vector<uint8_t> code;
    DIECAST_CHECK(generateCode(code));
    std::vector<PackedTensor> recipes = exportWeights(*model.module);
    manifest.fingerprints.layout = fingerprintLayout(recipes);
    manifest.weightBytesPerToken = countBytesPerToken(recipes, model.lookupTables);
    DIECAST_CHECK(writeExecutable({manifest, exportPlan(*model.module), code, vocabulary.blob},
                                  output->draftPath()));
    stopwatch.endPhase("link");
    stopwatch.report();
    if (!weightsOutput)
      return publish({&*output});

    DIECAST_CHECK(
        packWeights(recipes, *checkpoint, manifest.source, manifest.fingerprints, *weightsOutput));
    DIECAST_CHECK(publish({&*weightsOutput, &*output}));
    printNote("packed the weights in {0:f2} s", stopwatch.lap());
    return llvm::Error::success();
  }

  llvm::Error publish(llvm::SmallVector<OutputFile *> files) {
    if (OutputFile *tuning = tuner.draft())
      files.insert(files.begin(), tuning);
    // Publishing holds back this thread's signals, so no other may be left to take a Ctrl-C.
    context.disableMultithreading();
    return OutputFile::publish(files);
  }

  const CompileOptions &options;
  Target target;
  ModelSource source;
  Stopwatch stopwatch;

  std::optional<DecoderConfig> config;
  GenerationConfig generation;
  tokenizer::CompiledTokenizer vocabulary;
  std::optional<Checkpoint> checkpoint;

  mlir::MLIRContext context;
  ImportedModel model;
  format::Manifest manifest;
  Tuner tuner{options, target};
  MatmulSchedules schedules;

  std::string outputPath;
  /// Absent when text goes to a stream.
  std::optional<OutputFile> output;
  std::optional<OutputFile> weightsOutput;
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
  DIECAST_CHECK(chooseTarget(options).takeError());
  auto source = locateModel(options.model, options.revision);
  return source ? compile(options, *source) : source.takeError();
}

} // namespace diecast
