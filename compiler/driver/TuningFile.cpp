// Users edit and merge these files, so every number is checked against what a kernel can be.
#include "compiler/driver/TuningFile.h"

#include "compiler/import/Settings.h"
#include "compiler/support/Failure.h"

#include "llvm/ADT/SmallVectorExtras.h"

namespace diecast {

static constexpr int64_t tuningVersion = 2;

static void refuseOtherKeys(const Settings &object, llvm::ArrayRef<llvm::StringRef> known) {
  for (const std::string &key : object.keys())
    if (!llvm::is_contained(known, key))
      object.refuse(key, "the keys here are " + llvm::join(known, ", "));
}

namespace {
struct Field {
  llvm::StringRef name;
  int64_t least;
  int64_t most;
};
} // namespace

/// Empty if the H100 has no such kernel.
static std::vector<Field> fieldsOf(llvm::StringRef section, llvm::StringRef kernel) {
  if (!section.starts_with("h100/"))
    return {{"rows", 1, 64}, {"panels", 1, 4}, {"span", 1, 4096}, {"prefetch", 0, 1 << 16}};
  Field rows{"rows", 2, 256}, tokens{"tokens", 8, 160}, stages{"stages", 1, 32};
  Field cluster{"cluster", 1, 4}, blocks{"blocks", 0, 1024}, evicts{"evict_first", 0, 1};
  Field splits{"splits", 1, 64};
  llvm::StringRef kind = kernel.split('/').second.split('_').first;
  if (kind == "gemv")
    return {{"warp_rows", 1, 4}, {"warp_columns", 1, 16}, rows, stages, evicts};
  if (kind == "gemm")
    return {tokens, rows, stages, cluster, blocks};
  if (kind == "swapped")
    return {rows, tokens, {"depth", 64, 128}, stages, splits, cluster, blocks, evicts};
  if (kind == "attention")
    return {{"queries", 64, 192},   {"keys", 64, 128},  stages, splits,
            {"least_steps", 1, 64}, {"staggered", 0, 1}};
  return {};
}

static Schedule readSchedule(const Settings &entry, llvm::ArrayRef<Field> fields) {
  auto names = llvm::map_to_vector(fields, [](const Field &field) { return field.name; });
  refuseOtherKeys(entry, names);
  Schedule schedule;
  for (auto [name, least, most] : fields) {
    std::optional<int64_t> value = entry.integer(name, least, most);
    if (!value)
      entry.refuse(name, "a schedule needs " + llvm::join(llvm::ArrayRef(names).drop_back(), ", ") +
                             " and " + names.back().str());
    schedule[name.str()] = value.value_or(least);
  }
  return schedule;
}

/// Version 1 had entries that decode and entries for a prompt's chunk, where there is now one step
/// of each capacity. Should both have tuned the same kernel, the schedule for decoding is kept.
static Schedules migrateFromVersion1(const Schedules &stored) {
  Schedules migrated;
  for (const auto &[kernel, schedule] : stored) {
    llvm::StringRef rest = kernel;
    if (rest.consume_front("decode"))
      migrated["step" + rest.str()] = schedule;
    else
      migrated.try_emplace(rest.consume_front("chunk") ? "step" + rest.str() : kernel, schedule);
  }
  return migrated;
}

llvm::Expected<TuningFile> TuningFile::read(llvm::StringRef path) {
  Settings root;
  DIECAST_CHECK(Settings::read(path).moveInto(root));
  if (!root.mentions("diecast_tuning"))
    return makeError("{0} is no tuning file; give --tuning one that --autotune wrote", path);
  std::optional<int64_t> version = root.integer("diecast_tuning", 1, INT32_MAX);
  if (!version || version > tuningVersion)
    root.refuse("diecast_tuning", "this Diecast reads versions 1 and 2; upgrade it, or tune again");
  refuseOtherKeys(root, {"diecast_tuning", "schedules"});
  TuningFile file;
  Settings sections = root.section("schedules");
  for (const std::string &name : sections.keys()) {
    Settings section = sections.section(name);
    for (const std::string &kernel : section.keys())
      if (std::vector<Field> fields = fieldsOf(name, kernel); !fields.empty())
        file.sections[name][kernel] = readSchedule(section.section(kernel), fields);
      else
        section.refuse(kernel, "a kernel is named like step1/gemv_2048x8192");
    if (version == 1)
      file.sections[name] = migrateFromVersion1(file.sections[name]);
  }
  DIECAST_CHECK(root.takeError());
  return file;
}

Schedules TuningFile::schedules(const std::string &section) const {
  auto found = sections.find(section);
  return found == sections.end() ? Schedules() : found->second;
}

void TuningFile::update(const std::string &section, const Schedules &schedules) {
  for (const auto &[kernel, schedule] : schedules)
    sections[section][kernel] = schedule;
}

llvm::Error TuningFile::write(OutputFile &output) const {
  namespace json = llvm::json;
  json::Object all;
  for (const auto &[name, schedules] : sections) {
    json::Object section;
    for (const auto &[kernel, schedule] : schedules) {
      json::Object fields;
      for (const auto &[field, value] : schedule)
        fields[field] = value;
      section[kernel] = std::move(fields);
    }
    all[name] = std::move(section);
  }
  json::Value root = json::Object{{"diecast_tuning", tuningVersion}, {"schedules", std::move(all)}};
  return output.write(0, llvm::formatv("{0:2}\n", root).str());
}

} // namespace diecast
