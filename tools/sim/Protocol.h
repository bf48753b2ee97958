// How `diecast-sim` talks to the stand-in driver: options go down in the environment, and results
// come back as lines that each simulated process appends to one journal file.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <string>

namespace diecast::sim {

constexpr const char *journalVariable = "DIECAST_SIM_JOURNAL";
constexpr const char *seedVariable = "DIECAST_SIM_SEED";
constexpr const char *smsVariable = "DIECAST_SIM_SMS";
constexpr const char *cardsVariable = "DIECAST_SIM_DEVICE_COUNT";
constexpr const char *fastVariable = "DIECAST_SIM_FAST";
constexpr const char *countingVariable = "DIECAST_SIM_COUNTING";

constexpr uint32_t maxSmCount = 1024;
constexpr uint32_t maxCardCount = 16;

/// A journal line is one of these words. The last three are followed by a kernel's name, and then
/// by its residents and KernelCounts, by an address and its ReadCounts, or by the form.
namespace entry {
constexpr const char *hazard = "hazard";
constexpr const char *error = "error";
constexpr const char *graphLaunch = "graph";
constexpr const char *drain = "drain";
constexpr const char *kernel = "kernel";
constexpr const char *reads = "reads";
constexpr const char *form = "form";
} // namespace entry

enum Counter : uint8_t {
  Launches,
  Blocks,
  WarpInstructions,
  BytesRead,
  DistinctBytesRead,
  BytesWritten,
  LoadRequests,
  LoadSectors,
  StoreRequests,
  StoreSectors,
  SectorsWritten,
  SharedRequests,
  BankConflicts,
  TensorOperations,
  FloatOperations,
  IntegerOperations
};
constexpr std::array counterNames{"launches",
                                  "blocks",
                                  "warp_instructions",
                                  "bytes_read",
                                  "distinct_bytes_read",
                                  "bytes_written",
                                  "load_requests",
                                  "load_sectors",
                                  "store_requests",
                                  "store_sectors",
                                  "sectors_written",
                                  "shared_requests",
                                  "bank_conflicts",
                                  "tensor_operations",
                                  "float_operations",
                                  "integer_operations"};
using KernelCounts = std::array<uint64_t, counterNames.size()>;

/// What is counted of the reads of each allocation.
enum ReadCounter : uint8_t { RequestedBytes, DistinctBytes, EarlyBytes, RequestedSectors };
constexpr std::array readCounterNames{"bytes_read", "distinct_bytes_read", "early_bytes_read",
                                      "sectors_read"};
using ReadCounts = std::array<uint64_t, readCounterNames.size()>;

/// A row of the report.
struct KernelRow {
  KernelCounts counts{};
  /// How many blocks of the last launch fit on an SM.
  uint32_t residents = 0;
  /// By the allocation's address.
  std::map<uint64_t, ReadCounts> reads;
  std::set<std::string> forms;
};

} // namespace diecast::sim
