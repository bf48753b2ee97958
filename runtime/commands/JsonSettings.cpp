// Checks the type and the range of each value.
#include "runtime/commands/JsonSettings.h"

#include "runtime/support/Text.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

namespace diecast::runtime {

template <typename T>
static bool isWholeNumber(const nlohmann::json &value) {
  return value.is_number_unsigned() &&
         value.get<uint64_t>() <= static_cast<uint64_t>(std::numeric_limits<T>::max());
}

static bool isStopString(const nlohmann::json &value) {
  return value.is_string() && !value.get_ref<const std::string &>().empty();
}

static double numberOrNaN(const nlohmann::json &value) {
  return value.is_number() ? value.get<double>() : NAN;
}

static Status readBiases(const nlohmann::json &value, GenerationSettings &settings) {
  settings.biases.clear();
  if (!value.is_object())
    return fail("an object such as {\"42\": -100}");
  for (const auto &item : value.items())
    if (Status set = setBias(settings, item.key(), numberOrNaN(item.value())); !set)
      return fail("pairs of ", set.error().message);
  return ok();
}

std::optional<std::vector<int32_t>> readTokenIds(const nlohmann::json &value) {
  if (!value.is_array() || !std::all_of(value.begin(), value.end(), isWholeNumber<int32_t>))
    return std::nullopt;
  return value.get<std::vector<int32_t>>();
}

Result<bool> readSetting(const std::string &key, const nlohmann::json &value,
                         GenerationSettings &settings) {
  auto expects = [&](std::string_view what) { return fail('"', key, "\" must be ", what); };
  if (key == "max_tokens") {
    if (!isWholeNumber<int64_t>(value))
      return expects("a whole number that is 0 or more");
    settings.maxTokens = value.get<int64_t>();
  } else if (isNumberSetting(key) || key == "logit_bias") {
    Status set = key == "logit_bias" ? readBiases(value, settings)
                                     : setNumber(settings, key, numberOrNaN(value));
    if (!set)
      return expects(set.error().message);
  } else if (key == "top_k") {
    if (!isWholeNumber<int32_t>(value))
      return expects("a whole number that is 0 or more");
    settings.topK = value.get<int64_t>();
  } else if (key == "logprobs") {
    if (!isWholeNumber<int32_t>(value) || value.get<int32_t>() > format::topLogprobsLimit)
      return expects(concat("a whole number from 0 to ", format::topLogprobsLimit));
    settings.logprobs = value.get<int32_t>();
  } else if (key == "seed") {
    if (!isWholeNumber<uint64_t>(value))
      return expects("a whole number that is 0 or more");
    settings.seed = value.get<uint64_t>();
  } else if (key == "ignore_eos") {
    if (!value.is_boolean())
      return expects("true or false");
    settings.ignoreEos = value.get<bool>();
  } else if (key == "stop") {
    if (isStopString(value))
      settings.stops = {value.get<std::string>()};
    else if (value.is_array() && std::all_of(value.begin(), value.end(), isStopString))
      settings.stops = value.get<std::vector<std::string>>();
    else
      return expects("a string that is not empty, or an array of them");
  } else {
    return false;
  }
  return true;
}

std::vector<std::string_view> partsOf(std::string_view json) {
  std::vector<std::string_view> parts;
  for (size_t index = 0, depth = 0, start = 0; index < json.size(); ++index) {
    char letter = json[index];
    if (letter == '"')
      for (++index; json[index] != '"'; ++index)
        index += json[index] == '\\';
    bool closes = letter == '}' || letter == ']';
    if (depth == 1 && (closes || letter == ',' || letter == ':')) {
      if (json.find_first_not_of(" \t\r\n", start) < index)
        parts.push_back(json.substr(start, index - start));
      start = index + 1;
    }
    if (letter == '{' || letter == '[')
      start = depth++ == 0 ? index + 1 : start;
    depth -= closes;
  }
  return parts;
}

std::string_view spellingOf(std::string_view object, std::string_view key) {
  std::string_view found;
  std::vector<std::string_view> parts = partsOf(object);
  for (size_t index = 0; index < parts.size(); index += 2)
    if (nlohmann::json::parse(parts[index]) == key)
      found = parts[index + 1];
  return found;
}

} // namespace diecast::runtime
