// Orders the schedules of a matmul by the cost model.
#pragma once

#include "passes/h100/schedule/Cost.h"
#include "passes/h100/schedule/Fit.h"
#include "passes/h100/schedule/Schedules.h"

namespace diecast {

/// The best few of those that fit. The model is too rough to tell near estimates apart, and among
/// such the order given decides. It also leans against leaving many SMs idle, most of all for few
/// tokens, where the busy ones may not reach the whole bandwidth.
template <typename Attr>
llvm::SmallVector<Attr> rank(const MatmulShape &shape, llvm::ArrayRef<Attr> schedules,
                             int64_t smCount, int64_t count = h100CandidateLimit) {
  constexpr int64_t leastBusyPercent = 85;
  constexpr double near = 1.04;
  double idlePenalty = shape.tokens <= 128 ? 2 : 1.15;
  llvm::SmallVector<std::pair<Attr, double>> left;
  for (Attr schedule : llvm::SetVector<Attr>(schedules.begin(), schedules.end())) {
    if (!fits(shape, schedule))
      continue;
    Cost cost = estimate(shape, schedule, smCount);
    int64_t places = llvm::divideCeilSigned(cost.tiles, smCount) * smCount;
    bool idles = 100 * cost.tiles < leastBusyPercent * places;
    left.emplace_back(schedule, cost.seconds * (idles ? idlePenalty : 1));
  }
  llvm::SmallVector<Attr> ranked;
  while (!left.empty() && std::ssize(ranked) < count) {
    double bar = near * *llvm::min_element(llvm::make_second_range(left));
    auto *best = llvm::find_if(left, [&](const auto &entry) { return entry.second <= bar; });
    ranked.push_back(best->first);
    left.erase(best);
  }
  return ranked;
}

} // namespace diecast
