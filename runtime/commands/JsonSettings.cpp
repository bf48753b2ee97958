// Checks the type and the range of each value.
#include "runtime/commands/JsonSettings.h"

#include "runtime/commands/JsonSpelling.h"
#include "runtime/support/Text.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace diecast::runtime {

/// Writers of tables spell every number of a column as 4.0 once a row lacks it. Past 2^53 such a
/// number may have been rounded.
static std::optional<int64_t> signedOf(const nlohmann::json &value) {
  if (value.is_number_float()) {
    double number = value.get<double>();
    return number == std::trunc(number) && std::abs(number) < 0x1p53
               ? std::optional(static_cast<int64_t>(number))
               : std::nullopt;
  }
  bool fits = value.is_number_unsigned() ? value.get<uint64_t>() <= INT64_MAX : value.is_number();
  return fits ? std::optional(value.get<int64_t>()) : std::nullopt;
}

std::optional<int64_t> readWholeNumber(const nlohmann::json &value, int64_t least, int64_t most) {
  std::optional<int64_t> number = signedOf(value);
  return number && *number >= least && *number <= most ? number : std::nullopt;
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
  auto isId = [](const nlohmann::json &id) {
    return readWholeNumber(id, 0, INT32_MAX).has_value();
  };
  if (!value.is_array() || !std::all_of(value.begin(), value.end(), isId))
    return std::nullopt;
  return value.get<std::vector<int32_t>>();
}

Result<bool> readSetting(const std::string &key, const nlohmann::json &value,
                         GenerationSettings &settings) {
  auto expects = [&](std::string_view what) { return fail('"', key, "\" must be ", what); };
  if (key == "max_tokens" || key == "min_tokens") {
    std::optional<int64_t> count = readWholeNumber(value, 0, INT64_MAX);
    if (!count)
      return expects("a whole number that is 0 or more");
    (key == "max_tokens" ? settings.maxTokens : settings.minTokens) = count;
  } else if (isNumberSetting(key) || key == "logit_bias") {
    Status set = key == "logit_bias" ? readBiases(value, settings)
                                     : setNumber(settings, key, numberOrNaN(value));
    if (!set)
      return expects(set.error().message);
  } else if (key == "top_k") {
    // vLLM switches top-k off with -1.
    std::optional<int64_t> count = readWholeNumber(value, -1, INT32_MAX);
    if (!count)
      return expects("a whole number that is 0 or more");
    settings.topK = std::max<int64_t>(*count, 0);
  } else if (key == "logprobs") {
    std::optional<int64_t> count = readWholeNumber(value, 0, format::topLogprobsLimit);
    if (!count)
      return expects(concat("a whole number from 0 to ", format::topLogprobsLimit));
    settings.logprobs = static_cast<int32_t>(*count);
  } else if (key == "seed") {
    if (value.is_number_unsigned())
      settings.seed = value.get<uint64_t>();
    else if (std::optional<int64_t> seed = signedOf(value))
      setSignedSeed(settings, *seed);
    else
      return expects("a whole number of 64 bits, or -1 for a random seed");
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

bool isConstraintKey(std::string_view key) {
  return key == "response_format" || key == "structured_outputs";
}

Status readConstraint(std::string_view text, const nlohmann::json &request,
                      GenerationSettings &settings) {
  bool isGiven = false;
  for (const auto &[key, value] : request.items()) {
    if (!isConstraintKey(key) || value.is_null())
      continue;
    auto read = key == "response_format" ? grammar::readResponseFormat(spellingOf(text, key))
                                         : grammar::readStructuredOutputs(spellingOf(text, key));
    DIECAST_TRY(read);
    if (isGiven && settings.constraint && *read)
      return fail("give either \"response_format\" or \"structured_outputs\"");
    if (!std::exchange(isGiven, true) || *read)
      settings.constraint = std::move(*read);
  }
  return ok();
}

} // namespace diecast::runtime
