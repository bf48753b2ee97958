// Reads the ways in which requests spell a constraint.
#include "runtime/grammar/Constraint.h"

#include "runtime/grammar/Json.h"
#include "runtime/grammar/Refusal.h"

namespace diecast::grammar {
namespace {

using Kind = Constraint::Kind;

/// Null also if the member is null, which clients send for what they leave unset.
const Json *given(const Json &object, std::string_view key) {
  const Json *value = member(object, key);
  return value && !value->is_null() ? value : nullptr;
}

std::string textOf(const Json &value, std::string_view name) {
  if (!value.is_string())
    refuse('"', name, "\" must be a string");
  return value.get<std::string>();
}

/// vLLM takes JSON as it is, or spelled in a string.
Json unspelled(const Json &value, std::string_view what) {
  return value.is_string() ? parseJson(value.get_ref<const std::string &>(), what) : value;
}

Constraint choiceAmong(const Json &texts) {
  if (!texts.is_array() || texts.empty())
    refuse("\"choice\" must be an array of one or more strings");
  Json options = Json::array();
  for (const Json &text : texts)
    options.push_back({{"type", "const_string"}, {"value", textOf(text, "each choice")}});
  return {Kind::StructuralTag, Json{{"type", "or"}, {"elements", std::move(options)}}.dump()};
}

/// Besides a "format", there is an older spelling: a list of "structures" and their "triggers".
Constraint readStructuralTag(const Json &tag) {
  if (const Json *format = given(tag, "format"))
    return {Kind::StructuralTag, format->dump()};
  const Json *structures = given(tag, "structures");
  const Json *triggers = given(tag, "triggers");
  if (!structures || !structures->is_array() || !triggers)
    refuse("a structural tag needs a \"format\", or \"structures\" and \"triggers\"");
  Json tags = Json::array();
  for (const Json &structure : *structures) {
    const Json *begin = given(structure, "begin");
    const Json *schema = given(structure, "schema");
    const Json *end = given(structure, "end");
    if (!begin || !schema || !end)
      refuse("each of \"structures\" needs a \"begin\", a \"schema\" and an \"end\"");
    tags.push_back({{"type", "tag"},
                    {"begin", *begin},
                    {"content", {{"type", "json_schema"}, {"json_schema", *schema}}},
                    {"end", *end}});
  }
  return {Kind::StructuralTag,
          Json{{"type", "triggered_tags"}, {"triggers", *triggers}, {"tags", tags}}.dump()};
}

Constraint readJsonSchemaFormat(const Json &format) {
  const Json *described = given(format, "json_schema");
  const Json *schema = described ? given(*described, "schema") : nullptr;
  if (!schema)
    refuse("\"response_format\" of type json_schema needs \"json_schema\": {\"schema\": {...}}");
  const Json *strict = given(*described, "strict");
  if (strict && !strict->is_boolean())
    refuse("\"strict\" must be true or false");
  return {Kind::JsonSchema, schema->dump(), strict && strict->get<bool>()};
}

std::optional<Constraint> readOutputsKey(const std::string &key, const Json &value) {
  if (key == "json")
    return Constraint{Kind::JsonSchema, unspelled(value, "the schema").dump()};
  if (key == "regex")
    return Constraint{Kind::Regex, textOf(value, key)};
  if (key == "grammar")
    return Constraint{Kind::Ebnf, textOf(value, key)};
  if (key == "choice")
    return choiceAmong(value);
  if (key == "structural_tag")
    return readStructuralTag(unspelled(value, "the structural tag"));
  if (key == "json_object" && value == true)
    return anyJsonObject();
  // vLLM's other keys are switches, which its clients send in their default state too.
  if (value != false)
    refuse("\"structured_outputs\" cannot have this \"", key,
           "\"; give one of json, json_object, regex, choice, grammar and structural_tag");
  return std::nullopt;
}

} // namespace

Constraint anyJsonObject() { return {Kind::JsonSchema, R"({"type":"object"})"}; }

Result<std::optional<Constraint>> readResponseFormat(std::string_view json) {
  return caught([&]() -> std::optional<Constraint> {
    Json format = parseJson(json, "\"response_format\"");
    const Json *type = given(format, "type");
    if (type && *type == "text")
      return std::nullopt;
    if (type && *type == "json_object")
      return anyJsonObject();
    if (type && *type == "json_schema")
      return readJsonSchemaFormat(format);
    if (type && *type == "structural_tag")
      return readStructuralTag(format);
    refuse("\"response_format\" must be an object whose \"type\" is text, json_object, json_schema "
           "or structural_tag");
  });
}

Result<std::optional<Constraint>> readStructuredOutputs(std::string_view json) {
  return caught([&] {
    Json outputs = parseJson(json, "\"structured_outputs\"");
    if (!outputs.is_object())
      refuse("\"structured_outputs\" must be an object, such as {\"regex\": \"[0-9]+\"}");
    std::optional<Constraint> found;
    for (const auto &[key, value] : outputs.items()) {
      auto constraint = value.is_null() ? std::nullopt : readOutputsKey(key, value);
      if (constraint && found)
        refuse("\"structured_outputs\" must have only one constraint");
      if (constraint)
        found = std::move(constraint);
    }
    return found;
  });
}

Result<std::string> asTagFormat(const Constraint &constraint) {
  return caught([&] {
    switch (constraint.kind) {
    case Kind::JsonSchema:
      return Json{{"type", "json_schema"},
                  {"json_schema", parseJson(constraint.source, "the schema")},
                  {"strict", constraint.isStrict}}
          .dump();
    case Kind::Regex:
      return Json{{"type", "regex"}, {"pattern", constraint.source}}.dump();
    case Kind::Ebnf:
      return Json{{"type", "grammar"}, {"grammar", constraint.source}}.dump();
    case Kind::StructuralTag:
      break;
    }
    return constraint.source;
  });
}

} // namespace diecast::grammar
