// Only full pages are shared, and nobody writes to those. A page that is not full can be taken over
// by one sequence, which then writes on where the common prefix ends.
#include "runtime/engine/KvCache.h"

#include <numeric>
#include <utility>

namespace diecast::runtime {

using format::pageSize;

static KvCache::Ids idsOfPage(KvCache::Ids ids, int64_t index) {
  return ids.subspan(index * pageSize, std::min<size_t>(pageSize, ids.size() - index * pageSize));
}

// The free list is a stack, so even the first lease runs backwards through memory, and a kernel
// that ignores the page table is wrong at once.
KvCache::KvCache(std::span<const format::PoolSize> sizes) : prefixes(sizes.size()) {
  for (const format::PoolSize &size : sizes) {
    pools.push_back(
        {size.retention, std::vector<Page>(size.pages), std::vector<int32_t>(size.pages)});
    std::iota(pools.back().free.begin(), pools.back().free.end(), 0);
  }
}

int32_t KvCache::take(size_t pool) {
  std::vector<int32_t> &free = pools[pool].free;
  int32_t page = free.empty() ? pools[pool].idle.front() : free.back();
  if (!free.empty())
    free.pop_back();
  use(pool, page);
  forget(pool, page);
  return page;
}

void KvCache::use(size_t pool, int32_t page) {
  Page &record = pools[pool].pages[page];
  if (record.users++ == 0 && record.node)
    pools[pool].idle.erase(record.idlePlace);
}

void KvCache::giveBack(size_t pool, int32_t page) {
  Page &record = pools[pool].pages[page];
  if (--record.users > 0)
    return;
  if (record.node)
    record.idlePlace = pools[pool].idle.insert(pools[pool].idle.end(), page);
  else
    pools[pool].free.push_back(page);
}

void KvCache::forget(size_t pool, int32_t page) {
  pools[pool].pages[page].isDrafted = false;
  if (PrefixTree::Node *node = std::exchange(pools[pool].pages[page].node, nullptr)) {
    node->pages[pool] = -1;
    prefixes.release(node);
  }
}

void KvCache::evict(size_t pool, int32_t page) {
  use(pool, page);
  forget(pool, page);
  giveBack(pool, page);
}

KvCache::Lease::Lease(KvCache &cache, Ids scope)
    : cache(cache), tables(cache.pools.size()), tail(cache.prefixes.hold(nullptr, scope)) {}

KvCache::Lease::~Lease() {
  dropFrom(0);
  cache.prefixes.release(tail);
}

// Backwards, so that a prefix outlives what follows it, and the next lease starts with the same
// free pages and leaves the rest untouched.
void KvCache::Lease::dropFrom(int64_t index) {
  for (size_t pool = 0; pool < tables.size(); ++pool) {
    Table &table = tables[pool];
    for (; std::ssize(table.pages) > index; table.pages.pop_back())
      if (std::ssize(table.pages) > table.firstHeld)
        cache.giveBack(pool, table.pages.back());
    table.uploaded = std::min(table.uploaded, index);
  }
}

void KvCache::Lease::moveTail(PrefixTree::Node *parent, Ids ids) {
  cache.prefixes.release(std::exchange(tail, cache.prefixes.hold(parent, ids)));
}

std::vector<PrefixTree::Node *> KvCache::Lease::match(Ids ids) const {
  std::vector<PrefixTree::Node *> chain;
  size_t usable = 0;
  std::vector<int64_t> lastMissing(tables.size(), -1);
  for (int64_t index = published; index < std::ssize(ids) / pageSize; ++index) {
    PrefixTree::Node *node =
        cache.prefixes.find(chain.empty() ? tail : chain.back(), idsOfPage(ids, index));
    if (!node)
      break;
    chain.push_back(node);
    bool hasWindows = true;
    for (size_t pool = 0; pool < tables.size(); ++pool) {
      if (node->pages[pool] < 0)
        lastMissing[pool] = index;
      hasWindows &=
          lastMissing[pool] < cache.pools[pool].retention.firstPage((index + 1) * pageSize);
    }
    if (hasWindows)
      usable = chain.size();
  }
  chain.resize(usable);
  return chain;
}

int64_t KvCache::Lease::adoptFullPages(Ids ids, int64_t position) {
  std::vector<PrefixTree::Node *> chain = match(ids);
  int64_t end = (published + std::ssize(chain)) * pageSize;
  if (end <= position)
    return position;
  dropFrom(published);
  trim(end);
  for (size_t pool = 0; pool < tables.size(); ++pool) {
    Table &table = tables[pool];
    table.firstHeld = cache.pools[pool].retention.firstPage(end);
    for (PrefixTree::Node *node : chain) {
      if (std::ssize(table.pages) >= table.firstHeld)
        cache.use(pool, node->pages[pool]);
      table.pages.push_back(node->pages[pool]);
    }
  }
  moveTail(chain.back()->parent, chain.back()->key->second);
  published = end / pageSize;
  return end;
}

/// Taking the page over ends its use to others, which has to be worth it.
int64_t KvCache::Lease::adoptLastPage(Ids ids, int64_t position) {
  auto [node, shared] = cache.prefixes.closest(tail, idsOfPage(ids, published));
  if (!node || node->children > 0 || 2 * shared < node->key->second.size())
    return position;
  std::vector<int32_t> pages = node->pages;
  for (size_t pool = 0; pool < pages.size(); ++pool)
    if (pages[pool] < 0 || cache.pools[pool].pages[pages[pool]].users > 0)
      return position;
  for (size_t pool = 0; pool < pages.size(); ++pool) {
    cache.use(pool, pages[pool]);
    cache.forget(pool, pages[pool]);
    tables[pool].pages.push_back(pages[pool]);
  }
  return position + static_cast<int64_t>(shared);
}

bool KvCache::Lease::sharesNextPage(Ids ids, const Lease &other, Ids otherIds) const {
  return tail == other.tail && published < std::ssize(ids) / pageSize &&
         std::ranges::equal(idsOfPage(ids, published), idsOfPage(otherIds, published));
}

int64_t KvCache::Lease::missingPages(size_t pool, int64_t length) const {
  const Table &table = tables[pool];
  int64_t most = cache.pools[pool].retention.mostPages(length);
  return std::max<int64_t>(
      std::min(format::pagesFor(length), table.firstHeld + most) - std::ssize(table.pages), 0);
}

void KvCache::Lease::trim(int64_t position) {
  for (size_t pool = 0; pool < tables.size(); ++pool) {
    Table &table = tables[pool];
    int64_t first =
        std::min(cache.pools[pool].retention.firstPage(position), std::ssize(table.pages));
    for (; table.firstHeld < first; ++table.firstHeld)
      cache.giveBack(pool, table.pages[table.firstHeld]);
  }
}

bool KvCache::Lease::cover(int64_t length, int32_t slot, std::vector<TableChange> &changes) {
  for (size_t pool = 0; pool < tables.size(); ++pool)
    if (format::pagesFor(length) - std::ssize(tables[pool].pages) > cache.unusedPages(pool))
      return false;
  for (size_t pool = 0; pool < tables.size(); ++pool) {
    Table &table = tables[pool];
    while (std::ssize(table.pages) < format::pagesFor(length))
      table.pages.push_back(cache.take(pool));
    int64_t first =
        std::max(std::exchange(table.uploaded, std::ssize(table.pages)), table.firstHeld);
    if (first < table.uploaded)
      changes.push_back({cache.pools[pool].retention.window,
                         slot,
                         first,
                         {table.pages.begin() + first, table.pages.end()}});
  }
  return true;
}

void KvCache::Lease::publish(Ids ids, bool hasEnded) {
  int64_t count = hasEnded ? format::pagesFor(std::ssize(ids)) : std::ssize(ids) / pageSize;
  for (; published < count; ++published) {
    moveTail(tail, idsOfPage(ids, published));
    for (size_t pool = 0; pool < tables.size(); ++pool) {
      int32_t twin = tail->pages[pool];
      if (published < tables[pool].firstHeld ||
          (twin >= 0 && cache.pools[pool].pages[twin].users > 0))
        continue;
      // An unused page with the same content could be evicted at any time, so this one replaces it.
      if (twin >= 0)
        cache.evict(pool, twin);
      tail->pages[pool] = tables[pool].pages[published];
      cache.pools[pool].pages[tail->pages[pool]].node = tail;
      ++tail->holds;
    }
  }
}

void KvCache::Lease::withdraw() {
  for (PrefixTree::Node *node = tail; node; node = node->parent)
    for (size_t pool = 0; pool < tables.size(); ++pool)
      if (node->pages[pool] >= 0)
        cache.evict(pool, node->pages[pool]);
}

KvCache::Page *KvCache::Lease::draftersPage(int64_t index) const {
  for (size_t pool = 0; pool < tables.size(); ++pool)
    if (cache.pools[pool].retention.window == 0 && index < std::ssize(tables[pool].pages))
      return &cache.pools[pool].pages[tables[pool].pages[index]];
  return nullptr;
}

int64_t KvCache::Lease::skipDrafted(int64_t position) const {
  while (const Page *page = draftersPage(position / pageSize)) {
    if (!page->isDrafted)
      break;
    position = (position / pageSize + 1) * pageSize;
  }
  return position;
}

void KvCache::Lease::markDrafted(int64_t first, int64_t end) {
  for (int64_t index = first / pageSize; index < end / pageSize; ++index)
    if (Page *page = draftersPage(index))
      page->isDrafted = true;
}

bool KvCache::Lease::isShared(int64_t position) const {
  const Page *page = draftersPage(position / pageSize);
  return page && page->users > 1;
}

double KvCache::usage() const {
  double most = 0;
  for (size_t pool = 0; pool < poolCount(); ++pool)
    most = std::max(most, 1 - static_cast<double>(unusedPages(pool)) / pageCount(pool));
  return most;
}

} // namespace diecast::runtime
