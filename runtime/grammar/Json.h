// JSON that keeps the order of its keys, since an answer has its properties in the schema's order.
#pragma once

#include <nlohmann/json.hpp>

namespace diecast::grammar {

using Json = nlohmann::ordered_json;

/// Refuses text that is no JSON or is past the limits. `what` names it, as in "the schema".
Json parseJson(std::string_view text, std::string_view what);

/// Null if `value` is no object or has no such member.
const Json *member(const Json &value, std::string_view key);

/// Equality as JSON Schema has it, in which the order of keys does not count.
bool isSameValue(const Json &left, const Json &right);

} // namespace diecast::grammar
