// Values from and to JSON, the way Python's json module has them.
#pragma once

#include "runtime/chat/Value.h"

#include <optional>

namespace diecast::chat {

/// Absent if `json` is not valid. All strings get `mark`.
Value parseJson(std::string_view json, char32_t mark = quotedMark);

struct JsonStyle {
  bool ensuresAscii = false;
  bool sortsKeys = false;
  std::optional<Text> indent;
  Text itemSeparator;
  Text keySeparator;
};

Text toJson(const Value &value, const JsonStyle &style);

std::string quoteJson(std::string_view utf8);
/// The same without the quotes.
std::string escapeJson(std::string_view utf8);

} // namespace diecast::chat
