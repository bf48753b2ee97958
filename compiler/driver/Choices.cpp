// An option that would change nothing on the chosen target is refused, never ignored.
#include "compiler/driver/Choices.h"

#include "compiler/target/InstructionSet.h"

namespace diecast {

static llvm::Expected<std::unique_ptr<Target>> chooseH100(const CompileOptions &options) {
  if (!options.cpu.empty())
    return makeError("--cpu {0} is for --target cpu; add that, or leave it out", options.cpu);
  if (options.dtype == "f32")
    return makeError("--dtype f32 is not supported on the H100; use bf16 or f16, or --target cpu");
  if (options.gpus > 1 && options.autotune)
    return makeError("--autotune times kernels one by one, which several GPUs cannot do; leave it "
                     "out, or --gpus");
  return makeH100Target(options.smCount.value_or(format::Manifest().smCount));
}

static llvm::Expected<std::unique_ptr<Target>> chooseCpu(const CompileOptions &options) {
  if (options.smCount)
    return makeError("--sms is for --target h100; the executable takes --threads instead");
  if (options.gpus > 1)
    return makeError("--gpus is for --target h100; leave it out");
  if (options.emit == "ptx")
    return makeError("--emit ptx is for --target h100; use --emit llvm");
  if (!options.reportFile.empty())
    return makeError(
        "--report is for --target h100; for the CPU, `diecast check` gives the memory, "
        "and DIECAST_PROFILE the time of each kernel");
  format::CpuFeatures features;
  bool isNative = options.cpu.empty() || options.cpu == "native";
  DIECAST_CHECK((isNative ? detectCpu() : parseCpu(options.cpu)).moveInto(features));
  return makeCpuTarget(features);
}

llvm::Expected<Choices> readChoices(const CompileOptions &options) {
  Choices choices;
  choices.quantType = format::quantTypeNamed(options.quant).value_or(format::QuantType::None);
  if (options.groupSize.empty())
    choices.groupSize = infoOf(choices.quantType).usualGroupSize;
  else if (options.groupSize != "channel")
    choices.groupSize = std::stoi(options.groupSize);
  if (choices.quantType == format::QuantType::Fp8 && choices.groupSize % 128 != 0)
    return makeError("--quant fp8 takes --group-size channel or 128, not {0}", options.groupSize);
  if (choices.quantType == format::QuantType::None && !options.groupSize.empty())
    return makeError("--group-size is for quantized weights; add --quant int8 or int4");
  choices.mixesFormats = choices.quantType == format::QuantType::Int4 && options.groupSize.empty();
  if (options.calibration && choices.quantType != format::QuantType::Int4 &&
      choices.quantType != format::QuantType::Int8)
    return makeError("--calibrate is for quantizing to integers; add --quant int4 or int8");
  if ((options.calibration || !options.adapter.empty()) &&
      (options.randomWeightsSeed || !options.weightsFile.empty()))
    return makeError("{0} changes how a checkpoint is packed, and with {1} none is; leave one out",
                     options.calibration ? "--calibrate" : "--adapter",
                     options.randomWeightsSeed ? "--random-weights" : "--weights");
  if (options.draftTokens && !options.drafts())
    return makeError("--draft-tokens is for speculation; add --draft lookup or --draft MODEL");
  // With the sequence's own token, seven drafts fill the smallest tile of the tensor cores.
  choices.drafts = options.drafts() ? options.draftTokens.value_or(7) : 0;

  auto choose = options.target == "cpu" ? chooseCpu : chooseH100;
  DIECAST_CHECK(choose(options).moveInto(choices.target));
  if (!choices.target->supports(choices.quantType))
    return makeError("--quant {0} is for --target h100; use int8 or int4", options.quant);
  if (options.kvDtype == "fp8" && !choices.target->supportsFp8Cache())
    return makeError("--kv-dtype fp8 is for --target h100; leave it out for the {0}",
                     choices.target->title());
  return choices;
}

} // namespace diecast
