// A key is honoured, known to change nothing, or refused by name.
#include "runtime/server/Query.h"

#include "runtime/commands/JsonSettings.h"
#include "runtime/commands/JsonSpelling.h"
#include "runtime/commands/Messages.h"
#include "runtime/commands/Tools.h"
#include "runtime/server/HostMemory.h"
#include "runtime/server/JsonTree.h"
#include "runtime/server/Translation.h"
#include "runtime/support/Text.h"

namespace diecast::server {
namespace {

using Json = nlohmann::json;
using runtime::partsOf;
using runtime::spellingOf;

constexpr size_t deepestNesting = 64;
constexpr int64_t mostChoices = 128;
// The engine's thread works through these for each sequence, while all the others wait.
constexpr size_t mostStops = 64;
constexpr size_t mostStopBytes = 1024;
constexpr size_t mostBiases = 4096;

/// Requests that differ in these share no prefix.
constexpr std::string_view labelKeys[] = {"user", "safety_identifier", "prompt_cache_key",
                                          "cache_salt"};
constexpr std::string_view ignoredKeys[] = {"metadata",
                                            "service_tier",
                                            "store",
                                            "verbosity",
                                            "prediction",
                                            "prompt_cache_retention",
                                            "prompt_cache_options",
                                            "parallel_tool_calls"};
/// These reach the chat template as variables.
constexpr std::string_view variableFlags[] = {"add_generation_prompt", "continue_final_message"};

/// Features that are missing, each with the value that asks for nothing.
constexpr std::pair<std::string_view, std::string_view> idleValues[] = {
    {"tools", "[]"},
    {"tool_choice", R"("none")"},
    {"tool_choice", R"("auto")"},
    {"functions", "[]"},
    {"function_call", R"("none")"},
    {"modalities", R"(["text"])"},
    {"suffix", R"("")"},
    {"best_of", "1"},
    // vllm-router adds these to what it passes on.
    {"include_reasoning", "true"},
    {"separate_reasoning", "true"},
    {"stream_reasoning", "true"},
    {"no_stop_trim", "false"},
    {"return_hidden_states", "false"},
};

/// Copying and comparing parsed values recurses.
bool isTooDeep(std::string_view text) {
  for (size_t index = 0, depth = 0; index < text.size(); ++index) {
    char letter = text[index];
    if (letter == '"')
      for (++index; index < text.size() && text[index] != '"'; ++index)
        index += text[index] == '\\';
    depth -= depth > 0 && (letter == '}' || letter == ']');
    if ((letter == '{' || letter == '[') && ++depth > deepestNesting)
      return true;
  }
  return false;
}

Status readFlag(std::string_view key, const Json &value, bool &flag) {
  if (!value.is_boolean())
    return fail('"', key, "\" must be true or false");
  flag = value.get<bool>();
  return ok();
}

Status readCount(std::string_view key, const Json &value, int64_t least, int64_t most,
                 auto &count) {
  std::optional<int64_t> number = runtime::readWholeNumber(value, least, most);
  if (!number)
    return fail('"', key, "\" must be a whole number from ", least, " to ", most);
  count = int64_t{*number};
  return ok();
}

const Json &memberOf(const Json &object, std::string_view key) {
  static const Json absent;
  auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

/// The message as a template wants it, with its keys in their order.
Result<std::string> respellMessage(const Json &message, std::string_view spelling) {
  const Json &given = memberOf(message, "role");
  std::string role = given.is_string() ? given.get<std::string>() : "";
  if (role == "developer")
    role = "system";
  if (role != "system" && role != "user" && role != "assistant" && role != "tool")
    return fail("its \"role\" must be system, developer, user, assistant or tool");
  if (memberOf(message, "content").is_null() && role != "assistant")
    return fail("it has no \"content\"");
  auto text = runtime::textOfContent(memberOf(message, "content"));
  DIECAST_TRY(text);

  std::string members = concat(R"("role":")", role, R"(","content":)", Json(*text).dump());
  std::vector<std::string_view> parts = partsOf(spelling);
  for (size_t index = 0; index < parts.size(); index += 2) {
    Json key = Json::parse(parts[index]);
    // Clients send an earlier answer back with its empty fields, which a template would test for.
    const Json &value = memberOf(message, key.get_ref<const std::string &>());
    if (key != "role" && key != "content" && !value.empty())
      members += concat(",", parts[index], ":", parts[index + 1]);
  }
  return concat("{", members, "}");
}

class QueryReader {
public:
  QueryReader(Endpoint endpoint, std::string_view text, const Json &body)
      : text(text), body(body), query{endpoint} {}

  Result<Query> read(std::string &faultyKey) {
    for (const auto &item : body.items()) {
      faultyKey = item.key().substr(0, 80);
      if (!item.value().is_null())
        DIECAST_TRY(readMember(item.key(), item.value()));
    }
    faultyKey = promptKey();
    if (query.prompts.empty())
      return fail("the request needs \"", faultyKey, "\"");
    if (auto *messages = std::get_if<runtime::Messages>(&query.prompts.front()))
      DIECAST_TRY(completeMessages(*messages, faultyKey));
    faultyKey.clear();
    if (!isChat() && memberOf(body, "max_tokens").is_null())
      query.settings.maxTokens = 16;
    return std::move(query);
  }

private:
  std::string_view promptKey() const {
    if (query.endpoint == Endpoint::Tokenize)
      return memberOf(body, "messages").is_null() ? "prompt" : "messages";
    return query.endpoint == Endpoint::Completions  ? "prompt"
           : query.endpoint == Endpoint::Detokenize ? "tokens"
                                                    : "messages";
  }
  bool isChat() const { return promptKey() == "messages"; }

  Status readMember(const std::string &key, const Json &value);
  Status readChatMember(const std::string &key, const Json &value);
  Status readStopping(const std::string &key, const Json &value);
  Status readShared(const std::string &key, const Json &value);
  Status readPrompts(const Json &value);
  Status readMessages(const Json &value);
  /// Adds what the other members say about the conversation.
  Status completeMessages(runtime::Messages &messages, std::string &faultyKey);
  Status readStreamOptions(const Json &value);

  std::string_view text;
  const Json &body;
  Query query;
  std::optional<int64_t> reasoningTokens;
};

Status QueryReader::readMember(const std::string &key, const Json &value) {
  if (key == promptKey())
    return isChat() ? readMessages(value) : readPrompts(value);
  if (query.endpoint == Endpoint::Tokenize && key == "add_special_tokens")
    return readFlag(key, value, query.addsSpecialTokens);
  if (query.endpoint == Endpoint::Tokenize && key == "return_token_strs")
    return readFlag(key, value, query.namesTokens);
  if (!isChat() && key == "echo")
    return readFlag(key, value, query.echoes);
  // As in llama.cpp, -1 sets no limit.
  if (value == -1 && (key == "max_tokens" || key == "max_completion_tokens"))
    return ok();
  return isChat() ? readChatMember(key, value) : readShared(key, value);
}

Status QueryReader::readChatMember(const std::string &key, const Json &value) {
  runtime::GenerationSettings &settings = query.settings;
  if (runtime::isToolKey(key))
    return ok();
  if (key == "chat_template_kwargs")
    return value.is_object() ? ok() : fail("\"chat_template_kwargs\" must be an object");
  if (bool flag = false; std::ranges::count(variableFlags, key) != 0)
    return readFlag(key, value, flag);
  if (key == "reasoning_effort") {
    // Templates write it into the prompt, and each model has levels of its own.
    bool isWord = value.is_string() && !value.get_ref<const std::string &>().empty();
    return isWord ? ok() : fail(R"("reasoning_effort" must be a level, such as "low" or "none")");
  }
  if (key == "thinking_token_budget")
    return readCount(key, value, 0, INT32_MAX, reasoningTokens);
  if (key == "max_completion_tokens")
    return readCount(key, value, 0, INT64_MAX, settings.maxTokens);
  if (key == "max_tokens" && settings.maxTokens)
    return ok();
  if (key == "logprobs") {
    bool isWanted = false;
    DIECAST_TRY(readFlag(key, value, isWanted));
    if (isWanted)
      settings.logprobs = settings.logprobs.value_or(0);
    return ok();
  }
  if (key == "top_logprobs") {
    if (memberOf(body, "logprobs") == true)
      return readCount(key, value, 0, format::topLogprobsLimit, settings.logprobs);
    return value == 0 ? ok() : fail(R"("top_logprobs" needs "logprobs": true)");
  }
  return readShared(key, value);
}

Status QueryReader::readShared(const std::string &key, const Json &value) {
  runtime::GenerationSettings &settings = query.settings;
  if (key == "model") {
    if (!value.is_string())
      return fail("\"model\" must be a string");
    query.model = value.get<std::string>();
    return ok();
  }
  if (std::ranges::count(labelKeys, key) != 0) {
    query.labels[key] = value.dump();
    return ok();
  }
  if (key == "n")
    return readCount(key, value, 1, mostChoices, query.choices);
  if (key == "stream")
    return readFlag(key, value, query.streams);
  if (key == "stream_options")
    return readStreamOptions(value);
  if (runtime::isConstraintKey(key)) {
    DIECAST_TRY(runtime::readConstraint(text, body, settings));
    query.grammarKey = settings.constraint ? key : "";
    return ok();
  }
  if (key == "priority")
    return readCount(key, value, INT64_MIN, INT64_MAX, query.priority);
  if (key == "skip_special_tokens")
    return readFlag(key, value, settings.skipsSpecialTokens);
  if (key == "stop" || key == "stop_token_ids" || key == "include_stop_str_in_output")
    return readStopping(key, value);
  if (key == "logit_bias" && value.size() > mostBiases)
    return fail("\"logit_bias\" may have ", mostBiases, " entries at most");

  auto isSetting = runtime::readSetting(key, value, settings);
  DIECAST_TRY(isSetting);
  auto asksNothing = [&](const auto &idle) {
    JsonTree nothing;
    return idle.first == key && nothing.parse(idle.second) && nothing.root() == value;
  };
  if (*isSetting || std::ranges::count(ignoredKeys, key) != 0 ||
      std::ranges::any_of(idleValues, asksNothing))
    return ok();
  return fail('"', key.substr(0, 80), "\" is not supported here; leave it out");
}

Status QueryReader::readStopping(const std::string &key, const Json &value) {
  runtime::GenerationSettings &settings = query.settings;
  if (key == "include_stop_str_in_output")
    return readFlag(key, value, query.includesStop);
  if (key == "stop_token_ids") {
    auto ids = runtime::readTokenIds(value);
    if (!ids || ids->size() > mostStops)
      return fail("\"stop_token_ids\" must be an array of ", mostStops, " token ids at most");
    settings.stopIds = std::move(*ids);
    return ok();
  }
  // Forms send an empty string for a field that was left blank.
  if (!value.is_string() || !value.get_ref<const std::string &>().empty())
    DIECAST_TRY(runtime::readSetting(key, value, settings));
  auto isLong = [](const std::string &stop) { return stop.size() > mostStopBytes; };
  if (settings.stops.size() > mostStops || std::ranges::any_of(settings.stops, isLong))
    return fail("\"stop\" may have ", mostStops, " strings of ", mostStopBytes, " bytes at most");
  return ok();
}

Status QueryReader::readPrompts(const Json &value) {
  auto add = [&](const Json &prompt) {
    if (prompt.is_string())
      query.prompts.emplace_back(prompt.get<std::string>());
    else if (auto ids = runtime::readTokenIds(prompt))
      query.prompts.emplace_back(std::move(*ids));
    else
      return false;
    return true;
  };
  if (query.endpoint == Endpoint::Tokenize)
    return value.is_string() && add(value) ? ok() : fail("\"prompt\" must be a string");
  if (query.endpoint == Endpoint::Detokenize)
    return value.is_array() && add(value) ? ok() : fail("\"tokens\" must be an array of token ids");
  if (add(value) || (value.is_array() && std::all_of(value.begin(), value.end(), add)))
    return ok();
  return fail("\"prompt\" must be a string, an array of token ids, or an array of either");
}

Status QueryReader::readMessages(const Json &value) {
  if (!value.is_array() || value.empty())
    return fail("\"messages\" must be an array of objects with a role and content");
  runtime::Messages messages{"["};
  std::vector<std::string_view> spellings = partsOf(spellingOf(text, "messages"));
  for (size_t index = 0; index < value.size(); ++index) {
    auto message = respellMessage(value[index], spellings[index]);
    if (!message)
      return fail("messages[", index, "]: ", message.error().message);
    messages.json += *message + (index + 1 == value.size() ? "]" : ",");
  }
  query.prompts.emplace_back(std::move(messages));
  return ok();
}

/// Of two variables with one name the template sees the later, so chat_template_kwargs wins.
Status QueryReader::completeMessages(runtime::Messages &messages, std::string &faultyKey) {
  runtime::JsonView request(text);
  auto tools = runtime::readTools(request, faultyKey);
  DIECAST_TRY(tools);
  messages.tools = std::move(*tools);
  messages.reasoningTokens = reasoningTokens;
  if (query.grammarKey.empty() && !messages.tools.callable.empty())
    query.grammarKey = "tools";

  runtime::Record variables;
  if (const Json &effort = memberOf(body, "reasoning_effort"); effort.is_string())
    variables = {{"reasoning_effort", effort.get<std::string>()},
                 {"enable_thinking", effort != "none"}};
  for (std::string_view key : variableFlags)
    if (const Json &flag = memberOf(body, key); flag.is_boolean())
      variables.push_back({std::string(key), flag.get<bool>()});
  for (const auto &[name, value] : request["chat_template_kwargs"].members())
    variables.push_back({name, value.copy()});
  messages.variables = runtime::jsonObject(variables).text;
  return ok();
}

Status QueryReader::readStreamOptions(const Json &value) {
  if (!value.is_object())
    return fail("\"stream_options\" must be an object");
  for (const auto &item : value.items()) {
    if (item.value().is_null() || item.value() == false)
      continue;
    if (item.key() == "include_usage")
      DIECAST_TRY(readFlag(item.key(), item.value(), query.streamsUsage));
    else if (item.key() == "continuous_usage_stats")
      DIECAST_TRY(readFlag(item.key(), item.value(), query.streamsUsageAlways));
    else if (item.key() != "include_obfuscation")
      return fail(R"(of "stream_options", ")", item.key().substr(0, 80), "\" is not supported");
  }
  return ok();
}

Status parseBody(std::string_view body, JsonTree &tree) {
  AllocationPatience failsFast(noPatience);
  // The parser would take a zero byte for the end.
  if (!tree.parse(body) || !tree.root().is_object() || body.find('\0') != std::string_view::npos)
    return fail("the body is not a JSON object in UTF-8");
  return ok();
}

Result<Query> readMembers(Endpoint endpoint, std::string_view body, std::string &faultyKey) {
  JsonTree tree;
  DIECAST_TRY(parseBody(body, tree));
  return QueryReader(endpoint, body, tree.root()).read(faultyKey);
}

/// A refusal names the member that the client sent, and not the one that it became.
Result<Query> readTranslated(Endpoint endpoint, std::string_view body, std::string &faultyKey) {
  {
    JsonTree tree;
    DIECAST_TRY(parseBody(body, tree));
  }
  Translation chat;
  runtime::Record repeated;
  runtime::JsonView request(body);
  DIECAST_TRY(isAnthropic(endpoint) ? translateMessages(request, chat, faultyKey)
                                    : translateResponses(request, chat, repeated, faultyKey));
  auto query =
      readMembers(endpoint, chat.finish(isAnthropic(endpoint) ? "messages" : "input"), faultyKey);
  if (query) {
    query->repeated = std::move(repeated);
    query->grammarKey = chat.originOf(query->grammarKey);
    return query;
  }
  std::string message = query.error().message, quoted = concat('"', faultyKey, '"');
  faultyKey = chat.originOf(faultyKey);
  if (message.starts_with(quoted))
    message.replace(1, quoted.size() - 2, faultyKey);
  return Error{message};
}

} // namespace

Result<Query> readQuery(Endpoint endpoint, std::string_view body, std::string &faultyKey) {
  faultyKey.clear();
  if (isTooDeep(body))
    return fail("the body is nested more than ", deepestNesting, " levels deep");
  return isTranslated(endpoint) ? readTranslated(endpoint, body, faultyKey)
                                : readMembers(endpoint, body, faultyKey);
}

} // namespace diecast::server
