// Shares tasks among threads that end with the call. LLVM's pool would stay, and could take a
// signal that the thread which publishes the outputs is holding back.
#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/Threading.h"

#include <mutex>
#include <thread>
#include <vector>

namespace diecast {

inline int workerCount() {
  // More would only wait for the disk.
  constexpr unsigned mostThreads = 16;
  return static_cast<int>(
      std::min(llvm::hardware_concurrency().compute_thread_count(), mostThreads));
}

/// `worker` is below `workerCount`. The error is that of the first task that has one, however the
/// threads ran.
inline llvm::Error forEachInParallel(size_t count,
                                     llvm::function_ref<llvm::Error(size_t task, int worker)> run) {
  std::mutex mutex;
  size_t next = 0, firstFailed = count;
  std::string message;
  auto work = [&](int worker) {
    for (std::unique_lock lock(mutex); next < firstFailed;) {
      size_t task = next++;
      lock.unlock();
      std::string fault = llvm::toString(run(task, worker));
      lock.lock();
      if (!fault.empty() && task < firstFailed) {
        firstFailed = task;
        message = fault;
      }
    }
  };

  std::vector<std::thread> helpers(workerCount() - 1);
  for (int worker = 0; std::thread &helper : helpers)
    helper = std::thread(work, ++worker);
  work(0);
  for (std::thread &helper : helpers)
    helper.join();
  return message.empty() ? llvm::Error::success() : llvm::createStringError(message);
}

} // namespace diecast
