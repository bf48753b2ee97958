// A launch makes no system call and takes no lock while the threads are awake.
#include "runtime/cpu/ThreadPool.h"

#include "runtime/support/Text.h"

#include <chrono>
#include <climits>
#include <cstring>
#include <linux/futex.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

namespace diecast::runtime {
namespace {

/// A kernel's stack, with room for the runtime's frames and a signal handler.
constexpr size_t threadStackBytes = format::cpuStackBytes + size_t{128} * 1024;

/// Longer than the gaps inside a decode step, so that a step never enters the system.
constexpr std::chrono::microseconds spinTime{100};
/// Longer than the gap between two tokens, and many times the cost of waking a thread.
constexpr std::chrono::microseconds awakeTime{1000};

/// Gives every thread the same arithmetic, whatever mode the process was in.
class KernelFloatMode {
public:
  KernelFloatMode() {
    constexpr unsigned denormalsAreZero = 0x40;
    _mm_setcsr(_MM_MASK_MASK | _MM_ROUND_NEAREST | _MM_FLUSH_ZERO_ON | denormalsAreZero);
  }
  KernelFloatMode(const KernelFloatMode &) = delete;
  KernelFloatMode &operator=(const KernelFloatMode &) = delete;
  ~KernelFloatMode() { _mm_setcsr(saved); }

private:
  unsigned saved = _mm_getcsr();
};

} // namespace

void ThreadPool::Gate::await(bool crowded, const auto &condition) {
  auto spin = [&] {
    for (int turn = crowded ? 1 : 64; turn > 0; --turn) {
      if (condition())
        return true;
      _mm_pause();
    }
    return false;
  };
  if (spin())
    return;
  auto start = std::chrono::steady_clock::now();
  while (!spin()) {
    auto waited = std::chrono::steady_clock::now() - start;
    if (waited > awakeTime) {
      // Either this thread sees the condition, or the one that makes it true sees an odd state.
      uint32_t asleep = state |= 1;
      if (!condition())
        syscall(SYS_futex, &state, FUTEX_WAIT_PRIVATE, asleep, nullptr);
    } else if (crowded || waited > spinTime) {
      sched_yield();
    }
  }
}

void ThreadPool::Gate::notify() {
  if (uint32_t seen = state; seen % 2 != 0 && state.compare_exchange_strong(seen, seen + 1))
    syscall(SYS_futex, &state, FUTEX_WAKE_PRIVATE, INT_MAX);
}

Result<std::unique_ptr<ThreadPool>> ThreadPool::create(int threadCount, bool crowded) {
  if (rlimit stack; getrlimit(RLIMIT_STACK, &stack) == 0 && stack.rlim_cur < threadStackBytes)
    return fail("the stack is limited to ", describeBytes(stack.rlim_cur), ", but kernels need ",
                describeBytes(threadStackBytes), "; raise it with ulimit -s");

  std::unique_ptr<ThreadPool> pool(new ThreadPool(threadCount, crowded));
  pool->threads.reserve(threadCount);
  for (int index = 1; index < threadCount; ++index) {
    auto enter = [](void *argument) -> void * {
      auto *worker = static_cast<Worker *>(argument);
      worker->pool->serve(*worker);
      return nullptr;
    };
    pool->workers[index].pool = pool.get();
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, threadStackBytes);
    pthread_t thread;
    int error = pthread_create(&thread, &attributes, enter, &pool->workers[index]);
    pthread_attr_destroy(&attributes);
    if (error != 0)
      return fail("cannot start thread ", index + 1, " of ", threadCount, ": ",
                  std::strerror(error), "; pass a smaller --threads");
    pool->threads.push_back(thread);
  }
  return pool;
}

ThreadPool::~ThreadPool() {
  launch.stopping = true;
  started.notify();
  for (pthread_t thread : threads)
    pthread_join(thread, nullptr);
}

void ThreadPool::run(format::CpuKernel kernel, void *const *arguments, uint32_t taskCount) {
  KernelFloatMode mode;
  if (taskCount <= 1 || workers.size() == 1) {
    for (uint32_t task = 0; task < taskCount; ++task)
      kernel(arguments, static_cast<int32_t>(task));
    return;
  }

  launch.kernel = kernel;
  launch.arguments = arguments;
  auto shares = static_cast<uint32_t>(std::min<size_t>(workers.size(), taskCount));
  for (uint32_t index = 0, begin = 0; index < shares; ++index) {
    uint32_t end = begin + taskCount / shares + (index < taskCount % shares ? 1 : 0);
    workers[index].dealt.store({begin, end}, std::memory_order_release);
    begin = end;
  }
  uint64_t issued = launch.issued += taskCount;
  started.notify();

  work(workers.front());
  finished.await(crowded, [&] {
    uint64_t ended = 0;
    for (const Worker &worker : workers)
      ended += worker.ended;
    return ended == issued;
  });
}

void ThreadPool::serve(Worker &self) {
  KernelFloatMode mode;
  for (uint64_t seen = 0; !launch.stopping;) {
    started.await(crowded, [&] { return launch.issued != seen || launch.stopping; });
    seen = launch.issued;
    work(self);
  }
}

void ThreadPool::work(Worker &self) {
  // A new launch may begin meanwhile, and then the thread's own run comes before any theft.
  do {
    drain(self, self.stolen);
    drain(self, self.dealt);
  } while (steal(self));
}

// Tasks are claimed one at a time: a batch could hold all the costly ones among many idle ones.
void ThreadPool::drain(Worker &self, std::atomic<Range> &range) {
  uint64_t count = 0;
  for (Range left = range; left.begin < left.end;) {
    if (!range.compare_exchange_weak(left, {left.begin + 1, left.end}))
      continue;
    launch.kernel(launch.arguments, static_cast<int32_t>(left.begin++));
    ++count;
  }
  if (count != 0) {
    self.ended += count;
    finished.notify();
  }
}

bool ThreadPool::steal(Worker &self) {
  size_t index = &self - workers.data();
  for (size_t turn = 1; turn < workers.size(); ++turn) {
    index = index + 1 == workers.size() ? 0 : index + 1;
    for (std::atomic<Range> *range : {&workers[index].dealt, &workers[index].stolen}) {
      for (Range left = *range; left.begin < left.end;) {
        uint32_t middle = left.begin + (left.end - left.begin) / 2;
        if (range->compare_exchange_weak(left, {left.begin, middle})) {
          self.stolen.store({middle, left.end}, std::memory_order_release);
          return true;
        }
      }
    }
  }
  return false;
}

} // namespace diecast::runtime
