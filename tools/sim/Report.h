// Sums the journal that the simulated processes wrote, and writes it as JSON.
#pragma once

#include "tools/sim/Protocol.h"

#include <iosfwd>
#include <map>
#include <string>

namespace diecast::sim {

struct Report {
  uint64_t hazards = 0, errors = 0, graphLaunches = 0, drains = 0;
  std::map<std::string, KernelRow> kernels;
};

Report readJournal(std::istream &journal);
void writeJson(const Report &report, std::ostream &out);

} // namespace diecast::sim
