// Finds accesses of two cards that nothing orders.
//
// Each card numbers its grids. A PeerView says, of each card, how many of those are known to have
// ended and how far some clusters of later ones have got. A release and an acquire of the system's
// scope pass a view on, and so do events and the host's waits.
#pragma once

#include "tools/sim/Protocol.h"
#include "tools/sim/machine/Times.h"

#include <memory>
#include <unordered_map>

namespace diecast::sim {

struct Access;

/// It is cheap to copy, and empty on a machine with one card.
class PeerView {
public:
  static PeerView ofGrids(unsigned card, uint64_t count);
  static PeerView ofCluster(unsigned card, uint64_t grid, uint32_t cluster, const Times &done);

  void join(const PeerView &other) {
    if (other.known && other.known != known)
      merge(other);
  }
  bool covers(unsigned card, uint64_t grid, uint32_t cluster, Stamp stamp) const;

private:
  struct Known {
    std::array<uint64_t, maxCardCount> endedGrids{};
    /// By card, grid and cluster.
    std::map<std::tuple<unsigned, uint64_t, uint32_t>, Times> clusters;

    bool operator==(const Known &) const = default;
  };

  void merge(const PeerView &other);

  std::shared_ptr<const Known> known;
};

/// The accesses to allocations that several cards use, from the first access by a second card on.
class PeerHistory {
public:
  void access(const Access &access, uint64_t address, uint64_t bytes);

  /// By address.
  std::unordered_map<uint64_t, PeerView> releases;

private:
  /// A card's last read or write of some bytes of an aligned run of 16.
  struct Past {
    uint64_t grid;
    const std::string *kernel;
    uint32_t cluster, line;
    Stamp stamp;
    uint16_t bytes;
    uint8_t card;
    bool writes, isStrong;
  };

  std::unordered_map<uint64_t, std::vector<Past>> cells;
  std::set<std::string> kernelNames;
};

} // namespace diecast::sim
