// Builds an artifact for each candidate, profiles them in turns, and picks for each matmul apart.
#include "compiler/driver/Autotune.h"

#include "compiler/artifact/Executable.h"
#include "compiler/artifact/MemoryFile.h"
#include "compiler/import/Settings.h"
#include "compiler/support/Failure.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Program.h"

#include <set>
#include <unistd.h>

namespace diecast {
namespace {

constexpr int64_t probePromptTokens = 512;
constexpr int64_t probeNewTokens = 17;
constexpr int probeRounds = 3;
/// Less than this is noise, and no reason to leave the schedule that was expected to be best.
constexpr double leastGain = 0.02;

struct Probe {
  MemoryFile executable;
  MatmulSchedules schedules;
  /// By matmul, had every launch been as fast as the fastest.
  std::map<std::string, double> seconds;
};

llvm::Expected<Probe> buildProbe(mlir::ModuleOp model, const BackendOptions &options,
                                 const format::Manifest &manifest) {
  mlir::OwningOpRef<mlir::ModuleOp> module = model.clone();
  DIECAST_CHECK(runPasses(*module, options));
  std::string object;
  DIECAST_CHECK(emitObject(*module).moveInto(object));
  auto file = MemoryFile::create();
  if (!file)
    return file.takeError();
  DIECAST_CHECK(writeExecutable(
      {manifest, exportPlan(*module), llvm::arrayRefFromStringRef(object), {}}, file->path()));
  return Probe{std::move(*file), exportSchedules(*module), {}};
}

/// The text of the profile of one benchmark.
llvm::Expected<std::string> runProbe(const Probe &probe, int64_t promptTokens, int64_t newTokens,
                                     int64_t sequences) {
  auto log = MemoryFile::create();
  if (!log)
    return log.takeError();
  std::array<int, 2> ends = {};
  if (pipe(ends.data()) != 0)
    return makeError("--autotune cannot open a pipe: {0}", llvm::errnoAsErrorCode().message());
  std::string path = probe.executable.path(), logPath = log->path(), failure;
  std::string prompt = "--prompt-tokens=" + std::to_string(promptTokens);
  std::string concurrency = "--concurrency=" + std::to_string(sequences);
  std::string steps = "--new-tokens=" + std::to_string(newTokens);
  std::string variable = "DIECAST_PROFILE=/proc/self/fd/" + std::to_string(ends[1]);
  llvm::sys::ProcessInfo child = llvm::sys::ExecuteNoWait(
      path, {path, "bench", prompt, steps, concurrency, "--temperature=0", "--repeats=1"},
      {{variable}}, {llvm::StringRef(), llvm::StringRef(), llvm::StringRef(logPath)}, 0, &failure);
  close(ends[1]);
  llvm::SmallString<0> profile;
  llvm::Error unread = llvm::sys::fs::readNativeFileToEOF(ends[0], profile);
  close(ends[0]);
  bool succeeded = child.Pid != 0 && llvm::sys::Wait(child, std::nullopt, &failure).ReturnCode == 0;
  DIECAST_CHECK(std::move(unread));
  if (succeeded)
    return std::string(profile);
  failure += llvm::expectedToOptional(log->read()).value_or("");
  return makeError("--autotune could not run the model on this machine: {0}",
                   llvm::StringRef(failure).trim());
}

/// One sequence times prefill and its own decode step. More time only theirs.
llvm::Error timeProbe(Probe &probe, int64_t context, int64_t sequences) {
  int64_t newTokens = std::min(probeNewTokens, context / 2);
  std::string text;
  DIECAST_CHECK(runProbe(probe, sequences == 1 ? context - newTokens : 1, newTokens, sequences)
                    .moveInto(text));
  llvm::json::Object profile;
  DIECAST_CHECK(parseJsonObject(text, "the profile of --autotune").moveInto(profile));
  std::map<std::string, double> totals;
  for (const auto &[entry, kernels] : profile)
    if (const llvm::json::Object *times = kernels.getAsObject();
        times && (sequences == 1 || entry == "decode"))
      for (const auto &[kernel, time] : *times) {
        auto field = [&](llvm::StringRef key) {
          return time.getAsObject()->getNumber(key).value_or(0);
        };
        totals[llvm::StringRef(kernel).rsplit('_').first.str()] +=
            field("least_seconds") * field("launches");
      }
  for (const auto &[matmul, seconds] : totals) {
    double &least = probe.seconds.try_emplace(matmul, seconds).first->second;
    least = std::min(least, seconds);
  }
  return llvm::Error::success();
}

MatmulSchedules pickFastest(std::vector<Probe> &probes) {
  MatmulSchedules picked;
  double before = 0, after = 0;
  for (const auto &[matmul, expected] : probes.front().schedules) {
    // A matmul with few candidates repeats its first, which must not win by luck.
    Probe *best = &probes.front();
    double bar = best->seconds[matmul] * (1 - leastGain);
    for (Probe &probe : probes)
      if (probe.schedules[matmul] != expected && probe.seconds[matmul] < bar) {
        best = &probe;
        bar = probe.seconds[matmul];
      }
    picked[matmul] = best->schedules[matmul];
    before += probes.front().seconds[matmul];
    after += best->seconds[matmul];
  }
  printNote("tuned {0} matmuls, which took {1:p1} of their untuned time", picked.size(),
            before > 0 ? after / before : 1);
  return picked;
}

} // namespace

llvm::Expected<MatmulSchedules> autotune(mlir::ModuleOp model, BackendOptions options,
                                         format::Manifest manifest) {
  // The least context that has room for a decode step.
  manifest.context = std::clamp<int64_t>(manifest.context, 4, probePromptTokens + probeNewTokens);
  manifest.randomWeightsSeed = 0;
  options.context = manifest.context;
  options.schedules.clear();
  options.stopAfter.clear();
  printNote("timing {0} candidates; other work on this machine will disturb them", candidateLimit);

  std::vector<Probe> probes;
  for (options.candidate = 0; options.candidate < candidateLimit; ++options.candidate) {
    auto probe = buildProbe(model, options, manifest);
    if (!probe)
      return probe.takeError();
    probes.push_back(std::move(*probe));
  }
  for (int round = 0; round < probeRounds; ++round)
    for (Probe &probe : probes)
      for (int64_t sequences : std::set<int64_t>{1, manifest.batch})
        DIECAST_CHECK(timeProbe(probe, manifest.context, sequences));
  return pickFastest(probes);
}

} // namespace diecast
