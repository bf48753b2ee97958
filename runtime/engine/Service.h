// An engine on a thread of its own, to which any thread can give work.
#pragma once

#include "runtime/engine/Completion.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <unordered_map>

namespace diecast::runtime {

enum class Ending : uint8_t { Eos, StopString, Length, Cancelled };

/// What one order has gained since the last look.
struct Progress {
  /// Among the orders that were submitted together.
  size_t index = 0;
  std::string text = {};
  std::vector<int32_t> ids = {};
  /// As in a Sequence. Those of the prompt come whole, in the order's first Progress.
  std::vector<Logprobs> logprobs = {};
  std::vector<Logprobs> promptLogprobs = {};
  size_t cachedTokens = 0;
  std::optional<Ending> ending = {};
  /// With the ending: Completion::stopText.
  std::string stopText = {};
};

/// Where the progress of some orders gathers. It may outlive the service.
class RequestHandle : public std::enable_shared_from_this<RequestHandle> {
public:
  /// Where handles go when they are cancelled, so that the service need not look at the others.
  struct Cancellations {
    std::mutex mutex;
    /// Weak, since an idle service does not come for them, and a meter may hold memory.
    std::vector<std::weak_ptr<RequestHandle>> handles;
  };

  /// Called on the service's thread with each progress. If it fails, so does the handle.
  using Meter = std::function<Status(const Progress &)>;

  /// Without `streams`, a reader is woken only by the first progress, and once all the orders have
  /// ended.
  RequestHandle(size_t orderCount, bool streams, Meter meter,
                std::weak_ptr<Cancellations> cancellations)
      : meter(std::move(meter)), cancellations(std::move(cancellations)), unfinished(orderCount),
        streams(streams) {}

  struct Update {
    /// At most one for each order. Empty if the time ran out.
    std::vector<Progress> progress;
    bool isLast = false;
    /// Whether any order has made progress by now.
    bool hasBegun = false;
  };
  /// Fails as `checkFinish` does, if the meter has failed, and if the service has failed or
  /// stopped.
  Result<Update> take(std::chrono::milliseconds patience);
  /// The orders end within a step, and free their slots.
  void cancel();

private:
  friend class Service;
  void post(Progress progress);
  void refuse(Error reason);

  Meter meter;
  std::weak_ptr<Cancellations> cancellations;
  /// Only the service's thread touches these.
  std::vector<const Sequence *> sequences;
  std::atomic<bool> cancelled = false;
  std::mutex mutex;
  std::condition_variable changed;
  std::map<size_t, Progress> unread;
  std::optional<Error> error;
  std::atomic<size_t> unfinished;
  bool streams;
  bool hasBegun = false;
};

/// Counts durations, by the least of `bounds` that each is within.
struct Histogram {
  static constexpr double bounds[] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                      0.5,   1,      2.5,   5,    10,    30,   60,  300};
  uint64_t counts[std::size(bounds) + 1] = {};
  double sum = 0;

  void add(double seconds, uint64_t count = 1);
};

struct ServiceCounts {
  size_t running = 0;
  /// Those that run and those that wait.
  size_t unfinished = 0;
  uint64_t promptTokens = 0;
  uint64_t cachedTokens = 0;
  uint64_t newTokens = 0;
  uint64_t draftedTokens = 0;
  uint64_t acceptedTokens = 0;
  uint64_t preemptions = 0;
  /// As KvCache::usage.
  double cacheUsage = 0;
  /// By Ending.
  uint64_t endings[4] = {};
  /// From the submission of each order.
  Histogram admission, firstToken, lastToken;
  /// For each token after those of an order's first step. Tokens of one step share its time.
  Histogram betweenTokens;
};

struct ServiceOptions {
  /// The most orders that may be unfinished.
  size_t capacity = SIZE_MAX;
  /// Called on the service's thread if the engine fails.
  std::function<void()> onFailure = {};
};

class Service {
public:
  /// `load` and `unload` run on the new thread, as a CUDA context is current on only one. This
  /// returns once `load` has.
  static Result<std::unique_ptr<Service>> start(std::function<Result<Engine *>()> load,
                                                std::function<void()> unload,
                                                ServiceOptions options = {});
  /// Fails the handles that are unfinished.
  ~Service();

  /// Takes all the orders or none. Null if there is no room for them.
  Result<std::shared_ptr<RequestHandle>> submit(std::vector<Order> orders, bool streams,
                                                RequestHandle::Meter meter = {});

  ServiceCounts counts() const;
  /// The reason, once the engine has failed.
  Status health() const;

private:
  using Clock = std::chrono::steady_clock;

  struct Arrival {
    std::vector<Order> orders;
    std::shared_ptr<RequestHandle> handle;
    Clock::time_point time;
  };

  struct Task {
    Completion completion;
    std::shared_ptr<RequestHandle> handle;
    size_t index;
    Clock::time_point start;
    /// What the handle has been given.
    size_t textBytes = 0;
    size_t tokens = 0;
    Clock::time_point lastReport = {};
  };

  explicit Service(ServiceOptions options) : options(std::move(options)) {}

  Status run(Engine &engine);
  /// Waits while there is nothing to do. False if the service is to stop.
  Result<bool> takeArrivals(Engine &engine);
  void takeCancellations(Engine &engine);
  /// Passes on what has become of the `touched` tasks, and drops those that are done.
  void reportTouched(const Engine &engine);
  void report(Task &task);
  /// For a task that has drawn this many tokens since its last report.
  void recordTimes(Task &task, size_t drawn, std::optional<Ending> ending);
  void shutDown(const Status &outcome);

  ServiceOptions options;
  std::thread thread;
  /// Only that thread touches these.
  std::unordered_map<const Sequence *, Task> tasks;
  std::vector<const Sequence *> touched;
  std::vector<Arrival> arrived;
  uint64_t lastRequest = 0;

  std::shared_ptr<RequestHandle::Cancellations> cancellations =
      std::make_shared<RequestHandle::Cancellations>();

  mutable std::mutex mutex;
  std::condition_variable changed;
  std::vector<Arrival> arrivals;
  ServiceCounts totals;
  std::optional<Error> failure;
  bool isLoaded = false;
  bool stopping = false;
};

} // namespace diecast::runtime
