// Searches one group of each of 16 rows for the grid of least error.
#pragma once

#include "compiler/weights/Lanes.h"
#include "runtime/format/WeightFormat.h"

#include <limits>
#include <vector>

namespace diecast {

constexpr float largestScale = 65504;

/// One element of each row.
struct alignas(sizeof(Lanes)) GroupColumn {
  Lanes value;
  /// What its squared error counts for.
  Lanes importance;
};

/// A level stands for (level - zeroPoint) * scale. The scale is an f16 other than zero.
struct Grid {
  Lanes scale;
  Lanes zeroPoint;
};

/// Of a group, with zero among its elements.
struct GroupRange {
  Lanes least = {};
  Lanes most = {};

  [[gnu::always_inline]] explicit GroupRange(std::span<const GroupColumn> group) {
    for (const GroupColumn &column : group) {
      least = column.value < least ? column.value : least;
      most = column.value > most ? column.value : most;
    }
  }
  [[gnu::always_inline]] Lanes extreme() const { return most > -least ? most : least; }
};

/// For a zero point in the middle. A candidate puts the group's extreme element near one end of the
/// range of levels, or past it. With the levels that this gives, least squares finds a better
/// scale, which is rounded to f16 and only then judged.
class SymmetricSearch {
public:
  SymmetricSearch(int64_t bits, int64_t groupSize) : middle(static_cast<float>(1 << (bits - 1))) {
    auto add = [&](float level, float ratio, int count) {
      for (int index = 0; index < count; ++index, level *= ratio)
        candidates.push_back(level);
    };
    if (bits > 4) {
      add(-middle, 0.993F, 8);
    } else if (groupSize <= 128) {
      add(-6.8F, 1.03F, groupSize == 32 ? 12 : 16);
      add(6.6F, 1.04F, 6);
    } else {
      // In a whole row it pays to clip the few largest elements.
      add(-7, 1.08F, 18);
      add(7, 1.16F, 6);
    }
  }

  [[gnu::always_inline]] Grid find(std::span<const GroupColumn> group,
                                   const GroupRange &range) const {
    Lanes best = splat(1), leastError = splat(std::numeric_limits<float>::infinity());
    for (float candidate : candidates) {
      Lanes trial = roundScale(range.extreme() / candidate);
      Lanes inverse = 1 / trial;
      // Summing what the levels miss by, rather than the values, avoids a cancellation.
      Lanes missSquares = {}, products = {}, levelSquares = {};
      for (const GroupColumn &column : group) {
        Lanes exact = column.value * inverse;
        Lanes level = nearestWhole(exact, -middle, middle - 1);
        Lanes miss = exact - level;
        Lanes weightedMiss = column.importance * miss;
        missSquares += weightedMiss * miss;
        products += weightedMiss * level;
        levelSquares += column.importance * level * level;
      }
      Lanes scale =
          roundScale(trial + trial * (levelSquares > 0 ? products / levelSquares : Lanes{}));
      Lanes change = scale - trial;
      Lanes error =
          trial * trial * missSquares + change * (change * levelSquares - 2 * trial * products);
      best = error < leastError ? scale : best;
      leastError = error < leastError ? error : leastError;
    }
    return {best, splat(middle)};
  }

private:
  /// The nearest finite f16 other than zero.
  [[gnu::always_inline]] static Lanes roundScale(Lanes scale) {
    Lanes size = clampLanes(magnitudeOf(scale), 0x1p-24F, largestScale);
    Lanes binade = __builtin_bit_cast(Lanes, __builtin_bit_cast(LaneBits, size) & 0x7F800000);
    // The last place of this number is the gap between f16s of that size.
    Lanes shift = clampLanes(binade, 0x1p-14F, largestScale) * 0x1p13F;
    size = (size + shift) - shift;
    return scale < 0 ? -size : size;
  }

  float middle;
  /// The levels, unclamped, at which the search puts the extreme element.
  std::vector<float> candidates;
};

/// For a zero point in the scale's lowest bits. The other bits leave scales about 2% apart, so few
/// grids come near a group's range, and the search tries them all.
class AsymmetricSearch {
public:
  explicit AsymmetricSearch(format::WeightFormat format)
      : top(static_cast<float>((1 << format.bits()) - 1)),
        codesInLevel(static_cast<float>(1 << format.fractionBits())),
        scaleCount(format.bits() == 4 ? 9 : 6) {}

  [[gnu::always_inline]] Grid find(std::span<const GroupColumn> group,
                                   const GroupRange &range) const {
    constexpr int32_t mask = format::zeroPointInScaleMask, stride = mask + 1, codeCount = 4;
    // Zero is to lie in the lower half of the levels.
    Lanes sign = range.most > -range.least ? splat(1) : splat(-1);
    Lanes centre = magnitudeOf(range.most + range.least) / 2;
    LaneBits fitting =
        toHalfBits(clampLanes((range.most - range.least) / top, 0x1p-16F, largestScale * 0.9F)) &
        ~mask;
    Grid best{sign, Lanes{}};
    Lanes leastError = splat(std::numeric_limits<float>::infinity());
    for (int32_t step = 2; step > 2 - scaleCount; --step) {
      LaneBits high = fitting + step * stride;
      Lanes centred = (top / 2 - centre / fromHalfBits(high + stride / 2)) * codesInLevel;
      Lanes first = nearestWhole(centred - (codeCount - 1) / 2.0F, 0, stride - codeCount);
      for (int32_t offset = 0; offset < codeCount; ++offset) {
        Lanes code = first + static_cast<float>(offset);
        Grid trial{sign * fromHalfBits(high | __builtin_convertvector(code, LaneBits)),
                   code / codesInLevel};
        Lanes error = errorOf(group, trial);
        best = {error < leastError ? trial.scale : best.scale,
                error < leastError ? trial.zeroPoint : best.zeroPoint};
        leastError = error < leastError ? error : leastError;
      }
    }
    return best;
  }

private:
  [[gnu::always_inline]] Lanes errorOf(std::span<const GroupColumn> group, const Grid &grid) const {
    Lanes inverse = 1 / grid.scale, sum = {};
    for (const GroupColumn &column : group) {
      Lanes exact = column.value * inverse + grid.zeroPoint;
      Lanes miss = exact - nearestWhole(exact, 0, top);
      sum += column.importance * miss * miss;
    }
    return sum * grid.scale * grid.scale;
  }

  float top;
  float codesInLevel;
  int32_t scaleCount;
};

} // namespace diecast
