// Prints records.
#include "runtime/commands/Record.h"

#include "runtime/support/Text.h"

#include <nlohmann/json.hpp>

namespace diecast::runtime {

static std::string spellJson(const JsonText &value) { return value.text; }

/// A message may quote a path or a key that is not UTF-8, so bad bytes are replaced.
static std::string spellJson(const auto &value) {
  return nlohmann::json(value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

static std::string spellValue(const Value &value) {
  return std::visit([](const auto &held) { return spellJson(held); }, value);
}

JsonText jsonObject(const Record &record) {
  std::string text;
  for (const Field &field : record)
    text += concat(text.empty() ? "" : ", ", spellJson(field.name), ": ", spellValue(field.value));
  return {concat("{", text, "}")};
}

JsonText jsonArray(const std::vector<Record> &records) {
  std::string text;
  for (const Record &record : records)
    text += concat(text.empty() ? "" : ", ", jsonObject(record).text);
  return {concat("[", text, "]")};
}

JsonText jsonArray(const std::vector<Value> &values) {
  std::string text;
  for (const Value &value : values)
    text += concat(text.empty() ? "" : ", ", spellValue(value));
  return {concat("[", text, "]")};
}

std::string toJson(const Record &record) { return jsonObject(record).text + "\n"; }

std::string toLogfmt(const Record &record) {
  std::string text;
  for (const Field &field : record) {
    std::string value = spellValue(field.value);
    if (value.size() > 2 && value[0] == '"' && value.find_first_of(" =\\") == std::string::npos)
      value = value.substr(1, value.size() - 2);
    text += concat(text.empty() ? "" : " ", field.name, "=", value);
  }
  return text + "\n";
}

std::string toTable(const Record &record) {
  size_t width = 0;
  for (const Field &field : record)
    width = std::max(width, field.name.size());

  std::string text;
  for (const Field &field : record) {
    std::string value = spellValue(field.value);
    if (const auto *string = std::get_if<std::string>(&field.value)) {
      value = *string;
    } else if (const auto *bytes = std::get_if<uint64_t>(&field.value);
               bytes && field.name.find("bytes") != std::string::npos) {
      value = describeBytes(*bytes);
    } else if (const auto *real = std::get_if<double>(&field.value)) {
      value = concat(*real);
    }
    text += concat(field.name, std::string(width + 2 - field.name.size(), ' '), value, "\n");
  }
  return text;
}

} // namespace diecast::runtime
