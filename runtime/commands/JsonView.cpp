// Only strings are ever parsed.
#include "runtime/commands/JsonView.h"

#include "runtime/chat/Scanner.h"
#include "runtime/commands/JsonSpelling.h"

#include <nlohmann/json.hpp>

namespace diecast::runtime {

JsonView::JsonView(std::string_view text) {
  // The parser allows a byte order mark.
  text.remove_prefix(text.starts_with("\uFEFF") ? 3 : 0);
  json = text.empty() ? "null" : chat::trimEnd(chat::trimStart(text));
}

std::string JsonView::text() const {
  return isString() ? nlohmann::json::parse(json).get<std::string>() : "";
}

std::vector<JsonView> JsonView::items() const {
  std::vector<JsonView> items;
  if (isArray())
    for (std::string_view part : partsOf(json))
      items.emplace_back(part);
  return items;
}

std::vector<std::pair<std::string, JsonView>> JsonView::members() const {
  std::vector<std::pair<std::string, JsonView>> members;
  std::vector<std::string_view> parts = partsOf(isObject() ? json : "");
  for (size_t index = 0; index < parts.size(); index += 2)
    members.emplace_back(JsonView(parts[index]).text(), parts[index + 1]);
  return members;
}

JsonView JsonView::operator[](std::string_view key) const {
  return JsonView(isObject() ? spellingOf(json, key) : "");
}

} // namespace diecast::runtime
