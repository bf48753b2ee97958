// Orders the schedules of a matmul by the cost model.
#pragma once

#include "passes/h100/schedule/Cost.h"
#include "passes/h100/schedule/Fit.h"
#include "passes/h100/schedule/Schedules.h"

namespace diecast {

/// The best few of those that fit. The model is too rough to tell near estimates apart, and among
/// such the order given decides.
template <typename Attr>
llvm::SmallVector<Attr> rank(const MatmulShape &shape, llvm::ArrayRef<Attr> schedules,
                             int64_t smCount, int64_t count = h100CandidateLimit) {
  constexpr double near = 1.04;
  llvm::SmallVector<std::pair<Attr, double>> left;
  for (Attr schedule : llvm::SetVector<Attr>(schedules.begin(), schedules.end()))
    if (fits(shape, schedule))
      left.emplace_back(schedule, estimate(shape, schedule, smCount).seconds);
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
