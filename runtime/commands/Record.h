// A flat list of named values, printed as a JSON object or as a table.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace diecast::runtime {

/// A value that is already JSON.
struct JsonText {
  std::string text = "null";
};

using Value = std::variant<JsonText, bool, int64_t, uint64_t, double, std::string>;

struct Field {
  std::string name;
  Value value;
};

using Record = std::vector<Field>;

template <typename T>
JsonText jsonArray(const std::vector<T> &numbers) {
  std::string text;
  for (T number : numbers)
    text += (text.empty() ? "" : ", ") + std::to_string(number);
  return {"[" + text + "]"};
}

JsonText jsonObject(const Record &record);
JsonText jsonArray(const std::vector<Record> &records);
JsonText jsonArray(const std::vector<Value> &values);

/// One line, with its newline.
std::string toJson(const Record &record);
/// One line of NAME=VALUE, with its newline. A string has quotes only if it needs them.
std::string toLogfmt(const Record &record);
std::string toTable(const Record &record);

} // namespace diecast::runtime
