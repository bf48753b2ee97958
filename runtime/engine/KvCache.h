// Hands out the pages of each pool, and keeps those of earlier sequences for reuse.
//
// A page changes hands as soon as the step that needs it has been queued, since the next holder's
// steps queue behind that.
#pragma once

#include "runtime/engine/PrefixTree.h"
#include "runtime/engine/Step.h"
#include "runtime/format/Retention.h"

#include <list>

namespace diecast::runtime {

class KvCache {
  struct Page;

public:
  using Ids = PrefixTree::Ids;

  explicit KvCache(std::span<const format::PoolSize> sizes);
  KvCache(const KvCache &) = delete;
  KvCache &operator=(const KvCache &) = delete;

  /// The pages of one sequence. They are taken only as it reaches them, so that cached ones live as
  /// long as they can.
  class Lease {
  public:
    /// It shares prefixes with the leases of the same `scope`.
    Lease(KvCache &cache, Ids scope);
    Lease(const Lease &) = delete;
    Lease &operator=(const Lease &) = delete;
    ~Lease();

    /// Skips ahead from `position` over the full pages of `ids` that are cached, and returns the
    /// position that it reaches.
    int64_t adoptFullPages(Ids ids, int64_t position);
    /// The same from the start of a page, for a cached page that matches in part.
    int64_t adoptLastPage(Ids ids, int64_t position);
    /// Whether both would compute the same full page next.
    bool sharesNextPage(Ids ids, const Lease &other, Ids otherIds) const;

    /// The pages of a pool that it has yet to take, to reach `length` positions.
    int64_t missingPages(size_t pool, int64_t length) const;
    /// Gives back the pages behind the window of the token at `position`.
    void trim(int64_t position);
    /// Takes the pages up to `length` positions, and adds what the device has not been told to
    /// `changes`. If a pool has too few, it takes none and returns false.
    bool cover(int64_t length, int32_t slot, std::vector<TableChange> &changes);

    /// Offers the full pages of `ids`, whose keys and values have been queued, to its scope. If the
    /// sequence `hasEnded`, its last page is offered even if it is not full.
    void publish(Ids ids, bool hasEnded);
    /// Keeps any later sequence from reusing the prefix that this one has published or reused.
    void withdraw();

    // A drafter's caches are in the pool that has no window, and are filled only when it runs.

    /// Skips ahead from `position` over the pages that a drafter has filled for any sequence.
    int64_t skipDrafted(int64_t position) const;
    /// Notes the pages that are full once the drafter has gone on from `first` to `end`.
    void markDrafted(int64_t first, int64_t end);
    /// Whether another sequence uses the drafter's page of this position.
    bool isShared(int64_t position) const;

  private:
    struct Table {
      /// The pages before `firstHeld` have been given back.
      std::vector<int32_t> pages;
      int64_t firstHeld = 0;
      /// The device has the entries before this one.
      int64_t uploaded = 0;
    };

    /// The longest run of cached pages after `tail` at whose end each pool has its whole window.
    std::vector<PrefixTree::Node *> match(Ids ids) const;
    /// Null past the last.
    Page *draftersPage(int64_t index) const;
    void dropFrom(int64_t index);
    void moveTail(PrefixTree::Node *parent, Ids ids);

    KvCache &cache;
    std::vector<Table> tables;
    /// The node of the last page that was published or reused, and how many those are.
    PrefixTree::Node *tail;
    int64_t published = 0;
  };

  size_t poolCount() const { return pools.size(); }
  int64_t pageCount(size_t pool) const { return std::ssize(pools[pool].pages); }
  /// The pages that no sequence uses, cached or not.
  int64_t unusedPages(size_t pool) const {
    return std::ssize(pools[pool].free) + std::ssize(pools[pool].idle);
  }
  /// The share of its pages that sequences use, in the pool where that is highest.
  double usage() const;
  size_t prefixCount() const { return prefixes.size(); }

private:
  struct Page {
    int64_t users = 0;
    PrefixTree::Node *node = nullptr;
    bool isDrafted = false;
    /// Its place in `idle`, while it has a node and no user.
    std::list<int32_t>::iterator idlePlace;
  };

  struct Pool {
    format::Retention retention;
    std::vector<Page> pages;
    std::vector<int32_t> free;
    /// Cached pages without a user, the least recently used first.
    std::list<int32_t> idle = {};
  };

  int32_t take(size_t pool);
  void use(size_t pool, int32_t page);
  void giveBack(size_t pool, int32_t page);
  /// Takes a page that is in use out of the prefix tree.
  void forget(size_t pool, int32_t page);
  /// The same for any page, which is free if nobody uses it.
  void evict(size_t pool, int32_t page);

  std::vector<Pool> pools;
  PrefixTree prefixes;
};

} // namespace diecast::runtime
