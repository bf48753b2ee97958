// Hash and displace: tokens fall into small buckets, and each bucket, the largest first, tries
// pilots until one sends all its tokens to free slots.

#include "compiler/tokenizer/PerfectHash.h"

#include "runtime/tokenizer/Format.h"

#include <algorithm>
#include <numeric>

namespace diecast::tokenizer {

static std::optional<PerfectHash> hashWithSeed(llvm::ArrayRef<HashedToken> tokens,
                                               uint32_t absentId, uint32_t seed) {
  // With three tokens to a bucket and 3% of the slots spare, a token takes about ten tries.
  PerfectHash table = {seed, std::vector<uint32_t>(tokens.size() / 3 + 1),
                       std::vector<uint32_t>(tokens.size() + tokens.size() / 32 + 8, absentId)};
  size_t triesLeft = 200 * table.slots.size();

  struct Key {
    uint64_t hash;
    uint32_t id;
  };
  std::vector<llvm::SmallVector<Key, 4>> buckets(table.pilots.size());
  for (const HashedToken &token : tokens) {
    uint64_t hash = hashText(token.text, seed);
    buckets[pilotOf(hash, buckets.size())].push_back({hash, token.id});
  }
  std::vector<uint32_t> order(buckets.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](uint32_t index) { return buckets[index].size(); });

  for (uint32_t index : order) {
    llvm::ArrayRef<Key> bucket = buckets[index];
    uint32_t &pilot = table.pilots[index];
    auto slot = [&](const Key &key) -> uint32_t & {
      return table.slots[slotOf(key.hash, pilot, table.slots.size())];
    };
    for (size_t placed = 0; placed < bucket.size();) {
      if (--triesLeft == 0)
        return std::nullopt;
      if (slot(bucket[placed]) == absentId) {
        slot(bucket[placed]) = bucket[placed].id;
        ++placed;
        continue;
      }
      while (placed > 0)
        slot(bucket[--placed]) = absentId;
      ++pilot;
    }
  }
  return table;
}

std::optional<PerfectHash> findPerfectHash(llvm::ArrayRef<HashedToken> tokens, uint32_t absentId) {
  for (uint32_t seed = 1; seed <= 16; ++seed)
    if (auto table = hashWithSeed(tokens, absentId, seed))
      return table;
  return std::nullopt;
}

} // namespace diecast::tokenizer
