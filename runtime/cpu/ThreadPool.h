// Runs the tasks of one kernel launch after another on a fixed set of threads.
//
// Each thread is dealt one contiguous run of tasks and works through it upwards, which is the order
// that kernels prefetch in. A thread that runs out takes the upper half of what another has left.
// A launch ends when its tasks have, not when every thread has reported, so a thread that the
// system has put aside delays nobody unless it is inside a task.
#pragma once

#include "runtime/format/Cpu.h"
#include "runtime/support/Result.h"

#include <atomic>
#include <memory>
#include <pthread.h>
#include <vector>

namespace diecast::runtime {

class ThreadPool {
public:
  /// The thread that calls `run` is one of the `threadCount`. If they are `crowded` on fewer
  /// processors, a waiting thread gives way at once.
  static Result<std::unique_ptr<ThreadPool>> create(int threadCount, bool crowded);
  ThreadPool(const ThreadPool &) = delete;
  ThreadPool &operator=(const ThreadPool &) = delete;
  ~ThreadPool();

  /// Returns when all tasks have ended. They run with denormals flushed to zero, on any thread.
  /// Only one thread at a time may call this.
  void run(format::CpuKernel kernel, void *const *arguments, uint32_t taskCount);

private:
  /// Two cache lines, because Intel processors fetch them in pairs.
  static constexpr size_t lineBytes = 128;

  /// Tasks that nobody has claimed. It is one word, and holds only tasks of the present launch, so
  /// even a thread that slept through many launches claims nothing but real work.
  struct alignas(8) Range {
    uint32_t begin = 0;
    uint32_t end = 0;
  };

  struct alignas(lineBytes) Worker {
    /// `run` refills the first, and only the worker refills the second.
    std::atomic<Range> dealt, stolen;
    /// Tasks that this thread has ended, in all launches.
    std::atomic<uint64_t> ended = 0;
    ThreadPool *pool = nullptr;
  };

  /// Where threads wait for a condition: first spinning, then yielding, then asleep.
  class alignas(lineBytes) Gate {
  public:
    void await(bool crowded, const auto &condition);
    /// Call it after a sequentially consistent write that may have made the condition true.
    void notify();

  private:
    /// Odd while a thread may be asleep. It only counts upwards, so no wake-up can be mistaken for
    /// an earlier state and lost.
    std::atomic<uint32_t> state = 0;
  };

  ThreadPool(int threadCount, bool crowded) : workers(threadCount), crowded(crowded) {}

  void serve(Worker &self);
  void work(Worker &self);
  void drain(Worker &self, std::atomic<Range> &range);
  bool steal(Worker &self);

  std::vector<Worker> workers;
  std::vector<pthread_t> threads;
  bool crowded;

  struct alignas(lineBytes) {
    /// The tasks of all launches so far. A change is the signal to start.
    std::atomic<uint64_t> issued = 0;
    std::atomic<bool> stopping = false;
    /// Read only by a thread that has claimed a task.
    format::CpuKernel kernel = nullptr;
    void *const *arguments = nullptr;
  } launch;
  Gate started, finished;
};

} // namespace diecast::runtime
