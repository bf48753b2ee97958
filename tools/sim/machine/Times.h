// The vector clocks of one cluster's agents; see Races.h.
#pragma once

#include <cstdint>
#include <vector>

namespace diecast::sim {

/// The warps of a cluster are its first agents.
using Agent = uint16_t;

struct Stamp {
  Agent agent = 0;
  uint32_t time = 0;
};

/// A time for each agent of one cluster.
class Times {
public:
  uint32_t operator[](Agent agent) const { return agent < times.size() ? times[agent] : 0; }
  bool covers(Stamp stamp) const { return (*this)[stamp.agent] >= stamp.time; }
  void raise(Stamp stamp);
  void join(const Times &other);
  bool operator==(const Times &) const = default;

private:
  std::vector<uint32_t> times;
};

} // namespace diecast::sim
