// Picks the target, and names an artifact by all that went into it without reading any weights.
#include "compiler/driver/Run.h"

#include "compiler/artifact/Installation.h"
#include "compiler/driver/ArtifactCache.h"
#include "compiler/driver/Frontend.h"
#include "compiler/driver/Sizing.h"
#include "compiler/support/Failure.h"
#include "compiler/weights/Packer.h"
#include "runtime/device/CudaDriver.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <sys/stat.h>

namespace diecast {
namespace {

bool isHopper(int ordinal) {
  auto driver = runtime::CudaDriver::load();
  CUdevice device = 0;
  auto has = [&](CUdevice_attribute attribute, int wanted) {
    int value = 0;
    return driver->cuDeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS &&
           value == wanted;
  };
  return driver && driver->cuDeviceGet(&device, ordinal) == CUDA_SUCCESS &&
         has(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9) &&
         has(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0);
}

std::string pickTarget(const CompileOptions &options, int device) {
  if (!options.cpu.empty() || options.dtype == "f32")
    return "cpu";
  bool needsH100 =
      options.smCount || options.gpus > 1 || options.quant == "fp8" || options.kvDtype == "fp8";
  return needsH100 || isHopper(device) ? "h100" : "cpu";
}

/// A program can set a file's time of modification back, but not its time of change.
std::string identifyFile(const std::string &path) {
  struct stat file = {};
  if (stat(path.c_str(), &file) != 0)
    return isPresent(path) ? "broken" : "absent";
  return llvm::formatv("{0} {1} {2}.{3} {4}.{5}", file.st_ino, file.st_size, file.st_mtim.tv_sec,
                       file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
}

std::string resolvePath(llvm::StringRef path) {
  llvm::SmallString<256> resolved;
  return path.empty() || llvm::sys::fs::real_path(path, resolved) ? path.str()
                                                                  : std::string(resolved);
}

std::string digestOf(llvm::ArrayRef<std::string> words) {
  return fingerprint(llvm::join(words, llvm::StringRef("\0", 1))).substr(0, 16);
}

std::string describeRequest(const CompileOptions &options, const Choices &choices,
                            const ModelSource &source) {
  // Naming every field makes a new option a compile error here, and not a stale artifact.
  const auto &[model, output, revision, tokenizerFolder, weightsFile, targetName, cpu, batch, gpus,
               context, smCount, dtype, kvDtype, quant, groupSize, calibration, adapter, draft,
               draftTokens, emit, stopAfter, reportFile, randomWeightsSeed, disabledFusions,
               ignoredSettings, autotune, tuningFile, candidate, noCompress] = options;
  std::string digest = digestOf(
      {resolvePath(model), revision, resolvePath(tokenizerFolder), choices.target->variant(), dtype,
       kvDtype,
       llvm::formatv("{0} {1} {2} {3} {4} {5}", batch, gpus, context.value_or(0), quant,
                     choices.groupSize, candidate),
       randomWeightsSeed ? std::to_string(*randomWeightsSeed) : "",
       llvm::join(disabledFusions, " "), llvm::join(ignoredSettings, " "),
       autotune ? "autotune" : "", tuningFile,
       options.hasDraftModel()   ? resolvePath(draft)
       : options.draftsWithMtp() ? draft
                                 : "",
       std::to_string(choices.drafts), choices.mixesFormats ? "mixed" : "",
       calibration ? "calibrated " + resolvePath(*calibration) : "", resolvePath(adapter)});
  std::string name = source.name.substr(0, 64);
  std::ranges::replace_if(name, [](char letter) { return !llvm::isAlnum(letter); }, '_');
  return name + "-" + digest;
}

CacheKey keyOf(const CompileOptions &options, const Choices &choices, const ModelSource &source,
               const std::optional<ModelSource> &drafter) {
  // Whatever cannot be found here, compiling will report.
  Frontend frontend(options, choices, source);
  if (drafter)
    frontend.drafter.emplace(*drafter);
  frontend.adapterFolder = findAdapterAtHand(options.adapter);
  if (!options.randomWeightsSeed)
    llvm::consumeError(frontend.reader->openCheckpoint());
  if (!options.randomWeightsSeed && drafter)
    llvm::consumeError(frontend.drafter->reader->openCheckpoint());
  std::vector<std::string> files = frontend.inputFiles();
  if (!options.autotune && !options.tuningFile.empty())
    files.push_back(options.tuningFile);
  files.push_back(llvm::sys::fs::getMainExecutable("", nullptr));
  if (auto folder = llvm::expectedToOptional(findLinkInputs()))
    files.push_back(joinPath(*folder, "runtime.o"));
  llvm::transform(files, files.begin(), identifyFile);
  return {describeRequest(options, choices, source), digestOf(files), !options.randomWeightsSeed};
}

/// The key needs the weights in place, but a model that cannot compile is not worth the download.
llvm::Error fetchSources(const CompileOptions &options, const Choices &choices,
                         const ModelSource &source, std::optional<ModelSource> &drafter) {
  if (!source.snapshot && !options.hasDraftModel() && options.adapter.empty())
    return llvm::Error::success();
  Frontend frontend(options, choices, source);
  DIECAST_CHECK(frontend.readSettings());
  if (frontend.drafter)
    drafter = frontend.drafter->reader->source;
  for (const std::optional<ModelSource> &each : {std::optional(source), drafter})
    if (each && each->snapshot && !options.randomWeightsSeed)
      DIECAST_CHECK(hub::fetchWeights(*each->snapshot));
  return llvm::Error::success();
}

/// A folder, or a hub model as it was last fetched.
std::optional<ModelSource> locateAtHand(llvm::StringRef model) {
  return isPresent(model) ? llvm::expectedToOptional(locateModel(model, ""))
                          : locateDownloadedModel(model, "");
}

} // namespace

llvm::Expected<std::string> prepareRun(CompileOptions options, int device) {
  if (options.target.empty())
    options.target = pickTarget(options, device);
  // On the H100, an artifact that can speculate adds in another order than one that cannot.
  if (options.draft.empty() && options.target == "cpu")
    options.draft = "lookup";
  Choices choices;
  DIECAST_CHECK(readChoices(options).moveInto(choices));
  auto cache = ArtifactCache::open();
  if (!cache)
    return cache.takeError();

  // Asking the hub for a newer revision would take longer than all the rest of a start.
  std::optional<ModelSource> source = locateDownloadedModel(options.model, options.revision);
  std::optional<ModelSource> drafter =
      options.hasDraftModel() ? locateAtHand(options.draft) : std::nullopt;
  if (!source || !cache->has(keyOf(options, choices, *source, drafter))) {
    DIECAST_CHECK(locateModel(options.model, options.revision).moveInto(source));
    DIECAST_CHECK(fetchSources(options, choices, *source, drafter));
  }
  return cache->obtain(keyOf(options, choices, *source, drafter), [&](const std::string &path) {
    // The free memory is no part of the key, or an artifact would be compiled again and again.
    DIECAST_CHECK(chooseSizes(options, *source));
    options.output = path;
    return compile(options, *source);
  });
}

} // namespace diecast
