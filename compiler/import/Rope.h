// Turns a config's RoPE settings into one table of frequencies.
#pragma once

#include <cstdint>
#include <vector>

namespace diecast {

class Settings;

struct Rope {
  /// Radians per position, for each pair of a head's columns.
  std::vector<float> frequencies;
  /// Multiplies both the cosines and the sines.
  double amplitude = 1;
  /// The positions that the model is made for.
  int64_t positionLimit = 0;
};

/// Faults are left in `config`.
Rope readRope(const Settings &config, int64_t headSize, int64_t maxPositions);

} // namespace diecast
