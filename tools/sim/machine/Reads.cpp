// Keeps a bit for each sector that a launch has read.
#include "tools/sim/machine/Reads.h"

#include <algorithm>

namespace diecast::sim {

Reads::OfAllocation &Reads::of(const Allocation &allocation) {
  if (!last.second || last.first != allocation.address)
    last = {allocation.address, &byAddress[allocation.address]};
  return *last.second;
}

void Reads::count(const Allocation &allocation, uint64_t address, uint64_t bytes, bool isEarly) {
  auto &[counts, pages, lastPage] = of(allocation);
  counts[RequestedBytes] += bytes;
  counts[EarlyBytes] += isEarly ? bytes : 0;
  uint64_t lastSector = (address + bytes - 1) / sectorBytes;
  for (uint64_t sector = address / sectorBytes; sector <= lastSector; ++sector) {
    uint64_t page = sector / sectorsPerPage;
    if (!lastPage.second || lastPage.first != page)
      lastPage = {page, &pages[page]};
    (*lastPage.second)[sector % sectorsPerPage] = true;
  }
}

void Reads::addTo(KernelRow &row) const {
  for (const auto &[address, reads] : byAddress) {
    ReadCounts counts = reads.counts;
    for (const auto &[page, sectors] : reads.pages)
      counts[DistinctBytes] += sectorBytes * sectors.count();
    row.counts[DistinctBytesRead] += counts[DistinctBytes];
    ReadCounts &totals = row.reads[address];
    std::ranges::transform(totals, counts, totals.begin(), std::plus{});
  }
}

} // namespace diecast::sim
