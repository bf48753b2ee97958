// Translates a request of Anthropic's Messages API.
#include "runtime/server/Translation.h"
#include "runtime/support/Text.h"

namespace diecast::server {
namespace {

using runtime::jsonObject;
using runtime::JsonView;

/// They ask for caching, a place or a speed, or for edits to a conversation that has grown long.
constexpr std::string_view idleMessagesKeys[] = {"cache_control", "inference_geo", "speed",
                                                 "context_management"};

Status translateBlock(const std::string &role, JsonView block, Translation &chat) {
  std::string type = block["type"].text();
  if (JsonView text = block["text"]; type == "text" && text.isString()) {
    chat.extendMessage(role, text.text());
  } else if (type == "thinking") {
    chat.addReasoning(block["thinking"].text());
  } else if (type == "tool_use") {
    return chat.addCall(block["id"], block["name"], std::string(block["input"].spelling()));
  } else if (type == "tool_result") {
    auto result = joinText(block["content"]);
    DIECAST_TRY(result);
    return chat.addResult(block["tool_use_id"],
                          (block["is_error"].isTrue() ? "Error: " : "") + *result);
  } else if (type != "redacted_thinking") {
    return fail("a block of the type '", type.substr(0, 80),
                "' is not supported; give text, thinking, tool_use and tool_result");
  }
  return ok();
}

Status translateMessage(JsonView message, Translation &chat) {
  std::string role = message["role"].text();
  JsonView content = message["content"];
  if (role != "user" && role != "assistant" && role != "system")
    return fail("its \"role\" must be user or assistant");
  if (content.isString())
    chat.extendMessage(role, content.text());
  else if (!content.isArray())
    return fail("its \"content\" must be a string, or an array of blocks");
  for (JsonView block : content.items())
    DIECAST_TRY(translateBlock(role, block, chat));
  return ok();
}

/// A last message of the assistant is always continued.
Status translateConversation(JsonView list, Translation &chat) {
  std::vector<JsonView> messages = list.items();
  if (messages.empty())
    return fail("the request needs \"messages\": an array of objects with a role and content");
  for (size_t index = 0; index < messages.size(); ++index)
    if (Status added = translateMessage(messages[index], chat); !added)
      return fail("messages[", index, "]: ", added.error().message);
  if (messages.back()["role"].text() == "assistant")
    chat.set("continue_final_message", true, "messages");
  return ok();
}

/// Anything but a list stays as it is, and so do Anthropic's own tools, for the chat reader to
/// refuse.
runtime::JsonText translateTools(JsonView tools) {
  std::vector<runtime::Value> list;
  for (JsonView tool : tools.items())
    list.emplace_back(!tool["type"].isNull() && tool["type"].text() != "custom"
                          ? tool.copy()
                          : jsonObject(wrapFunction({{"name", tool["name"]},
                                                     {"description", tool["description"]},
                                                     {"parameters", tool["input_schema"]},
                                                     {"strict", tool["strict"]}})));
  return tools.isArray() ? runtime::jsonArray(list) : tools.copy();
}

Status translateToolChoice(JsonView choice, Translation &chat) {
  const std::string key = "tool_choice", type = choice["type"].text();
  if (type == "tool")
    chat.set(key, jsonObject(wrapFunction({{"name", choice["name"]}})), key);
  else if (type == "auto" || type == "any" || type == "none")
    chat.set(key, type == "any" ? std::string("required") : type, key);
  else
    return fail(R"("tool_choice" must have the type "auto", "any", "tool" or "none")");
  chat.set("parallel_tool_calls", !choice["disable_parallel_tool_use"].isTrue(), key);
  return ok();
}

Status translateThinking(JsonView thinking, JsonView variables, Translation &chat) {
  std::string type = thinking["type"].text();
  if (type.empty())
    return fail(R"("thinking" must have a type, such as "enabled" or "disabled")");
  runtime::Record merged = {{"enable_thinking", type != "disabled"}};
  for (const auto &[name, value] : variables.members())
    merged.push_back({name, value.copy()});
  chat.set("chat_template_kwargs", jsonObject(merged), "thinking");
  chat.set("thinking_token_budget", thinking["budget_tokens"].copy(), "thinking");
  return ok();
}

Status translateFormat(JsonView format, const std::string &origin, Translation &chat) {
  if (format["type"].text() == "json_schema")
    chat.set("response_format", wrapSchema(format["schema"], {"true"}), origin);
  else if (!format.isNull())
    return fail(R"(the output's format must have the type "json_schema")");
  return ok();
}

Status translateMessagesMember(const std::string &key, JsonView value, Translation &chat) {
  if (key == "tool_choice")
    return translateToolChoice(value, chat);
  if (key == "output_format")
    return translateFormat(value, key, chat);
  if (key == "output_config") {
    chat.set("reasoning_effort", value["effort"].copy(), key);
    return translateFormat(value["format"], key, chat);
  }
  if (key == "stop_sequences")
    chat.set("stop", value.copy(), key);
  else if (key == "metadata")
    chat.set("user", value["user_id"].copy(), key);
  else if (key == "tools")
    chat.set(key, translateTools(value), key);
  else if (key != "messages" && key != "system" && key != "thinking" &&
           std::ranges::count(idleMessagesKeys, key) == 0)
    return chat.passOn(key, value);
  return ok();
}

} // namespace

Status translateMessages(JsonView body, Translation &chat, std::string &faultyKey) {
  for (const auto &[key, value] : body.members()) {
    faultyKey = key.substr(0, 80);
    if (!value.isNull())
      DIECAST_TRY(translateMessagesMember(key, value, chat));
  }
  if (JsonView thinking = body[faultyKey = "thinking"]; !thinking.isNull())
    DIECAST_TRY(translateThinking(thinking, body["chat_template_kwargs"], chat));
  auto system = joinText(body[faultyKey = "system"]);
  if (!system)
    return fail("system: ", system.error().message);
  if (!system->empty())
    chat.addMessage("system", *system);
  return translateConversation(body[faultyKey = "messages"], chat);
}

} // namespace diecast::server
