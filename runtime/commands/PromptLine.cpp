// Checks each key of the line.
#include "runtime/commands/PromptLine.h"

#include "runtime/commands/JsonSettings.h"
#include "runtime/commands/JsonSpelling.h"
#include "runtime/commands/Messages.h"
#include "runtime/commands/Tools.h"
#include "runtime/support/Text.h"

#include <nlohmann/json.hpp>
#include <utility>

namespace diecast::runtime {

static Status readPromptKey(const std::string &key, const nlohmann::json &value, Request &request) {
  auto expects = [&](std::string_view what) { return fail('"', key, "\" must be ", what); };
  if (key == "id") {
    if (value.is_structured())
      return expects("a string or a number");
  } else if (key == "prompt") {
    if (!value.is_string())
      return expects("a string");
    request.prompt = value.get<std::string>();
  } else if (key == "ids") {
    auto ids = readTokenIds(value);
    if (!ids)
      return expects("an array of token ids");
    request.prompt = std::move(*ids);
  } else if (key == "messages") {
    if (!value.is_array())
      return expects("an array of objects with a role and content");
  } else if (key == "chat_template_kwargs") {
    if (!value.is_object())
      return expects("an object");
  } else if (isConstraintKey(key)) {
    return ok();
  } else if (auto isSetting = readSetting(key, value, request.settings); !isSetting) {
    return isSetting.error();
  } else if (!*isSetting) {
    return fail(
        '"', key.substr(0, 80),
        "\" is not supported; the keys are prompt, ids, messages, id, max_tokens, min_tokens, "
        "temperature, top_k, top_p, min_p, repetition_penalty, frequency_penalty, "
        "presence_penalty, logit_bias, logprobs, seed, stop, ignore_eos, response_format, "
        "structured_outputs, tools, tool_choice, parallel_tool_calls and chat_template_kwargs");
  }
  return ok();
}

static Result<Request> readRequest(std::string_view text, const nlohmann::json &line,
                                   const GenerationSettings &defaults) {
  // The parser takes a zero byte for the end.
  if (!line.is_object() || text.find('\0') != std::string_view::npos)
    return fail("not a JSON object in UTF-8; write one per line, such as {\"prompt\": \"Hello\"}");
  Request request{{}, defaults};
  int promptCount = 0;
  for (const auto &item : line.items()) {
    // Writers of tables fill the keys that a row lacks with null.
    if (item.value().is_null() || isToolKey(item.key()))
      continue;
    DIECAST_TRY(readPromptKey(item.key(), item.value(), request));
    if (item.key() == "messages") {
      auto messages = joinTextParts(spellingOf(text, "messages"));
      DIECAST_TRY(messages);
      request.prompt = Messages{std::move(*messages)};
    }
    promptCount += item.key() == "prompt" || item.key() == "ids" || item.key() == "messages";
  }
  if (promptCount != 1)
    return fail("a line needs one of \"prompt\", \"ids\" and \"messages\"");
  DIECAST_TRY(readConstraint(text, line, request.settings));
  if (auto found = line.find("chat_template_kwargs"); found != line.end() && !found->is_null()) {
    auto *messages = std::get_if<Messages>(&request.prompt);
    if (!messages)
      return fail("\"chat_template_kwargs\" goes with \"messages\"");
    messages->variables = spellingOf(text, found.key());
  }
  std::string faultyKey;
  auto tools = readTools(JsonView(text), faultyKey);
  DIECAST_TRY(tools);
  if (auto *messages = std::get_if<Messages>(&request.prompt))
    messages->tools = std::move(*tools);
  else if (!tools->callable.empty())
    return fail("\"tools\" goes with \"messages\"");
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
