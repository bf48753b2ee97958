// What a line of --prompts and the body of a server's request have in common.
#pragma once

#include "runtime/commands/Settings.h"

#include <nlohmann/json_fwd.hpp>

namespace diecast::runtime {

/// False if `key` names no setting of generation.
Result<bool> readSetting(const std::string &key, const nlohmann::json &value,
                         GenerationSettings &settings);
/// Whether `readConstraint` reads this member.
bool isConstraintKey(std::string_view key);
/// `text` spells `request`. Its constraint takes the place of the one that the settings have.
Status readConstraint(std::string_view text, const nlohmann::json &request,
                      GenerationSettings &settings);
/// Nothing unless `value` is an array of ids.
std::optional<std::vector<int32_t>> readTokenIds(const nlohmann::json &value);
/// Nothing unless `value` is such as 4 or 4.0, and within the bounds.
std::optional<int64_t> readWholeNumber(const nlohmann::json &value, int64_t least, int64_t most);

} // namespace diecast::runtime
