// A loaded model that takes any number of sequences through its slots, and scores token ids.
#pragma once

#include "runtime/engine/Scoring.h"
#include "runtime/engine/Slots.h"
#include "runtime/format/Manifest.h"

#include <deque>
#include <functional>

namespace diecast::runtime {

enum class Finish : uint8_t { Eos, Length, Cancelled, NotANumber };

/// A request, as far as it has come.
struct Sequence {
  /// The prompt, and then each new token but a stopping EOS.
  std::vector<int32_t> ids;
  size_t promptTokens = 0;
  /// How many of the prompt's tokens did not need prefill.
  size_t cachedTokens = 0;
  /// If they were asked for: for each new token, and then for a stopping EOS.
  std::vector<Logprobs> logprobs;
  /// If they were asked for: for each token of the prompt but the first.
  std::vector<Logprobs> promptLogprobs;
  std::optional<Finish> finish;

  std::span<const int32_t> newIds() const { return std::span(ids).subspan(promptTokens); }
};

/// Takes the logits of each position in turn.
using LogitsSink = std::function<Status(std::span<const float> logits)>;

/// Fails unless there are ids, all within the vocabulary and the context.
Status checkIds(const format::Manifest &manifest, std::span<const int32_t> ids);
/// The same, and the biases must name ids of the vocabulary.
Status checkRequest(const format::Manifest &manifest, std::span<const int32_t> prompt,
                    const Sampling &sampling);
Error explainNotANumber();

struct EngineOptions {
  /// The size of the page pool. By default it is what fits and `sequences` can use.
  std::optional<uint64_t> kvMemory = {};
  /// By default, the batch.
  std::optional<int64_t> sequences = {};
  bool reusesPrefixes = true;
  /// Whether running sequences get decode steps between the chunks of new prompts.
  bool interleaves = true;
};

/// Only one thread at a time may use an engine.
class Engine {
public:
  /// The manifest, the plan, the device and the weights must outlive the engine.
  static Result<std::unique_ptr<Engine>> load(const format::Manifest &manifest,
                                              const format::Plan &plan, Device &device,
                                              WeightSource &weights, EngineOptions options = {});

  /// Sequences start in the order of these calls, each once it has a slot and its pages.
  Result<std::shared_ptr<const Sequence>> submit(std::vector<int32_t> prompt, Sampling sampling);
  /// Does nothing to a sequence that has finished.
  void cancel(const Sequence &sequence);

  /// Queues a step, and takes in the oldest one's results: at most one token for each sequence.
  /// After a failure the engine is of no more use.
  Status advance();
  bool isIdle() const { return waiting.empty() && running.empty(); }
  bool hasWaiting() const { return !waiting.empty(); }
  size_t runningCount() const { return running.size(); }

  /// The first `prefillCount` ids go through prefill kernels and the rest through decode steps. The
  /// engine must be idle.
  Status score(std::span<const int32_t> ids, size_t prefillCount, const LogitsSink &sink);

private:
  struct Job : Sequence {
    Sampling sampling;
    int64_t drawLimit = 0;
    int32_t slot = -1;
    std::unique_ptr<PagePool::Lease> lease;
    /// The positions and draws that have been queued.
    size_t position = 0;
    int64_t draws = 0;
    /// The position of the first row of the Scores.
    size_t scoresFrom = 0;

    bool isScoring() const {
      return sampling.scoresPrompt && promptLogprobs.size() + 1 < promptTokens;
    }
  };
  using Jobs = std::vector<std::shared_ptr<Job>>;

  /// A launch whose results the host has yet to take in.
  struct Step {
    Device::Marker end;
    /// Those that it draws a token for.
    Jobs jobs;
  };

  Engine(const format::Manifest &manifest, const format::Plan &plan, Device &device,
         WeightSource &weights, EngineOptions options, size_t pageCount);

  void admit();
  /// False if there was nothing to queue.
  Result<bool> queueStep();
  Status queueChunk(const std::shared_ptr<Job> &job);
  Status queueScores(Job &job);
  Status takeScores(Job &job);
  Status queueDecode(Jobs jobs);
  Status recordStep(Jobs jobs);
  Status takeResult(Job &job);
  void publish(Job &job, bool hasEnded) const;
  void finish(Job &job, Finish reason);
  Status readLogits(format::BufferKind kind, size_t rows, const LogitsSink &sink);

  const format::Manifest &manifest;
  Device &device;
  EngineOptions options;
  Slots slots;
  PagePool pool;
  std::vector<int32_t> freeSlots;
  std::deque<std::shared_ptr<Job>> waiting;
  /// In the order of their start. Only the last can still be in prefill.
  Jobs running;
  std::deque<Step> queued;
  /// The tokens that may be prefilled before the next decode step.
  int64_t prefillCredit = 0;
};

} // namespace diecast::runtime
