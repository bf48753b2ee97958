// Uploads and launches steps, and brings their results back.
#pragma once

#include "runtime/engine/Executor.h"
#include "runtime/engine/Step.h"

#include <deque>

namespace diecast::runtime {

class Runner {
public:
  /// All three must outlive it.
  Runner(const format::Plan &plan, Device &device, WeightSource &weights);

  /// One launch, and one for each step of the drafter. Before each, only what differs from the last
  /// step is copied, so steady decoding copies nothing until a sequence reaches a new page.
  Status queue(const Step &step);
  /// Queues all that the step's launches read, for a caller that makes those itself.
  Status upload(const Step &step);
  /// A masked step is queued in two parts, and counts as queued after the second.
  Status queueBody(const Step &step);
  Status queueHead(const Step &step, std::span<const Masks> masks);
  /// Between the two, this waits for the step's drafter if it has one, but not for the body. The
  /// result has a place for each output, and a segment's drafts stand from its first output on.
  Result<std::vector<int32_t>> collectProposals(const Step &step);
  size_t maskWords() const;

  /// The steps that `collect` has not been called for. They must be fewer than the result ring
  /// holds.
  size_t queuedCount() const { return queued.size(); }
  /// Waits for the oldest of those, and returns a result for each of its segments that draws and
  /// for each of their drafts.
  Result<std::vector<format::StepResult>> collect();

  Executor executor;

private:
  /// What a slot's SequenceState holds once the queue has run.
  struct Slot {
    /// Without the drafts that were accepted. A sequence that had any is given no more ids.
    int64_t position = 0;
    /// It runs on from one sequence to the next, so that none overwrites a result that is still
    /// due.
    int32_t resultIndex = 0;
    /// The draw for which its biases were written.
    int64_t draws = 0;
    Sampling sampling;
  };
  struct Queued {
    Device::Marker end;
    /// The slot and the place in its ring of each result.
    std::vector<std::pair<int32_t, int32_t>> results;
  };

  Status start(const SlotStart &start);
  Status writeBiases(int32_t slot);
  Status prepareDraws(const Step &step);
  Status prepare(const Step &step);
  Status launch(const Step &step, Executor::Part part = Executor::Part::Whole);
  Status expectResults(const Step &step);
  Status describe(const Step &step);
  Status describeTokens(const Step &step);
  Status update(size_t buffer, std::vector<int32_t> words);

  const format::Plan &plan;
  Device &device;
  std::vector<Slot> slots;
  /// The Drafts, if the host makes them.
  std::vector<int32_t> guesses;
  std::map<const format::Entry *, std::vector<size_t>> workLists;
  /// What was last written to each buffer that describes a step.
  std::map<size_t, std::vector<int32_t>> uploaded;
  std::deque<Queued> queued;
  /// The end of the drafter's steps before the last body.
  Device::Marker drafted = {};
};

} // namespace diecast::runtime
