// Turns a config's RoPE settings into one table of frequencies.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace diecast {

class Settings;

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
  bool allowsPartial = false;
  /// For a config that lacks original_max_position_embeddings at its top level.
  std::optional<double> originalPositions = std::nullopt;
  std::vector<std::string> namesOfLongrope = {};
};

// Faults are left in `config`.

Rope readRope(const Settings &config, int64_t headSize, int64_t maxPositions, RopeRules rules = {});

/// For the layers without a window, and for those with one. The bases are for settings that name
/// none.
std::pair<Rope, Rope> readRopeByLayerType(const Settings &config, int64_t headSize,
                                          int64_t maxPositions, double fullBase, double windowBase);

} // namespace diecast
