// What one launch reads of each allocation, for the report.
#pragma once

#include "tools/sim/Protocol.h"
#include "tools/sim/machine/Memory.h"

#include <bitset>
#include <unordered_map>

namespace diecast::sim {

constexpr unsigned sectorBytes = 32;

class Reads {
public:
  /// `isEarly` if the warp has not yet run `griddepcontrol.wait`.
  void count(const Allocation &allocation, uint64_t address, uint64_t bytes, bool isEarly);
  void countSectors(const Allocation &allocation, uint64_t sectors) {
    of(allocation).counts[RequestedSectors] += sectors;
  }
  void addTo(KernelRow &row) const;

private:
  static constexpr unsigned sectorsPerPage = 4096;
  using Page = std::bitset<sectorsPerPage>;
  struct OfAllocation {
    ReadCounts counts{};
    std::unordered_map<uint64_t, Page> pages;
    std::pair<uint64_t, Page *> lastPage{};
  };

  OfAllocation &of(const Allocation &allocation);

  std::map<uint64_t, OfAllocation> byAddress;
  std::pair<uint64_t, OfAllocation *> last{};
};

} // namespace diecast::sim
