// Reads the processor topology, and the limits of control groups in versions 1 and 2.
#include "runtime/cpu/Resources.h"

#include "runtime/support/File.h"
#include "runtime/support/Text.h"

#include <charconv>
#include <fcntl.h>
#include <sched.h>
#include <set>

namespace diecast::runtime {
namespace {

std::string readSystemFile(const std::string &path) {
  auto file = File::open(path, O_RDONLY);
  if (!file)
    return "";
  auto text = file->readAll(uint64_t{64} << 20);
  return text ? std::move(*text) : "";
}

std::vector<std::string_view> splitAt(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    parts.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(text.size(), parts.back().size() + 1));
  }
  return parts;
}

bool listHas(std::string_view list, std::string_view name) {
  return std::ranges::count(splitAt(list, ','), name) != 0;
}

/// Nothing for "max" and "-1", which both mean no limit.
std::optional<uint64_t> leadingNumber(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  uint64_t number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc())
    return std::nullopt;
  return number;
}

/// The folders of the process's groups that may hold limits of `controller`, and of their visible
/// ancestors, whose limits apply too.
std::vector<std::string> groupFolders(const std::string &root, std::string_view controller) {
  std::string groups = readSystemFile(root + "/proc/self/cgroup");
  std::string mounts = readSystemFile(root + "/proc/self/mountinfo");
  std::vector<std::string> folders;
  // ID PARENT DEVICE TOP MOUNT-POINT ... - TYPE SOURCE OPTIONS
  for (std::string_view mount : splitAt(mounts, '\n')) {
    std::vector<std::string_view> fields = splitAt(mount, ' ');
    if (fields.size() < 10)
      continue;
    std::string_view type = fields[fields.size() - 3];
    bool unified = type == "cgroup2";
    if (!unified && !(type == "cgroup" && listHas(fields.back(), controller)))
      continue;
    // ID:CONTROLLERS:PATH, with no controllers in version 2.
    for (std::string_view group : splitAt(groups, '\n')) {
      group.remove_prefix(group.find(':') + 1);
      std::string_view controllers = group.substr(0, group.find(':'));
      if (unified ? !controllers.empty() : !listHas(controllers, controller))
        continue;
      // A container may have only its own part of the tree mounted.
      std::string_view path = group.substr(group.find(':') + 1);
      std::string_view top = fields[3] == "/" ? "" : fields[3];
      path = path.starts_with(top) ? path.substr(top.size()) : "";
      std::string folder = concat(root, fields[4]);
      folders.push_back(folder);
      for (std::string_view name : splitAt(path, '/'))
        if (!name.empty())
          folders.push_back(folder += concat("/", name));
    }
  }
  return folders;
}

} // namespace

std::vector<int> allowedProcessors() {
  // Room for the 8192 processors that Linux can be built for.
  cpu_set_t mask[8] = {};
  if (sched_getaffinity(0, sizeof(mask), mask) != 0)
    return {0};
  std::vector<int> processors;
  for (int processor = 0; processor < static_cast<int>(sizeof(mask)) * 8; ++processor)
    if (CPU_ISSET_S(processor, sizeof(mask), mask))
      processors.push_back(processor);
  return processors;
}

int defaultThreadCount(std::span<const int> processors, const std::string &root) {
  // A core is named by the first of its processors.
  std::set<uint64_t> cores;
  for (int processor : processors)
    cores.insert(leadingNumber(readSystemFile(concat(root, "/sys/devices/system/cpu/cpu", processor,
                                                     "/topology/thread_siblings_list")))
                     .value_or(processor));

  uint64_t count = cores.size();
  for (const std::string &folder : groupFolders(root, "cpu")) {
    std::string limit = readSystemFile(folder + "/cpu.max");
    if (limit.empty())
      limit = concat(readSystemFile(folder + "/cpu.cfs_quota_us"), " ",
                     readSystemFile(folder + "/cpu.cfs_period_us"));
    std::optional<uint64_t> quota = leadingNumber(limit);
    uint64_t period = leadingNumber(limit.substr(limit.find(' ') + 1)).value_or(0);
    // Rounding up would get every thread stopped for part of each period.
    if (quota && period != 0)
      count = std::min(count, *quota / period);
  }
  return static_cast<int>(std::max<uint64_t>(count, 1));
}

uint64_t availableMemory(const std::string &root) {
  uint64_t bytes = UINT64_MAX;
  std::string figures = readSystemFile(root + "/proc/meminfo");
  constexpr std::string_view key = "MemAvailable:";
  if (size_t found = figures.find(key); found != std::string::npos)
    if (std::optional<uint64_t> kibibytes = leadingNumber(figures.substr(found + key.size())))
      bytes = *kibibytes * 1024;
  for (const std::string &folder : groupFolders(root, "memory"))
    for (const char *name : {"/memory.max", "/memory.limit_in_bytes"})
      bytes = std::min(bytes, leadingNumber(readSystemFile(folder + name)).value_or(bytes));
  return bytes;
}

} // namespace diecast::runtime
