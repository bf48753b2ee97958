// What the two translators share.
#include "runtime/server/Translation.h"

#include "runtime/support/Text.h"

namespace diecast::server {

using namespace std::string_literals;
using runtime::jsonObject;
using runtime::JsonView;
using runtime::Record;

void Translation::set(const std::string &key, runtime::Value value, const std::string &origin) {
  request.push_back({key, std::move(value)});
  if (origin != key)
    origins[key] = origin;
}

Status Translation::passOn(const std::string &key, JsonView value) {
  // The replies of these APIs have no place for them.
  for (std::string_view unsupported : {"messages", "n", "logprobs"})
    if (key == unsupported)
      return fail('"', key, "\" is not supported here; leave it out");
  set(key, value.copy(), key);
  return ok();
}

Translation::Message &Translation::lastOfRole(const std::string &role) {
  if (messages.empty() || messages.back().role != role)
    messages.push_back({role});
  return messages.back();
}

void Translation::addMessage(const std::string &role, const std::string &text) {
  if (role == "system" || role == "developer")
    return extendMessage("system", text);
  if (lastOfRole(role).text)
    messages.push_back({role});
  messages.back().text = text;
}

void Translation::extendMessage(const std::string &role, const std::string &text) {
  std::optional<std::string> &joined = lastOfRole(role).text;
  if (joined)
    joined->append("\n").append(text);
  else
    joined = text;
}

void Translation::addReasoning(const std::string &text) {
  std::string &joined = lastOfRole("assistant").reasoning;
  joined.append(joined.empty() ? "" : "\n").append(text);
}

Status Translation::addCall(JsonView id, JsonView name, const std::string &arguments) {
  if (id.text().empty() || name.text().empty())
    return fail("a call needs its id, and the name of its tool");
  lastOfRole("assistant")
      .calls.push_back(
          {{"id", id.copy()},
           {"type", "function"s},
           {"function", jsonObject({{"name", name.copy()}, {"arguments", arguments}})}});
  return ok();
}

Status Translation::addResult(JsonView id, const std::string &text) {
  if (id.text().empty())
    return fail("a result needs the id of its call");
  messages.push_back({.role = "tool", .text = text, .callId = id.text()});
  return ok();
}

std::string Translation::finish(const std::string &messagesOrigin) {
  std::vector<Record> list;
  for (Message &message : std::exchange(messages, {})) {
    Record &record = list.emplace_back(Record{{"role", std::move(message.role)},
                                              {"content", std::move(message.text).value_or("")}});
    if (!message.reasoning.empty())
      record.push_back({"reasoning_content", std::move(message.reasoning)});
    if (!message.calls.empty())
      record.push_back({"tool_calls", runtime::jsonArray(message.calls)});
    if (!message.callId.empty())
      record.push_back({"tool_call_id", std::move(message.callId)});
  }
  set("messages", list.empty() ? runtime::JsonText{} : runtime::jsonArray(list), messagesOrigin);
  return jsonObject(std::exchange(request, {})).text;
}

std::string Translation::originOf(const std::string &key) const {
  auto found = origins.find(key);
  return found == origins.end() ? key : found->second;
}

Result<std::string> joinText(JsonView content) {
  if (!content.isArray() && !content.isString() && !content.isNull())
    return fail("its content must be a string, or an array of text parts");
  std::string text = content.text();
  for (bool isFirst = true; JsonView part : content.items()) {
    std::string type = part["type"].text();
    JsonView words = part["text"];
    if (!type.ends_with("text") || !words.isString())
      return fail("a part of the type '", type.substr(0, 80), "' is not supported; give only text");
    text.append(std::exchange(isFirst, false) ? "" : "\n").append(words.text());
  }
  return text;
}

Record wrapFunction(std::initializer_list<std::pair<const char *, JsonView>> fields) {
  Record function;
  for (auto [key, value] : fields)
    if (!value.isNull())
      function.push_back({key, value.copy()});
  return {{"type", "function"s}, {"function", jsonObject(function)}};
}

runtime::JsonText wrapSchema(JsonView schema, runtime::JsonText strict) {
  return jsonObject(
      {{"type", "json_schema"s},
       {"json_schema", jsonObject({{"schema", schema.copy()}, {"strict", std::move(strict)}})}});
}

} // namespace diecast::server
