// The H100 SXM, as the cost model sees it. docs/internals/estimates.md says where each figure comes
// from. None was measured with Diecast's kernels.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

namespace diecast::card {

constexpr int64_t smCount = 132;

// From the data sheet. The tensor cores do twice as many operations on e4m3.
constexpr double peakBytesPerSecond = 3.35e12;
constexpr double peakOperationsPerSecond = 989e12;

// For each SM and clock.
constexpr double multiplyAddsPerClock = 2048;
constexpr double sharedBytesPerClock = 128;
constexpr double instructionsPerClock = 128;
constexpr double exponentialsPerClock = 16;
/// The data sheet's.
constexpr double clocksPerSecond = peakOperationsPerSecond / (2 * multiplyAddsPerClock * smCount);

/// What a kernel adds to a step beyond its work, with dependent launch.
constexpr double launchSeconds = 2.2e-6;
/// From a copy's issue until its bytes have come from memory.
constexpr double copySeconds = 0.7e-6;
/// Of a load that hits L2, an atomic, or a signal within a cluster.
constexpr double roundTripSeconds = 0.3e-6;
/// A fence of the GPU's scope waits for the stores before it, and then makes a trip of its own.
constexpr double fenceSeconds = 2 * roundTripSeconds;
/// NVLink, in one direction, from the data sheet.
constexpr double linkBytesPerSecond = 450e9;
/// From a GPU's store to a flag until its peer has seen it, with the fences on both sides.
constexpr double handshakeSeconds = 2e-6;
/// What a call of NCCL adds to a step beyond its bytes.
constexpr double transferSeconds = 10e-6;
/// An SM gets its share of the bandwidth once it has asked for this much.
constexpr int64_t saturatingBytes = int64_t{32} * 1024;

/// The initial values are what `./dev counts --fit` gives, and are never edited otherwise.
struct Fitted {
  double bytesPerSecond = 2.94e12;
  /// What one SM can ask of L2.
  double cacheBytesPerSecond = 90e9;
  /// On 16-bit operands, within the card's limit on power.
  double operationsPerSecond = 897e12;
  double e4m3Speedup = 1.48;
  /// The sums that an SM's epilogue finishes in a clock.
  double sumsPerClock = 14.6;
  /// The order of the norm in `together`.
  double overlap = 3.97;
  /// To load the queries of one of attention's items, and to store its output.
  double itemSeconds = 3.39e-6;
  /// Scales the part of the softmax that the tensor cores do not hide.
  double softmaxFactor = 1.77;

  /// The time that one SM's tensor cores take, in clocks.
  double tensorClocks(double multiplyAdds) const {
    return multiplyAdds / multiplyAddsPerClock * peakOperationsPerSecond / operationsPerSecond;
  }
  /// Memory and the SMs work at once, but hold each other up where their times are close.
  double together(double memorySeconds, double smSeconds) const {
    return std::pow(std::pow(memorySeconds, overlap) + std::pow(smSeconds, overlap), 1 / overlap);
  }
};

/// The SMs that clusters of this many blocks can occupy. A cluster stays inside one GPC, and the
/// GPCs differ in size. These give the 30 clusters of 4 and the 15 of 8 that cards report. A card
/// of another size is taken to lose the same share.
constexpr int64_t reachableSms(int64_t clusterSize, int64_t sms) {
  constexpr std::array<int64_t, 12> groups = {18, 18, 16, 16, 16, 16, 16, 8, 2, 2, 2, 2};
  int64_t clusters = 0;
  for (int64_t group : groups)
    clusters += group / clusterSize;
  return std::min(std::max<int64_t>(clusters * sms / smCount, 1) * clusterSize, sms);
}

} // namespace diecast::card
