// Only full pages are shared, and nobody writes to those. A page that is not full can be taken over
// by one sequence, which then writes on where the common prefix ends.
#include "runtime/engine/PagePool.h"

#include <algorithm>
#include <cassert>
#include <numeric>
#include <utility>

namespace diecast::runtime {

using format::pageSize;

static std::span<const int32_t> idsOfPage(std::span<const int32_t> ids, int64_t index) {
  return ids.subspan(index * pageSize, std::min<size_t>(pageSize, ids.size() - index * pageSize));
}

int64_t Reach::firstPage(int64_t position) const {
  return window == 0 ? 0 : std::max<int64_t>(position - (window - 1), 0) / pageSize;
}

int64_t Reach::mostPages(int64_t positions) const {
  return window == 0 ? pagesFor(positions)
                     : std::min(pagesFor(positions), pagesFor(window - 1 + chunk) + 1);
}

// The free list is a stack, so even the first lease runs backwards through memory, and a kernel
// that ignores the page table is wrong at once.
PagePool::PagePool(size_t pageCount, Reach reach)
    : reach(reach), pages(pageCount), freePages(pageCount) {
  std::iota(freePages.begin(), freePages.end(), 0);
}

std::vector<PrefixTree::Node *> PagePool::match(std::span<const int32_t> ids) {
  std::vector<PrefixTree::Node *> chain;
  size_t usable = 0;
  for (int64_t index = 0, lastMissing = -1; index < std::ssize(ids) / pageSize; ++index) {
    PrefixTree::Node *node = prefixes.find(index ? chain.back() : nullptr, idsOfPage(ids, index));
    if (!node)
      break;
    chain.push_back(node);
    if (node->page < 0)
      lastMissing = index;
    if (lastMissing < reach.firstPage((index + 1) * pageSize))
      usable = chain.size();
  }
  chain.resize(usable);
  return chain;
}

std::unique_ptr<PagePool::Lease> PagePool::lease(std::span<const int32_t> ids, int64_t positions) {
  std::vector<PrefixTree::Node *> chain = match(ids);
  int64_t first = reach.firstPage(std::ssize(chain) * pageSize);
  std::span wanted = std::span(chain).subspan(first);

  // Behind a window, a sequence trades its shared pages for ones of its own.
  int64_t limit = reach.mostPages(positions);
  auto isInUse = [&](PrefixTree::Node *node) { return pages[node->page].users > 0; };
  int64_t saved = reach.window ? 0 : sharedUses + std::ranges::count_if(wanted, isInUse);
  if (pledged + limit - saved > std::ssize(pages))
    return nullptr;

  auto lease = std::make_unique<Lease>(*this, limit);
  lease->firstHeld = lease->told = first;
  lease->table.assign(first, -1);
  for (PrefixTree::Node *node : wanted) {
    use(node->page);
    lease->table.push_back(node->page);
  }
  if (!chain.empty())
    lease->tail = prefixes.hold(chain.back()->parent, chain.back()->key->second);
  lease->published = std::ssize(chain);
  lease->reusedPositions = lease->published * pageSize;
  reuseLastPage(*lease, idsOfPage(ids, lease->published));
  return lease;
}

/// Taking the page over ends its use to others, which has to be worth it.
void PagePool::reuseLastPage(Lease &lease, std::span<const int32_t> ids) {
  auto [node, shared] = prefixes.closest(lease.tail, ids);
  if (!node || node->page < 0 || pages[node->page].users > 0 || node->children > 0 ||
      2 * shared < node->key->second.size())
    return;
  int32_t page = node->page;
  use(page);
  forget(page);
  lease.table.push_back(page);
  lease.reusedPositions += static_cast<int64_t>(shared);
}

int32_t PagePool::take() {
  assert(!(freePages.empty() && idle.empty()) && "a lease has pages set aside");
  int32_t page = freePages.empty() ? idle.front() : freePages.back();
  if (!freePages.empty())
    freePages.pop_back();
  use(page);
  forget(page);
  return page;
}

void PagePool::use(int32_t page) {
  if (pages[page].users++ > 0)
    ++sharedUses;
  else if (pages[page].node)
    idle.erase(pages[page].idlePlace);
}

void PagePool::giveBack(int32_t page) {
  if (--pages[page].users > 0)
    --sharedUses;
  else if (pages[page].node)
    pages[page].idlePlace = idle.insert(idle.end(), page);
  else
    freePages.push_back(page);
}

void PagePool::forget(int32_t page) {
  if (PrefixTree::Node *node = std::exchange(pages[page].node, nullptr)) {
    node->page = -1;
    prefixes.release(node);
  }
}

PagePool::Lease::Lease(PagePool &pool, int64_t limit) : pool(pool), limit(limit) {
  pool.pledged += limit;
}

// Backwards, so that a prefix outlives what follows it, and the next lease starts with the same
// free pages and leaves the rest untouched.
PagePool::Lease::~Lease() {
  for (int64_t index = std::ssize(table); index-- > firstHeld;)
    pool.giveBack(table[index]);
  pool.prefixes.release(tail);
  pool.pledged -= limit;
}

PagePool::Lease::TableChange PagePool::Lease::cover(int64_t begin, int64_t end) {
  for (; firstHeld < pool.reach.firstPage(begin); ++firstHeld)
    pool.giveBack(table[firstHeld]);
  while (std::ssize(table) < pagesFor(end))
    table.push_back(pool.take());
  assert(std::ssize(table) - firstHeld <= limit && "a lease stays within its limit");
  int64_t first = std::exchange(told, std::ssize(table));
  return {first, std::span(table).subspan(first)};
}

void PagePool::Lease::publish(std::span<const int32_t> ids, bool hasEnded) {
  int64_t count = hasEnded ? pagesFor(std::ssize(ids)) : std::ssize(ids) / pageSize;
  for (; published < count; ++published) {
    PrefixTree::Node *parent = tail;
    tail = pool.prefixes.hold(parent, idsOfPage(ids, published));
    if (tail->page < 0 && published >= firstHeld) {
      tail->page = table[published];
      pool.pages[tail->page].node = pool.prefixes.hold(parent, idsOfPage(ids, published));
    }
    pool.prefixes.release(parent);
  }
}

} // namespace diecast::runtime
