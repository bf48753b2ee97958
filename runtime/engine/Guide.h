// Holds one sequence to its grammar.
#pragma once

#include "runtime/engine/Sampling.h"
#include "runtime/grammar/Matcher.h"

namespace diecast::runtime {

class Guide {
public:
  /// It takes the suppressions and `ignoreEos` out of `sampling`. Here they give way wherever the
  /// grammar would be left with no token, so a text that can only end does end.
  Guide(Sampling &sampling, std::span<const int64_t> eosIds);

  /// Fills a row of `masks` for the draw after `newIds`, and one for the draw after each draft. The
  /// rows behind a draft that cannot be accepted are left as they are.
  Status fill(std::span<const int32_t> newIds, std::span<const int32_t> drafts,
              std::span<uint32_t> masks);

private:
  Status fillRow(int64_t draw, std::span<uint32_t> mask);

  grammar::Matcher matcher;
  std::vector<Suppression> suppressions;
  std::span<const int64_t> eosIds;
  /// How many of the new ids the matcher has taken.
  size_t taken = 0;
};

} // namespace diecast::runtime
