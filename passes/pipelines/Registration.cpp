// The pipelines as diecast-opt takes them, such as --llm-to-h100="batch=8 quant=int4".

#include "passes/pipelines/Stages.h"

#include "mlir/Pass/PassOptions.h"
#include "mlir/Pass/PassRegistry.h"

using namespace mlir;

namespace diecast {
namespace {

using llvm::cl::desc;
using llvm::cl::init;

template <typename Derived>
struct SharedFlags : PassPipelineOptions<Derived> {
  template <typename T>
  using Flag = detail::PassOptions::Option<T>;

  Flag<std::string> quant{*this, "quant", desc("int4, int8 or fp8"), init("none")};
  Flag<int64_t> group{*this, "group", desc("elements that share a scale; 0 for a row"), init(-1)};
  Flag<bool> mixed{*this, "mixed", desc("with int4: zero points, and more bits where needed")};
  Flag<int64_t> context{*this, "context", desc("positions in a sequence"), init(4096)};
  Flag<int64_t> batch{*this, "batch", desc("the most sequences in a step"), init(1)};
  Flag<int64_t> drafts{*this, "drafts", desc("the most drafts of a sequence in a step"), init(0)};
  Flag<std::string> stopAfter{*this, "stop-after", desc("the last pass to run")};
};

struct H100Flags : SharedFlags<H100Flags> {
  Flag<int64_t> smCount{*this, "sms", desc("SMs to tune for"), init(132)};
  Flag<int64_t> gpus{*this, "gpus", desc("1, 2, 4 or 8"), init(1)};

  Stages stages(PipelineOptions options) const {
    options.gpus = gpus;
    return h100Stages(options, smCount);
  }
};

struct CpuFlags : SharedFlags<CpuFlags> {
  Flag<bool> avx512{*this, "avx512", desc("use AVX-512")};
  Flag<bool> vnni{*this, "vnni", desc("use VNNI")};
  Flag<bool> bf16{*this, "bf16", desc("use AVX512-BF16")};

  Stages stages(const PipelineOptions &options) const {
    return cpuStages(options, {avx512, vnni, bf16});
  }
};

template <typename Flags>
void registerPipeline(StringRef name, StringRef description) {
  auto build = [](OpPassManager &manager, StringRef text,
                  function_ref<LogicalResult(const Twine &)> refuse) {
    Flags flags;
    if (failed(flags.parseFromString(text)))
      return failure();
    std::optional<format::QuantType> type = format::quantTypeNamed(flags.quant.getValue());
    if (!type)
      return refuse("quant must be none, int4, int8 or fp8");
    if (flags.context < 1 || flags.batch < 1)
      return refuse("context and batch must be 1 or more");
    PipelineOptions options{.quantType = *type,
                            .groupSize = flags.group < 0 ? infoOf(*type).usualGroupSize
                                                         : flags.group.getValue(),
                            .mixesFormats = flags.mixed,
                            .context = flags.context,
                            .batch = flags.batch,
                            .drafts = flags.drafts,
                            .stopAfter = flags.stopAfter};
    if (failed(addStages(manager, flags.stages(options), options)))
      return refuse("stop-after names no pass of this pipeline");
    return success();
  };
  registerPassPipeline(name, description, build, [](auto showOptions) { showOptions(Flags()); });
}

} // namespace

void registerPipelines() {
  registerPipeline<H100Flags>("llm-to-h100", "Takes an imported model to kernels for the H100");
  registerPipeline<CpuFlags>("llm-to-x86", "Takes an imported model to kernels for x86");
}

} // namespace diecast
