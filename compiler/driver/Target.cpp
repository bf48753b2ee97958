// An option that would change nothing on the chosen target is refused, never ignored.
#include "compiler/driver/Target.h"

#include "compiler/support/Failure.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"

namespace diecast {

llvm::Expected<format::CpuFeatures> parseCpu(llvm::StringRef text) {
  llvm::SmallVector<llvm::StringRef> words;
  text.split(words, '+');
  format::CpuFeatures features{.avx512 = words.front() == "avx512",
                               .vnni = llvm::is_contained(words, "vnni"),
                               .bf16 = llvm::is_contained(words, "bf16")};
  if ((!features.avx512 && words.front() != "avx2") ||
      std::ssize(words) != 1 + features.vnni + features.bf16)
    return makeError("'{0}' is not native, avx2[+vnni] or avx512[+vnni][+bf16]", text);
  if (features.bf16 && !features.avx512)
    return makeError("+bf16 needs avx512");
  return features;
}

std::string spell(format::CpuFeatures features) {
  return std::string(features.avx512 ? "avx512" : "avx2") + (features.vnni ? "+vnni" : "") +
         (features.bf16 ? "+bf16" : "");
}

static llvm::Expected<format::CpuFeatures> detectCpu() {
  // LLVM leaves out what the operating system has not enabled.
  llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  auto has = [&](auto... names) { return (host.lookup(names) && ...); };
  if (!has("avx2", "fma", "f16c"))
    return makeError("this processor lacks AVX2, FMA or F16C, which --target cpu needs; to compile "
                     "for another, give --cpu avx2 or avx512");
  bool avx512 = has("avx512f", "avx512bw", "avx512dq", "avx512vl");
  return format::CpuFeatures{.avx512 = avx512,
                             .vnni = has(avx512 ? "avx512vnni" : "avxvnni"),
                             .bf16 = avx512 && has("avx512bf16")};
}

static llvm::Expected<Target> chooseH100(const CompileOptions &options) {
  if (!options.cpu.empty())
    return makeError("--cpu {0} is for --target cpu; add that, or leave it out", options.cpu);
  if (options.dtype == "f32")
    return makeError("--dtype f32 is not supported on the H100; use bf16 or f16, or --target cpu");
  Target target;
  target.smCount = options.smCount.value_or(target.smCount);
  return target;
}

static llvm::Expected<Target> chooseCpu(const CompileOptions &options) {
  if (options.smCount)
    return makeError("--sms is for --target h100; the executable takes --threads instead");
  if (options.quant == "fp8")
    return makeError("--quant fp8 is for --target h100; use int8 or int4");
  if (options.emit == "ptx")
    return makeError("--emit ptx is for --target h100; use --emit llvm");
  Target target;
  bool isNative = options.cpu.empty() || options.cpu == "native";
  DIECAST_CHECK((isNative ? detectCpu() : parseCpu(options.cpu)).moveInto(target.cpu));
  return target;
}

llvm::Expected<Target> chooseTarget(const CompileOptions &options) {
  if (options.quant == "fp8" && (options.groupSize == "32" || options.groupSize == "64"))
    return makeError("--quant fp8 takes --group-size channel or 128, not {0}", options.groupSize);
  if (options.quant == "none" && !options.groupSize.empty())
    return makeError("--group-size is for quantized weights; add --quant int8 or int4");
  Target target;
  DIECAST_CHECK(
      (options.target == "cpu" ? chooseCpu(options) : chooseH100(options)).moveInto(target));
  if (options.quant == "none")
    return target;
  target.weightBits = options.quant == "int4" ? 4 : 8;
  target.weightsAreFloat = options.quant == "fp8";
  if (options.groupSize.empty())
    target.groupSize = target.weightsAreFloat ? 0 : 32;
  else if (options.groupSize != "channel")
    target.groupSize = std::stoi(options.groupSize);
  return target;
}

} // namespace diecast
