// Every kind of constraint is one format of a structural tag, so all take the same way.
#include "runtime/grammar/Translation.h"

#include "runtime/grammar/Limits.h"
#include "runtime/grammar/Lowering.h"
#include "runtime/grammar/Refusal.h"

namespace diecast::grammar {

static void lowerSchemaFormat(Json &format) {
  const Json *name = member(format, "name");
  const Json *strict = member(format, "strict");
  const Json *style = member(format, "style");
  Document document(format["json_schema"],
                    name && name->is_string() ? "the schema of " + name->dump() : "the schema",
                    !strict || *strict != false);
  Json lowered = Lowering(document, /*hasBareStrings=*/style && *style != "json").lowerRoot();
  format["json_schema"] = std::move(lowered);
  // With any order, XGrammar only counts the properties.
  if (format.value("any_order", Json(false)) != false)
    refuse("\"any_order\" would not enforce \"required\"; take it out");
  format.emplace("max_whitespace_cnt", mostWhitespace);
}

static Json lowerRegex(const std::string &text) {
  auto rule = caught([&] {
    auto pattern = withoutCharacters(withoutAnchors(parsePattern(text), /*pads=*/false), {});
    if (!pattern)
      refuse("no text matches it");
    return spellAsEbnf(*pattern);
  });
  if (!rule)
    refuse("the regular expression cannot be used: ", rule.error().message);
  return {{"type", "grammar"}, {"grammar", "root ::= " + *rule}};
}

static void lowerFormats(Json &value) {
  const Json *type = member(value, "type");
  if (type && (*type == "json_schema" || *type == "qwen_xml_parameter") &&
      value.contains("json_schema")) {
    if (*type != "json_schema")
      value["style"] = "qwen_xml";
    lowerSchemaFormat(value);
  } else if (const Json *text = member(value, "pattern");
             type && *type == "regex" && text && text->is_string()) {
    value = lowerRegex(*text);
  } else if (value.is_structured()) {
    for (Json &part : value)
      lowerFormats(part);
  }
}

std::string translate(const Constraint &constraint) {
  auto text = asTagFormat(constraint);
  if (!text)
    refuse(text.error().message);
  Json format = parseJson(*text, "the constraint");
  lowerFormats(format);
  return Json{{"type", "structural_tag"}, {"format", std::move(format)}}.dump();
}

} // namespace diecast::grammar
