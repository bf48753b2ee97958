// Markup that is written here counts as the template's own, so it may hold special tokens. Names,
// arguments and results stay quoted.
#include "runtime/chat/Adaptation.h"

#include "runtime/chat/Json.h"

#include <algorithm>

namespace diecast::chat {
namespace {

bool hasRole(const Value &message, const char *role) {
  Value given = memberOf(message, "role");
  return given.isText() && given.text() == toText(role);
}

List callsOf(const Value &message) {
  Value calls = memberOf(message, "tool_calls");
  return calls.is(Kind::List) ? calls.items() : List();
}

/// A string as it is, nothing for what is absent or null, and anything else as JSON.
Text textOf(const Value &value) {
  if (value.isText() || !value.isGiven())
    return value.isText() ? value.text() : Text();
  return toJson(value, {.indent = {}, .itemSeparator = U", ", .keySeparator = U": "});
}

Value makeMessage(const char *role, Text content) {
  Dict entries;
  entries.set("role", role);
  entries.set("content", std::move(content));
  return entries;
}

/// Clients send reasoning back under either of two keys, and a template may read a third.
void copyReasoning(List &messages, const std::string &key) {
  for (Value &message : messages)
    for (const char *given : {"reasoning_content", "reasoning"})
      if (Value text = memberOf(message, given);
          text.isText() && !memberOf(message, toText(key)).isGiven())
        message = withEntry(message, toText(key), text);
}

/// Any other id becomes the digits of its FNV-1a hash, so a call and its result still agree.
Value withShortId(const Value &holder, const char *key) {
  Value id = memberOf(holder, key);
  if (!id.isText() || id.length() == shortIdSize)
    return holder;
  uint64_t hash = 0xcbf29ce484222325;
  for (char32_t character : id.text())
    hash = (hash ^ plain(character)) * 0x100000001b3;
  Text digits;
  for (; digits.size() < shortIdSize; hash /= 36)
    digits += U"0123456789abcdefghijklmnopqrstuvwxyz"[hash % 36];
  return withEntry(holder, key, std::move(digits));
}

void shortenIds(List &messages) {
  for (Value &message : messages) {
    List calls = callsOf(message);
    for (Value &call : calls)
      call = withShortId(call, "id");
    message = calls.empty() ? withShortId(message, "tool_call_id")
                            : withEntry(message, "tool_calls", std::move(calls));
  }
}

/// Gives each call a message of its own, which its result follows.
List separateCalls(const List &messages) {
  List separated;
  for (auto next = messages.begin(); next != messages.end();) {
    const Value &message = *next++;
    List calls = callsOf(message);
    if (calls.size() < 2) {
      separated.push_back(message);
      continue;
    }
    std::multimap<Text, Value> results;
    for (; next != messages.end() && hasRole(*next, "tool"); ++next)
      results.emplace(textOf(memberOf(*next, "tool_call_id")), *next);
    for (const Value &call : calls) {
      Value holder = &call == calls.data() ? message : makeMessage("assistant", {});
      separated.push_back(withEntry(holder, "tool_calls", List{call}));
      Text id = textOf(memberOf(call, "id"));
      if (auto found = results.lower_bound(id); found != results.end() && found->first == id)
        separated.push_back(results.extract(found).mapped());
    }
    for (const auto &[id, result] : results)
      separated.push_back(result);
  }
  return separated;
}

/// A format that the template does not write has its arguments in JSON.
Value withCallsAsText(const Value &message, const CallFormat &format) {
  List calls = callsOf(message);
  if (calls.empty())
    return message;
  Text text = textOf(memberOf(message, "content"));
  append(text, text.empty() ? "" : "\n");
  for (const Value &call : calls) {
    Value function = memberOf(call, "function").isGiven() ? memberOf(call, "function") : call;
    Value arguments = memberOf(function, "arguments");
    append(text, &call == calls.data() ? format.open[0] : format.between[0]);
    append(text, textOf(memberOf(function, "name")));
    append(text, format.afterName[0]);
    append(text, arguments.isGiven() ? textOf(arguments) : toText("{}"));
  }
  append(text, format.close[0]);
  Dict entries;
  for (const auto &[key, value] : message.dict().entries())
    if (key.text() != U"tool_calls")
      entries.set(key, value);
  entries.set("content", std::move(text));
  return entries;
}

/// Results that follow each other share a message, since many templates want the roles to
/// alternate.
List withResultsFromUser(const List &messages) {
  List rewritten;
  for (auto next = messages.begin(); next != messages.end();) {
    Text text;
    for (; next != messages.end() && hasRole(*next, "tool"); ++next) {
      append(text, text.empty() ? "<tool_response>\n" : "\n<tool_response>\n");
      append(text, textOf(memberOf(*next, "content")));
      append(text, "\n</tool_response>");
    }
    if (text.empty()) {
      rewritten.push_back(*next++);
      continue;
    }
    if (next != messages.end() && hasRole(*next, "user")) {
      append(text, "\n\n");
      append(text, textOf(memberOf(*next++, "content")));
    }
    rewritten.push_back(makeMessage("user", std::move(text)));
  }
  return rewritten;
}

Text explainTools(const Value &tools, const CallFormat &format) {
  Text text = toText("You can call these tools:\n<tools>\n");
  for (const Value &tool : tools.items()) {
    append(text, textOf(tool));
    append(text, "\n");
  }
  append(text, "</tools>\n\nTo call a tool, reply with:\n" + format.open[0] + "NAME" +
                   format.afterName[0] + R"({"PARAMETER": VALUE})" + format.close[0]);
  append(text, "\nIts result comes back in <tool_response></tool_response>. Use the result to "
               "answer in plain words. If no tool fits the question, call none, and answer from "
               "your own knowledge.");
  return text;
}

/// After the system message. A template without that role gets it before the first message.
void addInstructions(List &messages, const Text &instructions, bool takesSystemRole) {
  Value &first = messages.front();
  bool isSystem = hasRole(first, "system");
  if (!isSystem && takesSystemRole) {
    messages.insert(messages.begin(), makeMessage("system", instructions));
    return;
  }
  Text own = textOf(memberOf(first, "content")), text = isSystem ? own : instructions;
  append(text, "\n\n");
  append(text, isSystem ? instructions : own);
  first = withEntry(first, "content", std::move(text));
}

} // namespace

Value adaptMessages(const Value &given, const Value &tools, const ReplyFormat &format) {
  List messages = given.items();
  if (!format.reasoningKey.empty())
    copyReasoning(messages, format.reasoningKey);
  if (format.needsShortIds)
    shortenIds(messages);
  if (format.writesCalls)
    return format.calls.between.empty() ? separateCalls(messages) : messages;

  bool hasCalls =
      std::ranges::any_of(messages, [](const Value &one) { return !callsOf(one).empty(); });
  if (!tools.isGiven() && (!hasCalls || format.showsCalls))
    return messages;
  for (Value &message : messages)
    message = withCallsAsText(message, format.calls);
  if (format.isGeneric || !format.takesToolRole)
    messages = withResultsFromUser(messages);
  if (format.isGeneric && tools.isGiven())
    addInstructions(messages, explainTools(tools, format.calls), format.takesSystemRole);
  return messages;
}

Value adaptTools(const Value &tools, const ReplyFormat &format) {
  if (format.isGeneric)
    return Value::none();
  List whole = tools.items();
  if (format.needsWholeTools)
    for (Value &tool : whole) {
      Value function = memberOf(tool, "function");
      if (!memberOf(function, "description").isGiven())
        function = withEntry(function, "description", "");
      if (!memberOf(function, "parameters").isGiven())
        function =
            withEntry(function, "parameters", parseJson(R"({"type": "object", "properties": {}})"));
      tool = withEntry(tool, "function", function);
    }
  return whole;
}

} // namespace diecast::chat
