// Users edit and merge these files, so every number is checked against what a kernel can be.
#include "compiler/driver/TuningFile.h"

#include "compiler/import/Settings.h"
#include "compiler/support/Failure.h"

namespace diecast {

static constexpr int64_t tuningVersion = 1;

static void refuseOtherKeys(const Settings &object, llvm::ArrayRef<llvm::StringRef> known) {
  for (const std::string &key : object.keys())
    if (!llvm::is_contained(known, key))
      object.refuse(key, "the keys here are " + llvm::join(known, ", "));
}

static MatmulSchedule readSchedule(const Settings &entry) {
  auto required = [&](llvm::StringRef key, int64_t least, int64_t most) {
    std::optional<int64_t> value = entry.integer(key, least, most);
    if (!value)
      entry.refuse(key, "a schedule needs rows, panels, span and prefetch");
    return value.value_or(least);
  };
  refuseOtherKeys(entry, {"rows", "panels", "span", "prefetch"});
  return {required("rows", 1, 16), required("panels", 1, 4), required("span", 1, 4096),
          required("prefetch", 0, 1 << 16)};
}

llvm::Expected<TuningFile> TuningFile::read(llvm::StringRef path) {
  Settings root;
  DIECAST_CHECK(Settings::read(path).moveInto(root));
  if (!root.mentions("diecast_tuning"))
    return makeError("{0} is no tuning file; give --tuning one that --autotune wrote", path);
  if (root.integer("diecast_tuning", 1, INT32_MAX) != tuningVersion)
    root.refuse("diecast_tuning", "this Diecast reads version 1; upgrade it, or tune again");
  refuseOtherKeys(root, {"diecast_tuning", "schedules"});
  TuningFile file;
  Settings sections = root.section("schedules");
  for (const std::string &name : sections.keys()) {
    Settings section = sections.section(name);
    for (const std::string &matmul : section.keys())
      file.sections[name][matmul] = readSchedule(section.section(matmul));
  }
  DIECAST_CHECK(root.takeError());
  return file;
}

MatmulSchedules TuningFile::schedules(const std::string &section) const {
  auto found = sections.find(section);
  return found == sections.end() ? MatmulSchedules() : found->second;
}

void TuningFile::update(const std::string &section, const MatmulSchedules &schedules) {
  for (const auto &[matmul, schedule] : schedules)
    sections[section][matmul] = schedule;
}

llvm::Error TuningFile::write(OutputFile &output) const {
  namespace json = llvm::json;
  json::Object all;
  for (const auto &[name, schedules] : sections) {
    json::Object section;
    for (const auto &[matmul, schedule] : schedules)
      section[matmul] = json::Object{{"rows", schedule.rows},
                                     {"panels", schedule.panels},
                                     {"span", schedule.span},
                                     {"prefetch", schedule.prefetch}};
    all[name] = std::move(section);
  }
  json::Value root = json::Object{{"diecast_tuning", tuningVersion}, {"schedules", std::move(all)}};
  return output.write(0, llvm::formatv("{0:2}\n", root).str());
}

} // namespace diecast
