// Translates a request of OpenAI's Responses API. The server stores nothing, so `input` is the
// whole conversation.
#include "runtime/server/Translation.h"
#include "runtime/support/Text.h"

namespace diecast::server {
namespace {

using runtime::jsonObject;
using runtime::JsonView;
using runtime::Record;

/// With the value that each has in a response if the request lacks it.
constexpr std::pair<const char *, const char *> repeatedMembers[] = {
    {"instructions", "null"},
    {"max_output_tokens", "null"},
    {"metadata", "{}"},
    {"parallel_tool_calls", "true"},
    {"reasoning", "null"},
    {"temperature", "null"},
    {"text", R"({"format": {"type": "text"}})"},
    {"tool_choice", R"("auto")"},
    {"tools", "[]"},
    {"top_p", "null"}};

Status translateItem(JsonView item, Translation &chat) {
  std::string type = item["type"].text();
  if (type == "function_call")
    return chat.addCall(item["call_id"], item["name"], item["arguments"].text());
  if (!type.empty() && type != "message" && type != "reasoning" && type != "function_call_output")
    return fail("the type '", type.substr(0, 80),
                "' is not supported; give messages, reasoning, function calls and their outputs");
  JsonView content = item[type == "function_call_output" ? "output" : "content"];
  auto text = joinText(type == "reasoning" && content.items().empty() ? item["summary"] : content);
  DIECAST_TRY(text);
  if (type == "function_call_output")
    return chat.addResult(item["call_id"], *text);
  std::string role = item["role"].text();
  if (type == "reasoning")
    chat.addReasoning(*text);
  else if (role == "system" || role == "developer" || role == "user" || role == "assistant")
    chat.addMessage(role, *text);
  else
    return fail("its \"role\" must be system, developer, user or assistant");
  return ok();
}

/// A last message of the assistant is continued if it says that it is unfinished.
Status translateInput(JsonView input, Translation &chat) {
  if (input.isString())
    chat.addMessage("user", input.text());
  std::vector<JsonView> items = input.items();
  if (!input.isString() && items.empty())
    return fail("the request needs \"input\": a string, or an array of items");
  for (size_t index = 0; index < items.size(); ++index)
    if (Status added = translateItem(items[index], chat); !added)
      return fail("input[", index, "]: ", added.error().message);
  if (!items.empty() && items.back()["role"].text() == "assistant")
    if (std::string status = items.back()["status"].text();
        status == "in_progress" || status == "incomplete")
      chat.set("continue_final_message", true, "input");
  return ok();
}

/// Anything but a list stays as it is, and so do other tools, for the chat reader to refuse.
runtime::JsonText translateFunctions(JsonView tools) {
  std::vector<runtime::Value> list;
  for (JsonView tool : tools.items())
    list.emplace_back(tool["type"].text() != "function"
                          ? tool.copy()
                          : jsonObject(wrapFunction({{"name", tool["name"]},
                                                     {"description", tool["description"]},
                                                     {"parameters", tool["parameters"]},
                                                     {"strict", tool["strict"]}})));
  return tools.isArray() ? runtime::jsonArray(list) : tools.copy();
}

runtime::JsonText translateFunctionChoice(JsonView choice) {
  std::string type = choice["type"].text();
  if (type == "function")
    return jsonObject(wrapFunction({{"name", choice["name"]}}));
  if (type != "allowed_tools")
    return choice.copy();
  Record allowed = {{"mode", choice["mode"].copy()},
                    {"tools", translateFunctions(choice["tools"])}};
  return jsonObject({{"type", type}, {type, jsonObject(allowed)}});
}

Status translateResponsesMember(const std::string &key, JsonView value, Translation &chat) {
  if ((key == "text" || key == "reasoning") && !value.isObject())
    return fail('"', key, "\" must be an object");
  if (key == "previous_response_id" || key == "conversation" || key == "prompt" ||
      (key == "background" && value.isTrue()))
    return fail('"', key, R"(" needs a server that stores responses; send the whole conversation )",
                R"(as "input")");
  if (key == "truncation" && value.text() != "disabled")
    return fail(R"("truncation" must be "disabled"; shorten the input yourself)");
  if (key == "include")
    for (JsonView included : value.items())
      if (included.text() == "message.output_text.logprobs")
        return fail("logprobs are not supported here; ask /v1/chat/completions for them");

  if (key == "max_output_tokens")
    chat.set("max_tokens", value.copy(), key);
  else if (key == "tools")
    chat.set(key, translateFunctions(value), key);
  else if (key == "tool_choice")
    chat.set(key, translateFunctionChoice(value), key);
  else if (key == "reasoning")
    chat.set("reasoning_effort", value["effort"].copy(), key);
  else if (JsonView format = value["format"]; key == "text")
    chat.set("response_format",
             format["type"].text() == "json_schema"
                 ? wrapSchema(format["schema"], format["strict"].copy())
                 : format.copy(),
             key);
  // `max_tool_calls` counts only the tools that a server runs itself.
  else if (key != "input" && key != "instructions" && key != "include" && key != "truncation" &&
           key != "background" && key != "max_tool_calls" && key != "client_metadata")
    return chat.passOn(key, value);
  return ok();
}

} // namespace

Status translateResponses(JsonView body, Translation &chat, Record &repeated,
                          std::string &faultyKey) {
  for (const auto &[key, value] : body.members()) {
    faultyKey = key.substr(0, 80);
    if (!value.isNull())
      DIECAST_TRY(translateResponsesMember(key, value, chat));
  }
  if (JsonView instructions = body[faultyKey = "instructions"]; instructions.isString())
    chat.addMessage("system", instructions.text());
  else if (!instructions.isNull())
    return fail("\"instructions\" must be a string");
  DIECAST_TRY(translateInput(body[faultyKey = "input"], chat));
  for (auto [key, absent] : repeatedMembers) {
    JsonView value = body[key];
    // An event's data is one line, and a line break in JSON is only ever a blank.
    std::string spelling(value.isNull() ? absent : value.spelling());
    std::erase_if(spelling, [](char letter) { return letter == '\n' || letter == '\r'; });
    repeated.push_back({key, runtime::JsonText{std::move(spelling)}});
  }
  return ok();
}

} // namespace diecast::server
