// The file in which `--tuning` keeps schedules; docs/internals/formats.md describes it.
#pragma once

#include "compiler/backend/Backend.h"
#include "compiler/weights/OutputFile.h"

namespace diecast {

/// A file holds a section for each device and format of matrices that was tuned.
class TuningFile {
public:
  static llvm::Expected<TuningFile> read(llvm::StringRef path);

  Schedules schedules(const std::string &section) const;
  /// Schedules of other sections and other kernels stay.
  void update(const std::string &section, const Schedules &schedules);
  llvm::Error write(OutputFile &output) const;

private:
  std::map<std::string, Schedules> sections;
};

} // namespace diecast
