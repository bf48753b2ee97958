// Writing text is ordinary generation. Probing makes each launch by itself, and pages the weights
// in and out around it.
#include "runtime/probe/Probe.h"

#include "runtime/cpu/CpuDevice.h"
#include "runtime/engine/Engine.h"
#include "runtime/support/Mapping.h"

#include <list>
#include <numeric>
#include <sys/mman.h>
#include <unistd.h>

namespace diecast::runtime {
namespace {

using format::BufferKind;

/// Addresses for the weights, with no memory behind them until they are written.
class UnloadedWeights final : public WeightSource {
public:
  Status read(const format::Buffer &weight, uint64_t, std::span<uint8_t>) const override {
    return Error{"internal error: " + weight.name + " is read before it is loaded"};
  }

  Result<const uint8_t *> map(const format::Buffer &weight) override {
    auto mapping = Mapping::anonymous(weight.bytes, /*hugePages=*/true);
    DIECAST_TRY(mapping);
    return {mappings.emplace_back(std::move(*mapping)).bytes().data()};
  }

private:
  std::list<Mapping> mappings;
};

/// Gives back the whole pages within a buffer.
void releaseMemory(DeviceAddress address, uint64_t bytes) {
  auto page = static_cast<uint64_t>(getpagesize());
  uint64_t first = (address + page - 1) / page * page, end = (address + bytes) / page * page;
  if (first < end)
    madvise(reinterpret_cast<void *>(first), end - first, MADV_DONTNEED);
}

/// Each prompt takes a slot, and pages of its own in each pool.
Step stepOfPrompts(const format::Plan &plan, const TokenRuns &prompts,
                   std::vector<format::PoolSize> &pools) {
  for (const format::Buffer &buffer : plan.buffers)
    if (buffer.kind == BufferKind::PageTables)
      pools.push_back({{.window = buffer.window}});
  Step step{&plan.entries.front()};
  for (int32_t slot = 0; slot < std::ssize(prompts); ++slot) {
    const std::vector<int32_t> &ids = prompts[slot];
    step.starts.push_back({.slot = slot, .ids = ids, .promptTokens = ids.size()});
    step.segments.push_back({.slot = slot, .ids = ids, .promptTokens = std::ssize(ids)});
    for (format::PoolSize &pool : pools) {
      std::vector<int32_t> pages(format::pagesFor(std::ssize(ids)));
      std::iota(pages.begin(), pages.end(), pool.pages);
      pool.pages += std::ssize(pages);
      step.tableChanges.push_back({pool.retention.window, slot, 0, std::move(pages)});
    }
  }
  return step;
}

} // namespace

Result<TokenRuns> continuePrompts(const format::Manifest &manifest, const format::Plan &plan,
                                  const format::CpuKernel *kernels, const std::string &weightsPath,
                                  const TokenRuns &prompts,
                                  const std::function<void(size_t)> &onStep) {
  auto weights = openWeightsFile(weightsPath, manifest, plan);
  DIECAST_TRY(weights);
  auto device = openCpuDevice(kernels, plan, {});
  DIECAST_TRY(device);
  auto loaded = Engine::load(manifest, plan, **device, **weights);
  DIECAST_TRY(loaded);
  Engine &engine = **loaded;
  std::vector<std::shared_ptr<const Sequence>> sequences;
  for (const std::vector<int32_t> &prompt : prompts) {
    auto sequence =
        engine.submit(prompt, {.temperature = 1, .seed = sequences.size(), .ignoreEos = true});
    DIECAST_TRY(sequence);
    sequences.push_back(*sequence);
  }
  while (!engine.isIdle()) {
    DIECAST_TRY(engine.advance());
    size_t tokens = 0;
    for (const auto &sequence : sequences)
      tokens += sequence->ids.size();
    onStep(tokens);
  }
  TokenRuns runs;
  for (const auto &sequence : sequences) {
    DIECAST_TRY(checkFinish(*sequence));
    runs.push_back(sequence->ids);
  }
  return runs;
}

Status probeLayers(const format::Plan &plan, const format::CpuKernel *kernels,
                   const TokenRuns &prompts, size_t launchCount, const ProbeHooks &hooks) {
  auto device = openCpuDevice(kernels, plan, {});
  DIECAST_TRY(device);
  UnloadedWeights weights;
  Runner runner(plan, **device, weights);
  std::vector<format::PoolSize> pools;
  Step step = stepOfPrompts(plan, prompts, pools);
  DIECAST_TRY(runner.executor.load(pools));
  DIECAST_TRY(runner.upload(step));

  std::vector<format::Entry> singles(launchCount);
  std::vector<size_t> usesLeft(plan.buffers.size());
  for (size_t index = 0; index < launchCount; ++index) {
    singles[index].launches = {step.entry->launches[index]};
    for (const format::Argument &argument : step.entry->launches[index].arguments)
      ++usesLeft[argument.buffer];
  }
  std::vector<bool> isLoaded(plan.buffers.size());
  for (size_t index = 0; index < launchCount; ++index) {
    const std::vector<format::Argument> &arguments = step.entry->launches[index].arguments;
    std::vector<const void *> addresses;
    for (const format::Argument &argument : arguments) {
      auto *memory =
          reinterpret_cast<uint8_t *>(runner.executor.placement(argument.buffer).address);
      addresses.push_back(memory + argument.offset);
      if (plan.buffers[argument.buffer].kind == BufferKind::Weight && !isLoaded[argument.buffer])
        DIECAST_TRY(hooks.load(plan.buffers[argument.buffer], memory));
      isLoaded[argument.buffer] = true;
    }
    DIECAST_TRY(runner.executor.launch(singles[index], Phase::Prefill));
    DIECAST_TRY(hooks.inspect(index, addresses));
    for (const format::Argument &argument : arguments) {
      const format::Buffer &buffer = plan.buffers[argument.buffer];
      Placement placement = runner.executor.placement(argument.buffer);
      if (--usesLeft[argument.buffer] == 0 &&
          (buffer.kind == BufferKind::Weight || buffer.kind == BufferKind::Cache))
        releaseMemory(placement.address, buffer.bytes * placement.pages);
    }
  }
  return ok();
}

} // namespace diecast::runtime
