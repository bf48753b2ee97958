// Hands out the pages of the KV caches, and keeps those of earlier sequences for reuse.
//
// A page changes hands as soon as the work that needs it has been queued, since the next holder's
// work queues behind that.
#pragma once

#include "runtime/engine/PrefixTree.h"
#include "runtime/format/DeviceState.h"

#include <list>
#include <memory>

namespace diecast::runtime {

constexpr int64_t pagesFor(int64_t positions) {
  return (positions + format::pageSize - 1) / format::pageSize;
}

/// How far back attention looks.
struct Reach {
  /// 0 for all the way.
  int64_t window = 0;
  /// The most tokens in a step.
  int64_t chunk = 1;

  /// The first page that the token at `position` needs.
  int64_t firstPage(int64_t position) const;
  /// The most pages that a sequence of this length needs at a time.
  int64_t mostPages(int64_t positions) const;
};

class PagePool {
public:
  PagePool(size_t pageCount, Reach reach);
  PagePool(const PagePool &) = delete;
  PagePool &operator=(const PagePool &) = delete;

  /// The pages of one sequence. Its worst case is set aside at once, so it can never run short, but
  /// pages are taken only as it reaches them, so cached ones live as long as they can.
  class Lease {
  public:
    Lease(PagePool &pool, int64_t limit);
    Lease(const Lease &) = delete;
    Lease &operator=(const Lease &) = delete;
    ~Lease();

    /// How many positions an earlier sequence has already filled.
    int64_t reused() const { return reusedPositions; }

    /// Entries of the page table from `first` on.
    struct TableChange {
      int64_t first;
      std::span<const int32_t> pages;
    };
    /// Readies the pages for a step of the positions from `begin` to `end`, and gives back those
    /// behind the window. Returns what the device has not been told.
    TableChange cover(int64_t begin, int64_t end);

    /// Offers the full pages of `ids`, whose keys and values have been queued, to other sequences.
    /// If the sequence `hasEnded`, its last page is offered even if it is not full.
    void publish(std::span<const int32_t> ids, bool hasEnded);

  private:
    friend class PagePool;

    PagePool &pool;
    int64_t limit;
    int64_t reusedPositions = 0;
    /// The pages before `firstHeld` have been given back.
    std::vector<int32_t> table;
    int64_t firstHeld = 0;
    int64_t told = 0;
    /// The node of the last page that was published or reused.
    PrefixTree::Node *tail = nullptr;
    int64_t published = 0;
  };

  /// For a sequence of up to `positions` that may reuse a prefix of `ids`. Null if it has to wait.
  std::unique_ptr<Lease> lease(std::span<const int32_t> ids, int64_t positions);

  size_t prefixCount() const { return prefixes.size(); }

private:
  struct Page {
    int64_t users = 0;
    PrefixTree::Node *node = nullptr;
    /// Its place in `idle`, while it has a node and no user.
    std::list<int32_t>::iterator idlePlace;
  };

  /// The nodes of the longest prefix in full pages that attention would find all its pages for.
  std::vector<PrefixTree::Node *> match(std::span<const int32_t> ids);
  void reuseLastPage(Lease &lease, std::span<const int32_t> ids);
  int32_t take();
  void use(int32_t page);
  void giveBack(int32_t page);
  void forget(int32_t page);

  Reach reach;
  std::vector<Page> pages;
  PrefixTree prefixes;
  std::vector<int32_t> freePages;
  /// Cached pages without a user, the least recently used first.
  std::list<int32_t> idle;
  /// The limits of all leases, and the part of that which sharing saves.
  int64_t pledged = 0;
  int64_t sharedUses = 0;
};

} // namespace diecast::runtime
