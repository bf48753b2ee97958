// Which instructions this processor has, and whether they suffice for an artifact's kernels.
#pragma once

#include "runtime/format/Cpu.h"
#include "runtime/support/Result.h"

#include <string>
#include <string_view>

namespace diecast::runtime {

struct Processor {
  std::string name;
  /// With FMA and F16C.
  bool avx2 = false;
  bool avxVnni = false;
  /// F, BW, DQ and VL.
  bool avx512 = false;
  bool avx512Vnni = false;
  bool avx512Bf16 = false;
  /// Whether the operating system saves these registers.
  bool ymmEnabled = false;
  bool zmmEnabled = false;

  static Processor detect();

  /// Hides features, given with commas between them: avx2, avx512, vnni or bf16.
  Status disable(std::string_view names);

  /// Fails with the cause and the remedy unless kernels that use `features` can run.
  Status check(format::CpuFeatures features) const;
};

/// Such as "avx512+vnni+bf16".
std::string describeInstructionSet(format::CpuFeatures features);

} // namespace diecast::runtime
