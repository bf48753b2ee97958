// A loaded model that takes any number of sequences through its slots, and scores token ids.
#pragma once

#include "runtime/engine/Runner.h"
#include "runtime/engine/Scheduler.h"

#include <functional>

namespace diecast::runtime {

/// Takes the logits of each position in turn.
using LogitsSink = std::function<Status(std::span<const float> logits)>;

/// Fails unless there are ids, all within the vocabulary and the context.
Status checkIds(const format::Manifest &manifest, std::span<const int32_t> ids);
/// The same, and the biases must name ids of the vocabulary.
Status checkRequest(const format::Manifest &manifest, std::span<const int32_t> prompt,
                    const Sampling &sampling);
Error explainNotANumber();
/// Fails if the sequence has ended for NaN logits or for its grammar.
Status checkFinish(const Sequence &sequence);

struct EngineOptions {
  /// The size of all page pools together. By default it is what fits and `sequences` can use.
  std::optional<uint64_t> kvMemory = {};
  /// By default, the batch.
  std::optional<int64_t> sequences = {};
  SchedulerOptions scheduling = {};
};

/// Only one thread at a time may use an engine.
class Engine {
public:
  /// The manifest, the plan, the device and the weights must outlive the engine.
  static Result<std::unique_ptr<Engine>> load(const format::Manifest &manifest,
                                              const format::Plan &plan, Device &device,
                                              WeightSource &weights, EngineOptions options = {});

  Result<std::shared_ptr<const Sequence>> submit(std::vector<int32_t> prompt, Sampling sampling,
                                                 Origin origin = {});
  /// Does nothing to a sequence that has finished.
  void cancel(const Sequence &sequence) { scheduler.cancel(sequence); }

  /// Queues a step, and takes in the oldest one's results: for each sequence, at most one token and
  /// the drafts that were accepted.
  /// Returns the sequences that changed. After a failure the engine is of no more use.
  Result<std::vector<std::shared_ptr<const Sequence>>> advance();
  bool isIdle() const { return unfinishedCount() == 0; }
  size_t unfinishedCount() const { return scheduler.waitingCount() + runningCount(); }
  size_t runningCount() const { return scheduler.runningCount(); }
  double cacheUsage() const { return scheduler.kvCache().usage(); }
  const SchedulerStats &stats() const { return scheduler.stats(); }

  /// The first `prefillCount` ids run as a prompt does, and the rest as a full batch decodes. The
  /// engine must be idle.
  Status score(std::span<const int32_t> ids, size_t prefillCount, const LogitsSink &sink);
  /// The same for the logits of a draft model or head. A head has the model's features for the
  /// first `prefillCount` ids and its own for the rest, and gives no row for the first id.
  Status scoreDrafter(std::span<const int32_t> ids, size_t prefillCount, const LogitsSink &sink);

private:
  Engine(const format::Manifest &manifest, const format::Plan &plan, Device &device,
         WeightSource &weights, std::span<const format::PoolSize> pools, SchedulerOptions options);

  Status beginScoring(std::span<const int32_t> ids);
  Status runAlone(Step step, KvCache::Lease &lease, int64_t length);
  Status takeScores();
  Status queueMasked(const Step &step);
  Status takeOldestStep();
  Status readLogits(format::BufferKind kind, size_t rows, const LogitsSink &sink);

  const format::Manifest &manifest;
  const format::Plan &plan;
  Device &device;
  Scheduler scheduler;
  Runner runner;
};

} // namespace diecast::runtime
