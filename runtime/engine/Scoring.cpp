// A call of expf for each logit would cost a third as much as a small model does, so these take
// four at a time. That needs only SSE2, which the host of either target has.
#include "runtime/engine/Scoring.h"

#include <algorithm>
#include <cmath>
#include <emmintrin.h>

namespace diecast::runtime {
namespace {

using Lanes = __m128;
constexpr size_t laneCount = 4;

/// e^x for x <= 0, with a relative error of 2e-7. Anything below e^-60 is raised to that, which no
/// sum that holds e^0 can tell, and which keeps products clear of denormals.
[[gnu::always_inline]] inline Lanes exponential(Lanes x) {
  x = _mm_max_ps(x, _mm_set1_ps(-60));
  __m128i power = _mm_cvtps_epi32(x * 1.44269504F);
  Lanes whole = _mm_cvtepi32_ps(power);
  // ln 2 in two parts, of which the first multiplies exactly.
  Lanes r = x - whole * 0.693359375F + whole * 2.12194440e-4F;
  Lanes square = r * r;
  Lanes tail = (0.5F + r * (1.0F / 6)) + square * ((1.0F / 24 + r * (1.0F / 120)) +
                                                   square * (1.0F / 720 + r * (1.0F / 5040)));
  Lanes value = 1.0F + (r + square * tail);
  return _mm_castsi128_ps(_mm_add_epi32(_mm_castps_si128(value), _mm_slli_epi32(power, 23)));
}

/// The sum of `term` over pairs of elements, in double precision.
double sumTerms(std::span<const float> first, std::span<const float> second, auto term) {
  __m128d low = _mm_setzero_pd();
  __m128d high = low;
  size_t index = 0;
  for (; index + laneCount <= first.size(); index += laneCount) {
    Lanes terms = term(_mm_loadu_ps(&first[index]), _mm_loadu_ps(&second[index]));
    low += _mm_cvtps_pd(terms);
    high += _mm_cvtps_pd(_mm_movehl_ps(terms, terms));
  }
  double sum = low[0] + low[1] + high[0] + high[1];
  for (; index < first.size(); ++index)
    sum += term(_mm_set1_ps(first[index]), _mm_set1_ps(second[index]))[0];
  return sum;
}

} // namespace

Distribution summarizeLogits(std::span<const float> logits) {
  size_t best = 0;
  float most = logits[0];
  for (size_t index = 1; index < logits.size(); ++index)
    if (logits[index] > most) [[unlikely]]
      most = logits[best = index];
  // Zero times a logit is NaN if that is infinite.
  double total =
      sumTerms(logits, logits, [most](Lanes x, Lanes) { return exponential(x - most) + x * 0.0F; });
  return {most + std::log(total), best};
}

Logprobs logprobsOf(std::span<const float> logits, int32_t id, size_t count, size_t among) {
  std::vector<std::pair<int32_t, float>> top;
  for (size_t index = 0; count != 0 && index < among; ++index) {
    float logit = logits[index];
    if (top.size() == count && !(logit > top.back().second))
      continue;
    auto place = std::ranges::find_if(top, [=](const auto &kept) { return kept.second < logit; });
    top.emplace(place, static_cast<int32_t>(index), logit);
    top.resize(std::min(top.size(), count));
  }
  double total = summarizeLogits(logits.first(among)).logTotal;
  for (auto &kept : top)
    kept.second = static_cast<float>(kept.second - total);
  return {id, static_cast<float>(logits[id] - total), std::move(top)};
}

double klDivergence(std::span<const float> referenceLogits, Distribution reference,
                    std::span<const float> otherLogits, Distribution other) {
  // The differences are centred first, or their rounding would swamp a small divergence.
  double shift = reference.logTotal - other.logTotal;
  auto centre = static_cast<float>(shift);
  float most = referenceLogits[reference.best];
  double sum = sumTerms(referenceLogits, otherLogits,
                        [=](Lanes x, Lanes y) { return exponential(x - most) * (x - y - centre); });
  return std::max(sum * std::exp(most - reference.logTotal) + (centre - shift), 0.0);
}

} // namespace diecast::runtime
