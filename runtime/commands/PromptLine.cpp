// Checks each key of the line.
#include "runtime/commands/PromptLine.h"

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

/// The text of a member of a valid JSON object. A template may print keys in the order given, which
/// the parsed value has lost.
static std::string_view spellingOf(std::string_view object, std::string_view key) {
  std::string_view found;
  size_t keyStart = 0;
  size_t valueStart = 0;
  for (size_t index = 0, depth = 0; index < object.size(); ++index) {
    char letter = object[index];
    if (letter == '"')
      for (++index; object[index] != '"'; ++index)
        index += object[index] == '\\';
    if (depth == 1 && letter == ':')
      valueStart = index + 1;
    if (depth == 1 && (letter == ',' || letter == '}') &&
        nlohmann::json::parse(object.substr(keyStart, valueStart - 1 - keyStart)) == key)
      found = object.substr(valueStart, index - valueStart);
    depth += (letter == '{' || letter == '[') - (letter == '}' || letter == ']');
    if (depth == 1 && (letter == '{' || letter == ','))
      keyStart = index + 1;
  }
  return found;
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

static Status readPromptKey(const std::string &key, const nlohmann::json &value, Request &request) {
  auto expects = [&](std::string_view what) { return fail('"', key, "\" must be ", what); };
  GenerationSettings &settings = request.settings;
  if (key == "id") {
    if (value.is_structured())
      return expects("a string or a number");
  } else if (key == "prompt") {
    if (!value.is_string())
      return expects("a string");
    request.prompt = value.get<std::string>();
  } else if (key == "ids") {
    if (!value.is_array() || !std::all_of(value.begin(), value.end(), isWholeNumber<int32_t>))
      return expects("an array of token ids");
    request.prompt = value.get<std::vector<int32_t>>();
  } else if (key == "max_tokens") {
    if (!isWholeNumber<int64_t>(value))
      return expects("a whole number that is 0 or more");
    settings.maxTokens = value.get<int64_t>();
  } else if (key == "messages") {
    if (!value.is_array())
      return expects("an array of objects with a role and content");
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
    return fail('"', key.substr(0, 80),
                "\" is not supported; the keys are prompt, ids, messages, id, max_tokens, "
                "temperature, top_k, top_p, min_p, repetition_penalty, frequency_penalty, "
                "presence_penalty, logit_bias, logprobs, seed, stop and ignore_eos");
  }
  return ok();
}

static Result<Request> readRequest(std::string_view text, const nlohmann::json &line,
                                   const GenerationSettings &defaults) {
  if (!line.is_object())
    return fail("not a JSON object in UTF-8; write one per line, such as {\"prompt\": \"Hello\"}");
  Request request{{}, defaults};
  int promptCount = 0;
  for (const auto &item : line.items()) {
    // Writers of tables fill the keys that a row lacks with null.
    if (item.value().is_null())
      continue;
    DIECAST_TRY(readPromptKey(item.key(), item.value(), request));
    if (item.key() == "messages")
      request.prompt = Messages{std::string(spellingOf(text, "messages"))};
    promptCount += item.key() == "prompt" || item.key() == "ids" || item.key() == "messages";
  }
  if (promptCount != 1)
    return fail("a line needs one of \"prompt\", \"ids\" and \"messages\"");
  return request;
}

PromptLine readPromptLine(std::string_view text, const GenerationSettings &defaults) {
  auto line = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  std::optional<JsonText> id;
  if (auto found = line.find("id"); found != line.end() && found->is_primitive())
    id = JsonText{found->dump()};
  return {id, readRequest(text, line, defaults)};
}

} // namespace diecast::runtime
