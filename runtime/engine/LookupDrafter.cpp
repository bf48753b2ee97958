// The host may be a step behind. It then guesses on from the last token that it knows, far enough
// for any outcome of that step, and the device takes the guesses for the positions that it reaches.
#include "runtime/engine/Drafter.h"

#include <algorithm>

namespace diecast::runtime {
namespace {

/// Matches count as one kind from each of these lengths on. Until a text shows otherwise, the next
/// token repeats with the chance beside it.
constexpr std::array<std::pair<int64_t, double>, Acceptance::kinds> matchKinds = {
    {{1, 0.15}, {2, 0.3}, {3, 0.45}, {4, 0.55}, {6, 0.65}, {8, 0.75}, {12, 0.85}, {20, 0.9}}};

size_t kindOfMatch(int64_t length) {
  return std::ranges::count_if(matchKinds, [&](auto kind) { return kind.first <= length; }) - 1;
}

class LookupDrafter final : public Drafter {
public:
  std::vector<double> chances(Decoding decoding, int64_t most) override {
    Job &job = decoding.job;
    index(job);
    int64_t length = job.lookup.match().length;
    std::vector<double> all;
    double soFar = 1;
    for (int64_t ahead = -unknownTokens(decoding); length > 0 && ahead < most; ++ahead) {
      size_t kind = kindOfMatch(length++);
      soFar *= chance(job, kind, matchKinds[kind].second);
      if (ahead >= 0)
        all.push_back(soFar);
    }
    return all;
  }

  void draft(std::span<const Decoding> all, Step &) override {
    for (Decoding each : all) {
      if (each.segment.drafts == 0)
        continue;
      int64_t unknown = unknownTokens(each);
      std::vector<int32_t> ids = each.job.lookup.continuation(
          each.job.ids, unknown + each.segment.slack + each.segment.drafts);
      each.segment.guesses.assign(ids.begin() + unknown, ids.end());
    }
  }

private:
  /// Of those up to the segment's first.
  static int64_t unknownTokens(Decoding decoding) {
    return decoding.segment.position + 1 - std::ssize(decoding.job.ids);
  }

  /// Each new token shows whether a draft would have been right, so learning costs no step.
  void index(Job &job) {
    for (size_t next = job.lookup.size(); next < job.ids.size(); ++next) {
      if (Lookup::Match match = job.lookup.match(); match.length > 0 && next >= job.promptTokens)
        count(job, kindOfMatch(match.length), job.ids[match.next] == job.ids[next]);
      job.lookup.add(job.ids[next]);
    }
  }
};

} // namespace

std::unique_ptr<Drafter> makeLookupDrafter() { return std::make_unique<LookupDrafter>(); }

} // namespace diecast::runtime
