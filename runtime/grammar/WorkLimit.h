// Bounds the processor time and the memory of work that cannot be cancelled.
//
// XGrammar has no way to be stopped, but all of its long loops allocate. So the link wraps operator
// new, which fails as if memory had run out once the calling thread is past its limit.
#pragma once

#include "runtime/grammar/Refusal.h"

#include <optional>

namespace diecast::grammar {

/// A thread has at most one at a time.
class WorkLimit {
public:
  /// `task` is for messages, such as "compiling the constraint".
  WorkLimit(std::string_view task, double seconds, int64_t bytes);
  WorkLimit(const WorkLimit &) = delete;
  ~WorkLimit();

  /// Refuses if the thread is past its limit, if it has one. Diecast's own loops call this.
  static void check();

  /// Calls XGrammar. Only here does operator new fail, since the destructors of JSON values
  /// allocate.
  template <typename Call>
  auto interruptibly(const Call &call) {
    try {
      Interruptible scope(*this);
      auto result = call();
      // A stream swallows the exception, and leaves its text cut short.
      if (excess == Excess::None)
        return result;
    } catch (...) {
      if (excess == Excess::None)
        throw;
    }
    refuseExcess();
  }

  /// What the wrappers of operator new and operator delete call.
  static void beforeAllocation(size_t bytes);
  static void count(void *block, int sign);

private:
  enum class Excess : uint8_t { None, Time, Memory };

  struct Interruptible {
    explicit Interruptible(WorkLimit &limit) : limit(limit) { limit.isInterruptible = true; }
    ~Interruptible() { limit.isInterruptible = false; }

    WorkLimit &limit;
  };

  bool isExceeded(size_t moreBytes);
  [[noreturn]] void refuseExcess() const;

  std::string_view task;
  double mostSeconds;
  int64_t mostBytes;
  /// Reading the clock is a system call, so short work never does.
  std::optional<double> start;
  uint32_t checks = 0;
  int64_t bytes = 0;
  Excess excess = Excess::None;
  bool isInterruptible = false;
};

} // namespace diecast::grammar
