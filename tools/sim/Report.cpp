// The file of `diecast-sim --report`.
#include "tools/sim/Report.h"

#include <istream>
#include <ostream>
#include <span>
#include <utility>

namespace diecast::sim {
namespace {

/// Neither a PTX name nor a form has a character that JSON must escape.
void writeRow(const std::string &name, const KernelRow &row, std::ostream &out) {
  const KernelCounts &counts = row.counts;
  out << R"(    {"name": ")" << name << '"';
  for (size_t counter = 0; counter < counts.size(); ++counter)
    out << ", \"" << counterNames[counter] << "\": " << counts[counter];
  out << R"(, "sectors_per_request": )";
  if (uint64_t requests = counts[LoadRequests] + counts[StoreRequests])
    out << static_cast<double>(counts[LoadSectors] + counts[StoreSectors]) / requests;
  else
    out << "null";
  out << R"(, "blocks_per_sm": )" << row.residents << R"(, "allocations": [)";
  const char *separator = "";
  for (const auto &[address, reads] : row.reads) {
    out << std::exchange(separator, ", ") << R"({"address": )" << address;
    for (size_t counter = 0; counter < reads.size(); ++counter)
      out << ", \"" << readCounterNames[counter] << "\": " << reads[counter];
    out << '}';
  }
  out << R"(], "forms": [)";
  separator = "";
  for (const std::string &form : row.forms)
    out << std::exchange(separator, ", ") << '"' << form << '"';
  out << "]}";
}

void addCounts(std::istream &journal, std::span<uint64_t> totals) {
  for (uint64_t &total : totals)
    if (uint64_t count = 0; journal >> count)
      total += count;
}

} // namespace

Report readJournal(std::istream &journal) {
  Report report;
  for (std::string word; journal >> word;) {
    report.hazards += word == entry::hazard;
    report.errors += word == entry::error;
    report.graphLaunches += word == entry::graphLaunch;
    report.drains += word == entry::drain;
    std::string name;
    if (word == entry::kernel && journal >> name && journal >> report.kernels[name].residents)
      addCounts(journal, report.kernels[name].counts);
    if (uint64_t address = 0; word == entry::reads && journal >> name >> address)
      addCounts(journal, report.kernels[name].reads[address]);
    if (std::string form; word == entry::form && std::getline(journal >> name >> std::ws, form))
      report.kernels[name].forms.insert(form);
  }
  return report;
}

void writeJson(const Report &report, std::ostream &out) {
  auto total = [&](Counter counter) {
    uint64_t sum = 0;
    for (const auto &[name, row] : report.kernels)
      sum += row.counts[counter];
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
  for (const auto &[name, row] : report.kernels)
    writeRow(name, row, out << std::exchange(separator, ",\n"));
  out << "\n  ]\n}\n";
}

} // namespace diecast::sim
