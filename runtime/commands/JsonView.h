// A value within a valid JSON text, which keeps its spelling and so the order of its keys.
#pragma once

#include "runtime/commands/Record.h"

#include <string_view>

namespace diecast::runtime {

/// Each look inside scans the value's text once. A look at the wrong type finds nothing.
class JsonView {
public:
  /// The text has no zero byte, and must outlive the view. An empty text is null.
  explicit JsonView(std::string_view json = {});

  bool isNull() const { return json == "null"; }
  bool isTrue() const { return json == "true"; }
  bool isBoolean() const { return isTrue() || json == "false"; }
  bool isString() const { return json.starts_with('"'); }
  bool isArray() const { return json.starts_with('['); }
  bool isObject() const { return json.starts_with('{'); }

  std::string_view spelling() const { return json; }
  JsonText copy() const { return {std::string(json)}; }
  /// Of a string.
  std::string text() const;
  std::vector<JsonView> items() const;
  std::vector<std::pair<std::string, JsonView>> members() const;
  /// Null if it is absent. Of two members with one name, the later.
  JsonView operator[](std::string_view key) const;

private:
  std::string_view json;
};

} // namespace diecast::runtime
