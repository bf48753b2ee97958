// A loaded model that generates and scores token ids, one sequence at a time.
#pragma once

#include "runtime/engine/Executor.h"
#include "runtime/engine/PagePool.h"
#include "runtime/format/Manifest.h"

#include <functional>
#include <limits>
#include <memory>
#include <optional>

namespace diecast::runtime {

struct Sampling {
  /// The end of the context lowers this.
  int64_t maxTokens = std::numeric_limits<int64_t>::max();
  double temperature = 0;
  uint64_t seed = 0;
  bool ignoreEos = false;
};

enum class Finish : uint8_t { Eos, Length, Cancelled };

/// Takes each new token but a stopping EOS, and says whether to go on.
using TokenSink = std::function<Result<bool>(int32_t token)>;
/// Takes the logits of each position in turn.
using LogitsSink = std::function<Status(std::span<const float> logits)>;

/// Fails unless there are ids, all within the vocabulary and the context.
Status checkIds(const format::Manifest &manifest, std::span<const int32_t> ids);

class Engine {
public:
  /// `kvMemory` is the size of the page pool; by default it holds one whole sequence. The manifest,
  /// the plan, the device and the weights must outlive the engine.
  static Result<Engine> load(const format::Manifest &manifest, const format::Plan &plan,
                             Device &device, WeightSource &weights,
                             std::optional<uint64_t> kvMemory = std::nullopt);

  Result<Finish> generate(std::span<const int32_t> prompt, const Sampling &sampling,
                          const TokenSink &sink);

  /// The first `prefillCount` ids go through prefill kernels and the rest through decode steps.
  Status score(std::span<const int32_t> ids, size_t prefillCount, const LogitsSink &sink);

private:
  Engine(const format::Manifest &manifest, const format::Plan &plan, Device &device,
         WeightSource &weights, size_t pageCount)
      : manifest(manifest), plan(plan), device(device), executor(plan, device, weights),
        pool(pageCount) {}

  const format::Entry &chooseEntry(format::EntryKind kind, size_t tokens) const;
  Status writePageTable(const PagePool::Lease &lease);
  /// Queues as many of the ids from `position` on as one entry takes, and returns that count.
  Result<size_t> queueChunk(format::EntryKind kind, std::span<const int32_t> ids, size_t position,
                            format::SequenceState state);
  Result<Finish> decode(int32_t drawLimit, const TokenSink &sink);
  Status readLogits(format::BufferKind kind, size_t rows, const LogitsSink &sink);

  const format::Manifest &manifest;
  const format::Plan &plan;
  Device &device;
  Executor executor;
  PagePool pool;
};

} // namespace diecast::runtime
