// The tools reach the template as they were spelled. Their schemas are checked when the grammar is
// compiled.
#include "runtime/commands/Tools.h"

#include "runtime/support/Text.h"

#include <map>
#include <random>

namespace diecast::runtime {
namespace {

constexpr size_t mostTools = 512;
constexpr size_t mostNameBytes = 128;

Result<chat::Tool> readTool(JsonView tool) {
  JsonView function = tool["function"];
  if (std::string type = tool["type"].text(); !type.empty() && type != "function")
    return fail("the type '", type.substr(0, 80), "' is not supported; give only functions");
  if (!function.isObject())
    return fail(R"(it must be such as {"type": "function", "function": {"name": "f"}})");

  // A format writes the name as it is, inside a JSON string or not.
  std::string name = function["name"].text();
  auto needsEscape = [](unsigned char letter) {
    return letter <= ' ' || letter == '"' || letter == '\\';
  };
  if (name.empty() || name.size() > mostNameBytes || std::ranges::any_of(name, needsEscape))
    return fail("its \"name\" must have 1 to ", mostNameBytes,
                " bytes, and no blank, quote or backslash");
  JsonView strict = function["strict"], parameters = function["parameters"];
  if (!strict.isNull() && !strict.isBoolean())
    return fail("its \"strict\" must be true or false");
  if (parameters.isNull() || (parameters.isObject() && parameters.members().empty()))
    return chat::Tool{name, R"({"type": "object", "additionalProperties": false})"};
  JsonView type = parameters["type"];
  if (!parameters.isObject() || (!type.isNull() && type.text() != "object"))
    return fail("its parameters must be the JSON Schema of an object");
  std::string schema(parameters.spelling());
  if (type.isNull())
    schema.insert(schema.size() - 1, R"(, "type": "object")");
  return chat::Tool{name, schema, strict.isTrue()};
}

using ToolsByName = std::map<std::string, chat::Tool>;

Status readToolList(JsonView list, ToolsByName &offered) {
  std::vector<JsonView> items = list.items();
  if ((!list.isNull() && !list.isArray()) || items.size() > mostTools)
    return fail("\"tools\" must be an array of ", mostTools, " tools at most");
  for (JsonView item : items) {
    auto tool = readTool(item);
    if (!tool)
      return fail("tools[", offered.size(), "]: ", tool.error().message);
    if (!offered.emplace(tool->name, *tool).second)
      return fail("two tools are called '", tool->name, "'; rename one");
  }
  return ok();
}

/// Leaves only the tools that `references` name.
Status keepNamed(const std::vector<JsonView> &references, ToolsByName &offered) {
  ToolsByName named;
  for (JsonView reference : references) {
    std::string name = reference["function"]["name"].text();
    if (!named.contains(name) && !named.insert(offered.extract(name)).inserted)
      return fail("\"tool_choice\" names '", name.substr(0, mostNameBytes),
                  "', which is not among the tools");
  }
  offered = std::move(named);
  return ok();
}

Status readToolChoice(JsonView choice, ToolsByName &offered, chat::Tools &tools) {
  std::string mode = choice.isNull() ? "auto" : choice.text();
  if (std::string type = choice["type"].text(); type == "function") {
    mode = "required";
    tools.allowsParallelCalls = false;
    DIECAST_TRY(keepNamed({choice}, offered));
  } else if (type == "allowed_tools") {
    mode = choice[type]["mode"].text();
    DIECAST_TRY(keepNamed(choice[type]["tools"].items(), offered));
  }
  if (mode != "auto" && mode != "required" && mode != "none")
    return fail(R"("tool_choice" must be "auto", "required", "none", or name a function)");
  tools.requiresCall = mode == "required";
  if (tools.requiresCall && offered.empty())
    return fail(R"("tool_choice" asks for a call, which needs "tools")");
  if (mode == "none")
    offered.clear();
  return ok();
}

} // namespace

bool isToolKey(std::string_view key) {
  return key == "tools" || key == "tool_choice" || key == "parallel_tool_calls";
}

Result<chat::Tools> readTools(JsonView request, std::string &faultyKey) {
  JsonView parallel = request[faultyKey = "parallel_tool_calls"];
  if (!parallel.isNull() && !parallel.isBoolean())
    return fail("\"parallel_tool_calls\" must be true or false");
  chat::Tools tools{.allowsParallelCalls = parallel.isNull() || parallel.isTrue()};
  ToolsByName offered;
  JsonView list = request[faultyKey = "tools"];
  DIECAST_TRY(readToolList(list, offered));
  DIECAST_TRY(readToolChoice(request[faultyKey = "tool_choice"], offered, tools));
  faultyKey.clear();
  if (!offered.empty())
    tools.json = list.spelling();
  for (auto &[name, tool] : offered)
    tools.callable.push_back(std::move(tool));
  return tools;
}

std::string randomId(std::string_view prefix) {
  std::random_device random;
  char digits[25];
  std::snprintf(digits, sizeof(digits), "%08x%08x%08x", random(), random(), random());
  return concat(prefix, digits);
}

JsonText spellCalls(const std::vector<chat::ReplyMessage::Call> &calls,
                    std::optional<size_t> firstIndex) {
  std::vector<Record> records;
  for (const auto &[name, arguments] : calls) {
    Record record, function;
    if (firstIndex)
      record.push_back({"index", *firstIndex + records.size()});
    if (!name.empty()) {
      record.insert(record.end(), {{"id", randomId("call_")}, {"type", std::string("function")}});
      function.push_back({"name", name});
    }
    function.push_back({"arguments", arguments});
    record.push_back({"function", jsonObject(function)});
    records.push_back(std::move(record));
  }
  return jsonArray(records);
}

} // namespace diecast::runtime
