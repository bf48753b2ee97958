// Joins the measurements of Autotune.h to the storage of TuningFile.h.
#include "compiler/driver/Tuner.h"

#include "compiler/driver/Autotune.h"
#include "compiler/support/Failure.h"

namespace diecast {

/// Such as "avx512+vnni int4-32", or "h100/132 bf16" for that many SMs.
static std::string nameSection(const Target &target, format::WeightFormat matrices) {
  std::string name = llvm::formatv("{0} {1}", target.variant(), matrices.name());
  if (matrices.isQuantized())
    name += matrices.groupSize == 0 ? "-channel" : "-" + std::to_string(matrices.groupSize);
  return name;
}

llvm::Error Tuner::open() {
  const std::string &path = options.tuningFile;
  if (path.empty())
    return llvm::Error::success();
  if (path == options.output || path == options.output + std::string(format::weightsSuffix))
    return makeError("--tuning {0} is also an output; choose another name", path);
  if (!options.autotune || isPresent(path))
    DIECAST_CHECK(TuningFile::read(path).moveInto(file));
  if (!options.autotune)
    return llvm::Error::success();
  auto created = OutputFile::create(path);
  if (!created)
    return created.takeError();
  output.emplace(std::move(*created));
  return llvm::Error::success();
}

llvm::Expected<Schedules> Tuner::choose(const Frontend &frontend, const Target &target,
                                        const BackendOptions &backend) {
  section = nameSection(target, frontend.manifest.matrices);
  if (options.autotune) {
    mlir::OwningOpRef<mlir::ModuleOp> cut;
    DIECAST_CHECK(frontend.reader->cutDown(frontend.model).moveInto(cut));
    frontend.markStoredFormats(*cut);
    frontend.markCacheType(*cut);
    Schedules fastest;
    DIECAST_CHECK(autotune(*cut, target, backend, frontend.manifest).moveInto(fastest));
    file.update(section, fastest);
  }
  if (output)
    DIECAST_CHECK(file.write(*output));
  Schedules schedules = file.schedules(section);
  if (schedules.empty() && !options.tuningFile.empty())
    return makeError("{0} has no schedules for {1}; add --autotune to measure them",
                     options.tuningFile, section);
  return schedules;
}

void Tuner::noteUntuned(mlir::ModuleOp module) const {
  if (options.tuningFile.empty())
    return;
  Schedules tuned = file.schedules(section);
  for (const auto &[kernel, schedule] : exportSchedules(module))
    if (!tuned.contains(kernel))
      printNote("{0} has no schedule for {1}, which keeps its default", options.tuningFile, kernel);
    else if (tuned[kernel] != schedule)
      printNote("the schedule for {1} in {0} does not fit, so that keeps its default; correct or "
                "remove it",
                options.tuningFile, kernel);
}

} // namespace diecast
