// The file of `diecast-sim --report`.
#include "tools/sim/Report.h"

#include <istream>
#include <ostream>

namespace diecast::sim {

Report readJournal(std::istream &journal) {
  Report report;
  for (std::string word; journal >> word;) {
    report.hazards += word == entry::hazard;
    report.errors += word == entry::error;
    report.graphLaunches += word == entry::graphLaunch;
    report.drains += word == entry::drain;
    if (std::string name; word == entry::kernel && journal >> name)
      for (uint64_t &total : report.kernels[name])
        if (uint64_t count = 0; journal >> count)
          total += count;
  }
  return report;
}

void writeJson(const Report &report, std::ostream &out) {
  auto total = [&](Counter counter) {
    uint64_t sum = 0;
    for (const auto &[name, counts] : report.kernels)
      sum += counts[counter];
    return sum;
  };
  auto field = [&](const char *key, uint64_t value) {
    out << "  \"" << key << "\": " << value << ",\n";
  };
  out << "{\n";
  field("version", 1);
  field("kernel_launches", total(Launches));
  field("graph_launches", report.graphLaunches);
  for (Counter counter : {BytesRead, DistinctBytesRead, BytesWritten})
    field(counterNames[counter], total(counter));
  field("drains", report.drains);
  field("hazards", report.hazards);
  out << "  \"kernels\": [";
  const char *separator = "\n";
  for (const auto &[name, counts] : report.kernels) {
    // A PTX name has no character that JSON must escape.
    out << separator << R"(    {"name": ")" << name << '"';
    for (size_t counter = 0; counter < counts.size(); ++counter)
      out << ", \"" << counterNames[counter] << "\": " << counts[counter];
    out << '}';
    separator = ",\n";
  }
  out << "\n  ]\n}\n";
}

} // namespace diecast::sim
