// Time is the thread's own, so that a busy machine refuses no more than an idle one.
#include "runtime/grammar/WorkLimit.h"

#include <ctime>
#include <malloc.h>

namespace diecast::grammar {

static thread_local WorkLimit *currentLimit = nullptr;

constexpr uint32_t checksPerClockReading = 256;

WorkLimit::WorkLimit(std::string_view task, double seconds, int64_t bytes)
    : task(task), mostSeconds(seconds), mostBytes(bytes) {
  currentLimit = this;
}

WorkLimit::~WorkLimit() { currentLimit = nullptr; }

bool WorkLimit::isExceeded(size_t moreBytes) {
  if (moreBytes > static_cast<size_t>(std::max<int64_t>(mostBytes - bytes, 0)))
    excess = Excess::Memory;
  if (++checks % checksPerClockReading == 0) {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    double now = static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
    start = start.value_or(now);
    if (now - *start > mostSeconds)
      excess = Excess::Time;
  }
  return excess != Excess::None;
}

void WorkLimit::refuseExcess() const {
  refuse(task, " takes more than ",
         excess == Excess::Time ? concat(mostSeconds, " s") : describeBytes(mostBytes),
         "; make the constraint smaller, or less ambiguous");
}

void WorkLimit::check() {
  if (currentLimit && currentLimit->isExceeded(1))
    currentLimit->refuseExcess();
}

void WorkLimit::beforeAllocation(size_t bytes) {
  if (currentLimit && currentLimit->isInterruptible && currentLimit->isExceeded(bytes) &&
      std::uncaught_exceptions() == 0)
    throw std::bad_alloc();
}

void WorkLimit::count(void *block, int sign) {
  if (currentLimit)
    currentLimit->bytes += sign * static_cast<int64_t>(malloc_usable_size(block));
}

void *realNew(size_t bytes) asm("__real__Znwm");
void realDelete(void *block) noexcept asm("__real__ZdlPv");
void *wrappedNew(size_t bytes) asm("__wrap__Znwm");
void wrappedDelete(void *block) noexcept asm("__wrap__ZdlPv");
void wrappedSizedDelete(void *block, size_t) noexcept asm("__wrap__ZdlPvm");

void *wrappedNew(size_t bytes) {
  WorkLimit::beforeAllocation(bytes);
  void *block = realNew(bytes);
  WorkLimit::count(block, 1);
  return block;
}

void wrappedDelete(void *block) noexcept {
  WorkLimit::count(block, -1);
  realDelete(block);
}

void wrappedSizedDelete(void *block, size_t) noexcept { wrappedDelete(block); }

} // namespace diecast::grammar
