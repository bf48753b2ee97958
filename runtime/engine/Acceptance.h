// How likely a draft is to be right, going by how those before it fared.
#pragma once

#include <array>
#include <cstddef>

namespace diecast::runtime {

/// Drafts are counted apart by kind, such as the length of the match that they come from.
class Acceptance {
public:
  static constexpr size_t kinds = 8;

  /// About `memory` of the latest outcomes count.
  void add(size_t kind, bool wasRight, double memory) {
    fade(kind, memory);
    tallies[kind].right += wasRight ? 1 : 0;
    tallies[kind].all += 1;
  }

  /// Forgets one part in `memory`.
  void fade(size_t kind, double memory) {
    tallies[kind].right *= 1 - 1 / memory;
    tallies[kind].all *= 1 - 1 / memory;
  }

  /// The `prior` counts as much as `weight` outcomes.
  double chance(size_t kind, double prior, double weight) const {
    return (tallies[kind].right + prior * weight) / (tallies[kind].all + weight);
  }

private:
  struct Tally {
    double right = 0;
    double all = 0;
  };
  std::array<Tally, kinds> tallies = {};
};

} // namespace diecast::runtime
