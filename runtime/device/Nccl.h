// NCCL, loaded at run time. It only moves bytes, so its order of sums never matters.
#pragma once

#include "runtime/support/Result.h"

#include <cstdint>
#include <cuda.h>
#include <memory>
#include <span>
#include <vector>

namespace diecast::runtime {

class Nccl {
public:
  /// Joins these GPUs, with a rank for each in turn. It may change the thread's CUDA context.
  static Result<std::unique_ptr<Nccl>> open(std::span<const int> ordinals);
  Nccl() = default;
  Nccl(const Nccl &) = delete;
  Nccl &operator=(const Nccl &) = delete;
  ~Nccl() { close(destroy); }

  /// One rank's part in a `format::Transfer`.
  struct Part {
    uint64_t source;
    uint64_t target;
    CUstream stream;
  };
  Status queue(std::span<const Part> ranks, uint64_t slotBytes, bool isAllToAll);
  /// Fails if queued work has.
  Status checkProgress() const;
  /// Ends the queued work, which may be waiting for a GPU that has failed. Nothing is queued after.
  void abandon() { close(abort); }

private:
  // These are as nccl.h declares them, with int for its enums.
  using Comm = struct CommState *;
  int (*initAll)(Comm *comms, int count, const int *devices) = nullptr;
  int (*destroy)(Comm) = nullptr;
  int (*abort)(Comm) = nullptr;
  int (*getAsyncError)(Comm, int *error) = nullptr;
  const char *(*getErrorString)(int) = nullptr;
  int (*groupStart)() = nullptr;
  int (*groupEnd)() = nullptr;
  int (*allGather)(const void *source, void *target, size_t count, int type, Comm,
                   CUstream) = nullptr;
  int (*send)(const void *source, size_t count, int type, int peer, Comm, CUstream) = nullptr;
  int (*receive)(void *target, size_t count, int type, int peer, Comm, CUstream) = nullptr;

  Status check(int result, const char *action) const;
  Status addToGroup(std::span<const Part> ranks, uint64_t slotBytes, bool isAllToAll);
  void close(int (*how)(Comm));

  std::vector<Comm> comms;
};

} // namespace diecast::runtime
