// ptxas runs as a child process, on files in memory.
#include "compiler/artifact/Ptxas.h"

#include "compiler/artifact/Installation.h"
#include "compiler/artifact/MemoryFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/VersionTuple.h"

namespace diecast {
namespace {

/// A line of the log that tells of slow code.
struct SlowCode {
  /// Empty if the log does not say.
  std::string kernel;
  std::string text;
};

struct Assembly {
  std::string cubin;
  std::vector<std::string> kernels;
  llvm::StringMap<int64_t> registers;
  std::vector<SlowCode> faults;

  void readLog(llvm::StringRef log) {
    llvm::StringRef previous;
    for (llvm::StringRef line : llvm::split(log, '\n')) {
      line = line.trim();
      llvm::StringRef owner =
          std::exchange(previous, line).split("Function properties for ").second;
      if (line.contains("Compiling entry function '"))
        kernels.push_back(line.split('\'').second.split('\'').first.str());
      else if (line.contains(": Used ") && !kernels.empty())
        line.split(": Used ").second.consumeInteger(10, registers[kernels.back()]);
      else if (line.contains("(C75"))
        faults.push_back({"", line.split(':').second.trim().str()});
      else if (line.contains("bytes stack frame") &&
               line != "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads")
        faults.push_back({owner.str(), line.str()});
    }
  }
};

/// Runs ptxas, which is the first word, and returns what it prints.
llvm::Expected<std::string> outputOf(llvm::ArrayRef<llvm::StringRef> words) {
  auto logFile = MemoryFile::create();
  if (!logFile)
    return logFile.takeError();
  std::string logPath = logFile->path();
  std::string failure;
  int status = llvm::sys::ExecuteAndWait(
      words.front(), words, std::nullopt,
      {llvm::StringRef(), llvm::StringRef(logPath), llvm::StringRef(logPath)}, 0, 0, &failure);

  auto log = logFile->read();
  constexpr size_t shownBytes = 4000;
  if (log && status != 0)
    return llvm::createStringError(words.front() + " failed: " + failure + "\n" +
                                   llvm::StringRef(*log).take_front(shownBytes).trim());
  return log;
}

/// An older ptxas cannot read the PTX. An artifact admits drivers of CUDA 12, which may refuse the
/// code of a newer one.
llvm::Error checkRelease(llvm::StringRef ptxas) {
  auto text = outputOf({ptxas, "--version"});
  if (!text)
    return text.takeError();
  llvm::StringRef release = llvm::StringRef(*text).split(", release ").second.split(',').first;
  if (llvm::VersionTuple version; !version.tryParse(release) &&
                                  version >= llvm::VersionTuple(12, 4) && version.getMajor() == 12)
    return llvm::Error::success();
  return llvm::createStringError(
      ptxas + (release.empty() ? " is not NVIDIA's ptxas" : " is from CUDA ") + release +
      "; name the ptxas of CUDA 12.4 to 12.9 in DIECAST_PTXAS, so that the code loads on every "
      "driver from 550");
}

/// Assembles one kernel, or all of them if `kernel` is empty.
llvm::Expected<Assembly> runPtxas(llvm::StringRef ptxas, const MemoryFile &input,
                                  llvm::StringRef kernel) {
  auto output = MemoryFile::create();
  if (!output)
    return output.takeError();
  std::string inputPath = input.path();
  std::string outputPath = output->path();
  std::vector<llvm::StringRef> words = {ptxas, "-arch=sm_90a", "-v", inputPath, "-o", outputPath};
  if (!kernel.empty())
    words.insert(words.end(), {"--entry", kernel});
  auto log = outputOf(words);
  if (!log)
    return log.takeError();
  auto cubin = output->read();
  if (!cubin)
    return cubin.takeError();
  if (!llvm::StringRef(*cubin).starts_with("\177ELF"))
    return llvm::createStringError(ptxas + " wrote no code; check that it is NVIDIA's ptxas");

  Assembly assembly{std::move(*cubin), {}, {}, {}};
  assembly.readLog(*log);
  return assembly;
}

} // namespace

llvm::Expected<std::string> assemblePtx(llvm::StringRef ptx, llvm::StringMap<int64_t> *registers) {
  auto ptxas = findPtxas();
  if (!ptxas)
    return ptxas.takeError();
  if (llvm::Error error = checkRelease(*ptxas))
    return error;
  auto input = MemoryFile::create(ptx);
  if (!input)
    return input.takeError();
  auto whole = runPtxas(*ptxas, *input, "");
  if (!whole)
    return whole.takeError();
  if (registers)
    *registers = whole->registers;
  if (whole->faults.empty())
    return std::move(whole->cubin);

  std::vector<SlowCode> faults;
  // Some notes name no kernel, and then each kernel is assembled again by itself.
  if (llvm::any_of(whole->faults, [](const SlowCode &fault) { return fault.kernel.empty(); })) {
    for (const std::string &kernel : whole->kernels) {
      auto alone = runPtxas(*ptxas, *input, kernel);
      if (!alone)
        return alone.takeError();
      for (const SlowCode &fault : alone->faults)
        faults.push_back({kernel, fault.text});
    }
  }
  std::vector<std::string> lines, kernels;
  for (const SlowCode &fault : faults.empty() ? whole->faults : faults) {
    lines.push_back(fault.kernel.empty() ? fault.text : fault.kernel + ": " + fault.text);
    if (!fault.kernel.empty() && !llvm::is_contained(kernels, fault.kernel))
      kernels.push_back(fault.kernel);
  }
  return llvm::make_error<SlowKernels>(
      "ptxas would make slow code of these kernels, which is a fault in "
      "Diecast; please report it with the model's config.json:\n  " +
          llvm::join(lines, "\n  "),
      std::move(kernels));
}

} // namespace diecast
