// Reads the options that say which machine an artifact is for, and how its matrices are stored.
#pragma once

#include "compiler/driver/Compile.h"
#include "runtime/format/Cpu.h"

namespace diecast {

struct Target {
  /// Absent for the H100.
  std::optional<format::CpuFeatures> cpu;
  int64_t smCount = 132;
  /// 8 or 4 to quantize, and else 0.
  int64_t weightBits = 0;
  bool weightsAreFloat = false;
  /// 0 for a whole row, and when not quantizing.
  int64_t groupSize = 0;
};

/// Refuses options that the target has no use for.
llvm::Expected<Target> chooseTarget(const CompileOptions &options);

/// Reads a value of --cpu other than "native", such as "avx512+vnni".
llvm::Expected<format::CpuFeatures> parseCpu(llvm::StringRef text);
std::string spell(format::CpuFeatures features);

} // namespace diecast
