// The matcher runs ahead over the drafts, and is then rolled back to what is confirmed.
#include "runtime/engine/Guide.h"

#include "runtime/support/Text.h"

#include <utility>

namespace diecast::runtime {

Guide::Guide(Sampling &sampling, std::span<const int64_t> eosIds)
    : matcher(sampling.grammar), suppressions(std::exchange(sampling.suppressions, {})),
      eosIds(eosIds) {
  if (std::exchange(sampling.ignoreEos, false))
    suppressions.push_back({{eosIds.begin(), eosIds.end()}, INT64_MAX});
}

Status Guide::fill(std::span<const int32_t> newIds, std::span<const int32_t> drafts,
                   std::span<uint32_t> masks) {
  for (; taken < newIds.size(); ++taken)
    DIECAST_TRY(matcher.accept(newIds[taken]));
  size_t words = masks.size() / (1 + drafts.size());
  size_t depth = 0;
  for (;; ++depth) {
    std::span mask = masks.subspan(depth * words, words);
    DIECAST_TRY(fillRow(static_cast<int64_t>(taken + depth), mask));
    // Whatever were drawn from an empty row would be wrong, and might be the last token.
    if (grammar::isEmpty(mask))
      return fail("the constraint has a dead end, where it allows no token; look for a rule that "
                  "can never be completed");
    if (depth == drafts.size() || !grammar::hasToken(mask, drafts[depth]) ||
        std::ranges::count(eosIds, drafts[depth]) != 0)
      break;
    DIECAST_TRY(matcher.accept(drafts[depth]));
  }
  matcher.rollBack(depth);
  return ok();
}

Status Guide::fillRow(int64_t draw, std::span<uint32_t> mask) {
  DIECAST_TRY(matcher.fill(mask));
  for (const Suppression &suppression : suppressions) {
    std::vector<int64_t> removed;
    for (int64_t id : suppression.ids)
      if (draw < suppression.draws && grammar::hasToken(mask, id)) {
        grammar::removeToken(mask, id);
        removed.push_back(id);
      }
    if (!removed.empty() && grammar::isEmpty(mask))
      for (int64_t id : removed)
        grammar::addToken(mask, id);
  }
  return ok();
}

} // namespace diecast::runtime
