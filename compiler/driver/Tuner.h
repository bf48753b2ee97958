// What `--autotune` and `--tuning` make of one compilation.
#pragma once

#include "compiler/driver/Target.h"
#include "compiler/driver/TuningFile.h"
#include "compiler/import/Import.h"

namespace diecast {

class Tuner {
public:
  explicit Tuner(const CompileOptions &options) : options(options) {}

  /// Reads the tuning file and starts its draft, so that a fault shows before any long work.
  llvm::Error open();
  /// Times the candidates, or looks the schedules up. `config` is null for hand-written MLIR.
  llvm::Expected<Schedules> choose(const ImportedModel &model, const DecoderConfig *config,
                                   const BackendOptions &backend, const format::Manifest &manifest);
  /// Names the kernels of a compiled module that the file has no fitting schedule for.
  void noteUntuned(mlir::ModuleOp module) const;
  /// The new tuning file, for the caller to publish; null if there is none.
  OutputFile *draft() { return output ? &*output : nullptr; }

private:
  const CompileOptions &options;
  TuningFile file;
  std::string section;
  std::optional<OutputFile> output;
};

} // namespace diecast
