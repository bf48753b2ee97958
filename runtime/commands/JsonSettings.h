// What a line of --prompts and the body of a server's request have in common.
#pragma once

#include "runtime/commands/Settings.h"

#include <nlohmann/json_fwd.hpp>

namespace diecast::runtime {

/// False if `key` names no setting of generation.
Result<bool> readSetting(const std::string &key, const nlohmann::json &value,
                         GenerationSettings &settings);
/// Nothing unless `value` is an array of ids.
std::optional<std::vector<int32_t>> readTokenIds(const nlohmann::json &value);

// A template may print keys in the order given, which a parsed value has lost. These take valid
// JSON apart as text.

/// The items of an array, or the keys and values of an object in turn.
std::vector<std::string_view> partsOf(std::string_view json);
/// Empty if the object has no such member.
std::string_view spellingOf(std::string_view object, std::string_view key);

} // namespace diecast::runtime
