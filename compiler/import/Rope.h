// Turns a config's RoPE settings into one table of frequencies.
#pragma once

#include "compiler/import/Settings.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace diecast {

struct Rope {
  /// Radians per position, for each pair of a head's columns. Any further columns are not turned.
  std::vector<float> frequencies;
  /// Multiplies both the cosines and the sines.
  double amplitude = 1;
  /// The positions that the table is right for.
  int64_t positionLimit = 0;
  /// Says why, if those are fewer than the config promises.
  std::string limitReason;
};

/// Where a family reads its settings in a way of its own.
struct RopeRules {
  double usualBase = 10000;
  /// For a config that has no parameters of RoPE.
  Settings usualParameters = {};
  bool allowsPartial = false;
  /// The share of a head that is turned, for a config that does not say.
  double usualShare = 1;
  /// For a config that lacks original_max_position_embeddings at its top level.
  std::optional<double> originalPositions = std::nullopt;
  std::vector<std::string> namesOfLongrope = {};
};

// Faults are left in `config`.

/// The section of `config` that describes RoPE, or the family's usual one.
Settings ropeParameters(const Settings &config, const RopeRules &rules);

Rope readRope(const Settings &config, int64_t headSize, int64_t maxPositions, RopeRules rules = {});

struct RopeOfLayerType {
  int64_t headSize;
  RopeRules rules;
};

/// For the layers without a window, and for those with one.
std::pair<Rope, Rope> readRopeByLayerType(const Settings &config, int64_t maxPositions,
                                          const RopeOfLayerType &full,
                                          const RopeOfLayerType &window);

} // namespace diecast
