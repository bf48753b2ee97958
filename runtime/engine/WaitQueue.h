// The order in which waiting jobs get slots. Within a priority, requests with no running job come
// first, in the order of their arrival; the others take turns. No operation walks the queue.
#pragma once

#include "runtime/engine/Job.h"

#include <ranges>

namespace diecast::runtime {

class WaitQueue {
  struct Request;
  using Line = std::list<Request *>;
  struct Lines {
    Line unserved, served;
  };
  struct Request {
    std::list<std::shared_ptr<Job>> waiting;
    size_t running = 0;
    /// Null while no job waits.
    Line *line = nullptr;
    Line::iterator place;
  };

public:
  void add(const std::shared_ptr<Job> &job);
  void remove(Job &job);
  /// A waiting job has got a slot.
  void start(Job &job);
  /// A running job has given its slot up for good.
  void end(const Job &job);
  /// A running job has been preempted. It is the next of its request, which is the next in its
  /// line.
  void putBack(Job &job);

  size_t size() const { return count; }
  /// The job whose turn it is. The queue must not be empty.
  Job &front() const {
    const auto &[unserved, served] = byPriority.begin()->second;
    return *(unserved.empty() ? served : unserved).front()->waiting.front();
  }
  /// The first job of each request that has none running and the priority of `front`, in order.
  auto unservedJobs() const {
    return byPriority.begin()->second.unserved |
           std::views::transform([](Request *each) -> Job & { return *each->waiting.front(); });
  }
  /// How many jobs of this one's request have a slot.
  size_t runningBeside(const Job &job) const { return requests.at(job.request).running; }

private:
  enum class Turn : uint8_t { Same, First, Last };
  /// Puts the job's request in the line that it now belongs in.
  void settle(const Job &job, Turn turn);

  std::map<decltype(Job::request), Request> requests;
  /// Only the priorities that have a waiting job.
  std::map<int64_t, Lines> byPriority;
  size_t count = 0;
};

} // namespace diecast::runtime
