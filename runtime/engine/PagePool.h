// Hands out the pages of the KV caches.
#pragma once

#include "runtime/format/DeviceState.h"

#include <cassert>
#include <cstdint>
#include <numeric>
#include <vector>

namespace diecast::runtime {

constexpr int64_t pagesFor(int64_t positions) {
  return (positions + format::pageSize - 1) / format::pageSize;
}

class PagePool {
public:
  explicit PagePool(size_t pageCount) : freePages(pageCount) {
    std::iota(freePages.begin(), freePages.end(), 0);
  }

  /// Pages that return to the pool with whatever they hold. Work that still uses them may be
  /// queued, since the next holder's work queues behind it.
  class Lease {
  public:
    // The free list is a stack, so even the first lease runs backwards through memory, and a
    // kernel that ignores the page table is wrong at once.
    Lease(PagePool &pool, size_t count) : pool(pool) {
      assert(count <= pool.freePages.size() && "the pool holds at least one whole sequence");
      held.assign(pool.freePages.rbegin(), pool.freePages.rbegin() + count);
      pool.freePages.resize(pool.freePages.size() - count);
    }
    Lease(const Lease &) = delete;
    Lease &operator=(const Lease &) = delete;
    // The next lease starts with the same pages, so that the rest stay untouched.
    ~Lease() { pool.freePages.insert(pool.freePages.end(), held.rbegin(), held.rend()); }

    const std::vector<int32_t> &pages() const { return held; }

  private:
    PagePool &pool;
    std::vector<int32_t> held;
  };

private:
  std::vector<int32_t> freePages;
};

} // namespace diecast::runtime
