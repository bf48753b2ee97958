// Builds an artifact for each candidate, profiles them in turns, and picks for each kernel apart.
#include "compiler/driver/Autotune.h"

#include "compiler/artifact/Executable.h"
#include "compiler/artifact/MemoryFile.h"
#include "compiler/import/Settings.h"
#include "compiler/support/Failure.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Program.h"

#include <unistd.h>

namespace diecast {
namespace {

constexpr int64_t probePromptTokens = 512;
constexpr int64_t probeNewTokens = 17;
constexpr int probeRounds = 3;
/// Less than this is noise, and no reason to leave the schedule that was expected to be best.
constexpr double leastGain = 0.02;

/// One run of `bench`, and which of its kernels count.
struct Workload {
  int64_t promptTokens;
  int64_t newTokens;
  int64_t sequences;
  /// A key of the profile.
  std::string phase;
  /// What stands before a kernel's name in the name of its schedule.
  std::string prefix;
};

struct Probe {
  MemoryFile executable;
  Schedules schedules;
  std::vector<Workload> workloads;
  /// By schedule, had every launch been as fast as the fastest.
  std::map<std::string, double> seconds;
};

std::vector<Workload> listWorkloads(Target::Tuning tuning, const format::Manifest &manifest,
                                    const format::Plan &plan) {
  int64_t newTokens = std::min(probeNewTokens, manifest.context / 2);
  int64_t prompt = std::min(probePromptTokens, manifest.context - newTokens);
  std::vector<Workload> workloads;
  for (const format::Entry &entry : plan.entries) {
    if (entry.scores)
      continue;
    std::string prefix = tuning.namesEntries ? "step" + std::to_string(entry.tokens) + "/" : "";
    if (entry.tokens == entry.sequences) {
      workloads.push_back(
          {tuning.tunesAttention ? prompt : 1, newTokens, entry.tokens, "decode", prefix});
    } else {
      // As few prompts as fill the step.
      int64_t sequences =
          std::min<int64_t>(llvm::divideCeil(entry.tokens, manifest.context), entry.sequences);
      workloads.push_back({std::min(entry.tokens / sequences, manifest.context - 1), 1, sequences,
                           "prefill", prefix});
    }
  }
  return workloads;
}

llvm::Expected<Probe> buildProbe(mlir::ModuleOp model, const Target &target,
                                 const BackendOptions &options, const format::Manifest &manifest) {
  mlir::OwningOpRef<mlir::ModuleOp> module = model.clone();
  DIECAST_CHECK(target.lower(*module, options));
  Stopwatch unread;
  MachineCode code;
  DIECAST_CHECK(target.emitCode(module, model, options, unread).moveInto(code));
  auto file = MemoryFile::create();
  if (!file)
    return file.takeError();
  format::Plan plan = exportPlan(*module);
  DIECAST_CHECK(writeExecutable({manifest, plan, code, {}}, file->path()));
  return Probe{std::move(*file),
               exportSchedules(*module),
               listWorkloads(target.tuning(), manifest, plan),
               {}};
}

/// The text of the profile of one benchmark.
llvm::Expected<std::string> runProbe(const Probe &probe, const Workload &workload) {
  auto log = MemoryFile::create();
  if (!log)
    return log.takeError();
  std::array<int, 2> ends = {};
  if (pipe(ends.data()) != 0)
    return makeError("--autotune cannot open a pipe: {0}", llvm::errnoAsErrorCode().message());
  std::string path = probe.executable.path(), logPath = log->path(), failure;
  std::string prompt = "--prompt-tokens=" + std::to_string(workload.promptTokens);
  std::string concurrency = "--concurrency=" + std::to_string(workload.sequences);
  std::string steps = "--new-tokens=" + std::to_string(workload.newTokens);
  std::string variable = "DIECAST_PROFILE=/proc/self/fd/" + std::to_string(ends[1]);
  // The rest of the environment says where the driver is, and which card to use.
  llvm::SmallVector<llvm::StringRef> variables{variable};
  for (char **each = environ; *each; ++each)
    if (!llvm::StringRef(*each).starts_with("DIECAST_PROFILE="))
      variables.push_back(*each);
  llvm::sys::ProcessInfo child = llvm::sys::ExecuteNoWait(
      path, {path, "bench", prompt, steps, concurrency, "--temperature=0", "--repeats=1"},
      variables, {llvm::StringRef(), llvm::StringRef(), llvm::StringRef(logPath)}, 0, &failure);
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

llvm::Error timeProbe(Probe &probe, const Workload &workload) {
  std::string text;
  DIECAST_CHECK(runProbe(probe, workload).moveInto(text));
  llvm::json::Object profile;
  DIECAST_CHECK(parseJsonObject(text, "the profile of --autotune").moveInto(profile));
  std::map<std::string, double> totals;
  if (const llvm::json::Object *times = profile.getObject(workload.phase))
    for (const auto &[kernel, time] : *times) {
      auto field = [&](llvm::StringRef key) {
        return time.getAsObject()->getNumber(key).value_or(0);
      };
      totals[workload.prefix + llvm::StringRef(kernel).rsplit('_').first.str()] +=
          field("least_seconds") * field("launches");
    }
  for (const auto &[kernel, seconds] : totals) {
    double &least = probe.seconds.try_emplace(kernel, seconds).first->second;
    least = std::min(least, seconds);
  }
  return llvm::Error::success();
}

Schedules pickFastest(std::vector<Probe> &probes) {
  Schedules picked;
  double before = 0, after = 0;
  for (const auto &[kernel, expected] : probes.front().schedules) {
    // A kernel with few candidates repeats its first, which must not win by luck.
    Probe *best = &probes.front();
    double bar = best->seconds[kernel] * (1 - leastGain);
    for (Probe &probe : probes)
      if (probe.schedules[kernel] != expected && probe.seconds[kernel] < bar) {
        best = &probe;
        bar = probe.seconds[kernel];
      }
    picked[kernel] = best->schedules[kernel];
    before += probes.front().seconds[kernel];
    after += best->seconds[kernel];
  }
  printNote("tuned {0} kernels, which took {1:p1} of their untuned time", picked.size(),
            before > 0 ? after / before : 1);
  return picked;
}

} // namespace

llvm::Expected<Schedules> autotune(mlir::ModuleOp model, const Target &target,
                                   BackendOptions options, format::Manifest manifest) {
  // The least context that has room for a decode step.
  manifest.context = std::max<int64_t>(manifest.context, 4);
  if (!target.tuning().tunesAttention)
    manifest.context = std::min(manifest.context, probePromptTokens + probeNewTokens);
  manifest.randomWeightsSeed = 0;
  options.context = manifest.context;
  options.drafts = 0;
  options.schedules.clear();
  options.stopAfter.clear();
  int64_t count = target.tuning().candidateCount;
  printNote("timing {0} candidates; other work on this machine will disturb them", count);

  // Each is built when its first turn comes, so that a missing device shows at once.
  std::vector<Probe> probes;
  for (int64_t turn = 0; turn < probeRounds * count; ++turn) {
    if (turn < count) {
      options.candidate = turn;
      auto built = buildProbe(model, target, options, manifest);
      if (!built)
        return built.takeError();
      probes.push_back(std::move(*built));
    }
    Probe &probe = probes[turn % count];
    for (const Workload &workload : probe.workloads)
      DIECAST_CHECK(timeProbe(probe, workload));
  }
  return pickFastest(probes);
}

} // namespace diecast
