// Splits the file into lines, and checks each key of each line.
#include "runtime/commands/PromptFile.h"

#include "runtime/support/Text.h"

#include <fcntl.h>
#include <limits>
#include <nlohmann/json.hpp>

namespace diecast::runtime {

constexpr size_t largestLineBytes = size_t{64} << 20;

template <typename T>
static bool isWholeNumber(const nlohmann::json &value) {
  return value.is_number_unsigned() &&
         value.get<uint64_t>() <= static_cast<uint64_t>(std::numeric_limits<T>::max());
}

static bool isStopString(const nlohmann::json &value) {
  return value.is_string() && !value.get_ref<const std::string &>().empty();
}

static Status readPromptKey(const std::string &key, const nlohmann::json &value, Request &request) {
  auto expects = [&](const char *what) { return fail('"', key, "\" must be ", what); };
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
  } else if (key == "temperature") {
    if (!value.is_number() || value.get<double>() < 0)
      return expects("a number that is 0 or more");
    settings.temperature = value.get<double>();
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
    return fail('"', key.substr(0, 80), "\" is not supported; the keys are prompt, ids, id, ",
                "max_tokens, temperature, seed, stop and ignore_eos");
  }
  return ok();
}

static Result<Request> readRequest(const nlohmann::json &line, const GenerationSettings &defaults) {
  if (!line.is_object())
    return fail("not a JSON object in UTF-8; write one per line, such as {\"prompt\": \"Hello\"}");
  Request request{{}, defaults};
  int promptCount = 0;
  for (const auto &item : line.items()) {
    // Writers of tables fill the keys that a row lacks with null.
    if (item.value().is_null())
      continue;
    DIECAST_TRY(readPromptKey(item.key(), item.value(), request));
    promptCount += item.key() == "prompt" || item.key() == "ids";
  }
  if (promptCount != 1)
    return fail("a line needs either \"prompt\" or \"ids\"");
  return request;
}

Result<PromptFile> PromptFile::open(const std::string &path, const GenerationSettings &defaults) {
  if (path == "-")
    return PromptFile(File::standardInput(), defaults);
  auto file = File::open(path, O_RDONLY);
  DIECAST_TRY(file);
  return PromptFile(std::move(*file), defaults);
}

Result<bool> PromptFile::readLine(std::string &line) {
  line.clear();
  ++lineCount;
  while (true) {
    size_t end = std::min(block.find('\n', blockUsed), block.size());
    line.append(block, blockUsed, end - blockUsed);
    if (line.size() > largestLineBytes)
      return fail("line ", lineCount, " of ", file.name(), " is longer than the limit of ",
                  describeBytes(largestLineBytes));
    if (end < block.size()) {
      blockUsed = end + 1;
      return true;
    }
    block.resize(size_t{64} << 10);
    auto count = file.readSome(block);
    DIECAST_TRY(count);
    block.resize(*count);
    blockUsed = 0;
    if (block.empty())
      return !line.empty();
  }
}

Result<std::optional<PromptLine>> PromptFile::next() {
  std::string text;
  do {
    auto more = readLine(text);
    DIECAST_TRY(more);
    if (!*more)
      return std::optional<PromptLine>();
    if (lineCount == 1 && (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")))
      return fail(file.name(), " is UTF-16; save it as UTF-8");
    if (text.starts_with("\xef\xbb\xbf"))
      text.erase(0, 3);
  } while (text.find_first_not_of(" \t\r") == std::string::npos);

  auto line = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  std::optional<JsonText> id;
  if (auto found = line.find("id"); found != line.end() && found->is_primitive())
    id = JsonText{found->dump()};
  return std::optional(PromptLine{lineCount, id, readRequest(line, defaults)});
}

} // namespace diecast::runtime
