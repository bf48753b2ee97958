// Lowers objects. A grammar cannot see that a key comes twice, so a key that it leaves to the model
// must never be one that has a schema of its own.
#include "runtime/grammar/Lowering.h"

#include <set>

namespace diecast::grammar {

struct Lowering::ObjectPlan {
  /// Those that the schema names, whether or not they can have a value.
  std::vector<std::string> names;
  Json properties = Json::object();
  std::set<std::string> required;
  /// The keywords for keys that the model chooses.
  Json otherKeys = Json::object();
};

Lowering::Lowered Lowering::lowerObject(const Alternative &alternative) {
  ObjectPlan plan;
  if (!planProperties(alternative, plan))
    return std::nullopt;
  if (alternative.find("patternProperties", isObject).empty())
    planOtherKeys(alternative, plan);
  else
    planPatternKeys(alternative, plan);
  // OpenAPI and Pydantic read an object of a oneOf only if it has the property that they go by.
  for (const Alternative::Exclusion &exclusion : alternative.exclusions)
    if (const Json *discriminator = member(*exclusion.node, "discriminator"))
      if (const Json *name = member(*discriminator, "propertyName");
          name && name->is_string() && plan.properties.contains(name->get<std::string>()))
        plan.required.insert(name->get<std::string>());
  for (auto [exclusion, rival] : rivalsOf(alternative, Object))
    if (!keepApart(alternative, *rival, plan))
      cannotExclude(*exclusion);

  Bounds count = alternative.bounds("Properties");
  if (count.least > count.most || std::ssize(plan.required) > count.most)
    return std::nullopt;
  if (count.least <= std::ssize(plan.required))
    count.least = 0;
  // Keys that the model chooses may repeat, so only the first of them is sure to count.
  if (count.least > 1 && count.least <= std::ssize(plan.properties))
    plan.otherKeys.clear();
  if (count.least > std::ssize(plan.properties) && (count.least > 1 || plan.otherKeys.empty())) {
    for (Keyword each : alternative.find("minProperties", isNumber))
      document.cannotEnforce(*each.node, "minProperties", "the schema names fewer properties");
    count.least = 0;
  }
  if (plan.otherKeys.empty() && count.most >= std::ssize(plan.properties))
    count.most = Bounds::unbounded;

  Json schema = {{"type", "object"},
                 {"properties", std::move(plan.properties)},
                 {"required", plan.required},
                 {"additionalProperties", false}};
  schema.update(plan.otherKeys);
  addBounds(schema, "Properties", count);
  return schema;
}

/// False if a required property can have no value.
bool Lowering::planProperties(const Alternative &alternative, ObjectPlan &plan) {
  std::set<std::string> seen;
  auto add = [&](const std::string &name) {
    if (seen.insert(name).second)
      plan.names.push_back(name);
  };
  for (Keyword declared : alternative.find("properties", isObject))
    for (const auto &item : declared.value->items())
      add(item.key());
  for (const std::string &name : alternative.requiredNames()) {
    add(name);
    plan.required.insert(name);
  }
  for (const std::string &name : plan.names) {
    bool isAllowed = alternatives.admits(alternative.propertyNames(), name);
    if (Lowered value = isAllowed ? lower(alternative.property(name)) : std::nullopt)
      plan.properties[name] = std::move(*value);
    else if (plan.required.contains(name))
      return false;
  }
  return true;
}

/// Like XGrammar and OpenAI, this takes a schema that lists properties to mean those alone, unless
/// it says what others may be.
void Lowering::planOtherKeys(const Alternative &alternative, ObjectPlan &plan) {
  Schemas values;
  for (Keyword each : alternative.find("additionalProperties", isSchema))
    values.push_back(each.value);
  if (values.empty() && !alternative.find("properties", isObject).empty())
    return;

  Schemas keys = alternative.propertyNames();
  // XGrammar keeps other keys from spelling a name only if that is plain ASCII, and in JSON.
  auto isPlain = [](const std::string &name) {
    return std::ranges::all_of(
        name, [](char each) { return each >= ' ' && each <= '~' && each != '"' && each != '\\'; });
  };
  if (!plan.names.empty() &&
      (hasBareStrings || !keys.empty() || !std::ranges::all_of(plan.names, isPlain) ||
       plan.names.size() != plan.properties.size()))
    return;

  Lowered value = lower(values);
  if (value && !keys.empty()) {
    keys.push_back(&document.add({{"type", "string"}}));
    Lowered key = lower(keys);
    if (!key)
      return;
    plan.otherKeys["propertyNames"] = std::move(*key);
  }
  if (value)
    plan.otherKeys["additionalProperties"] = std::move(*value);
}

void Lowering::planPatternKeys(const Alternative &alternative, ObjectPlan &plan) {
  struct Rule {
    const Json *node;
    std::string text;
    const Pattern *pattern;
    const Json *schema;
  };
  std::vector<Rule> rules;
  for (auto [node, patterns] : alternative.find("patternProperties", isObjectOf<isSchema>))
    for (const auto &[text, schema] : patterns->items())
      if (const Pattern *pattern = document.patternOf(*node, "patternProperties", text))
        rules.push_back({node, text, pattern, &schema});
  if (rules.empty())
    return planOtherKeys(alternative, plan);
  for (Keyword each : alternative.find("propertyNames", isSchema))
    document.cannotEnforce(*each.node, "propertyNames", "it stands beside patternProperties");

  for (const Rule &rule : rules) {
    if (std::ranges::any_of(plan.names, [&](auto &name) { return isFoundIn(*rule.pattern, name); }))
      continue;
    Schemas values = {rule.schema};
    for (Keyword each : alternative.find("additionalProperties", isSchema))
      if (each.node != rule.node)
        values.push_back(each.value);
    Lowered value = lower(values);
    if (!value)
      continue;
    for (const Rule &other : rules)
      if (&other != &rule && mayOverlap(*rule.pattern, *other.pattern) &&
          lower(Schemas{other.schema}) != lower(Schemas{rule.schema}))
        document.cannotEnforce(*rule.node, "patternProperties", "a key could match two patterns");
    if (auto key = lowerPattern(*rule.node, "patternProperties", rule.text, {}))
      plan.otherKeys["patternProperties"][spellAsRegex(*key)] = std::move(*value);
  }
}

/// Sees to it that no object of the plan is valid under `rival`, if need be by requiring a property
/// that tells the two apart, or by leaving out one that only the rival requires.
bool Lowering::keepApart(const Alternative &alternative, const Alternative &rival,
                         ObjectPlan &plan) {
  auto tellsApart = [&](const std::string &name) {
    return alternatives.areDisjoint(alternative.property(name), rival.property(name));
  };
  std::vector<std::string> wanted = rival.requiredNames();
  for (const std::string &name : wanted)
    if (plan.properties.contains(name) ? tellsApart(name) : plan.otherKeys.empty())
      return true;
  if (std::ranges::any_of(plan.required, tellsApart))
    return true;

  for (const auto &item : plan.properties.items()) {
    const std::vector<Alternative> &values = alternatives.of(alternative.property(item.key()));
    auto listed = values.size() == 1 ? values[0].listedValues() : std::nullopt;
    if (listed && listed->size() == 1 && tellsApart(item.key())) {
      plan.required.insert(item.key());
      return true;
    }
  }
  for (const std::string &name : wanted)
    if (!plan.required.contains(name) && !plan.names.empty()) {
      plan.properties.erase(name);
      plan.otherKeys.clear();
      return true;
    }
  return false;
}

} // namespace diecast::grammar
