// Each distinct schema becomes a definition, so the result grows no faster than the original.
#include "runtime/grammar/Lowering.h"

#include "runtime/grammar/Refusal.h"

namespace diecast::grammar {

constexpr std::string_view definitionsPointer = "#/$defs/";

static Json referenceTo(size_t slot) { return {{"$ref", concat(definitionsPointer, slot)}}; }

void addBounds(Json &schema, std::string_view noun, Bounds bounds) {
  if (bounds.least != 0)
    schema[concat("min", noun)] = bounds.least;
  if (bounds.most != Bounds::unbounded)
    schema[concat("max", noun)] = bounds.most;
}

Json Lowering::lowerRoot() {
  Lowered root = lower(Schemas{&document.root});
  if (!root)
    refuse("no value is valid under ", document.name, "; look for keywords that contradict");
  // The styles of tool calls want the object itself at the top.
  if (const Json *reference = member(*root, "$ref"))
    root = definitions[std::stoul(reference->get<std::string>().substr(definitionsPointer.size()))];
  if (!definitions.empty())
    (*root)["$defs"] = std::move(definitions);
  return std::move(*root);
}

Lowering::Lowered Lowering::lower(const Schemas &schemas) {
  Alternatives::Level level(alternatives);
  std::vector<Json> options;
  for (const Alternative &alternative : alternatives.of(schemas))
    if (Lowered option = lower(alternative); option && std::ranges::count(options, *option) == 0)
      options.push_back(std::move(*option));
  return choiceAmong(std::move(options));
}

Lowering::Lowered Lowering::choiceAmong(std::vector<Json> options) {
  if (options.empty())
    return std::nullopt;
  Json schema = options.size() == 1 ? std::move(options[0]) : Json{{"anyOf", std::move(options)}};
  if (schema.empty() || schema.contains("$ref") || (schema.size() == 1 && schema.contains("type")))
    return schema;
  auto [place, isNew] = slots.emplace(schema.dump(), definitions.size());
  if (isNew)
    definitions.push_back(std::move(schema));
  return referenceTo(place->second);
}

Lowering::Lowered Lowering::lower(const Alternative &alternative) {
  auto [place, isNew] = entries.try_emplace(alternative);
  Entry &entry = place->second;
  if (entry.isDone)
    return entry.result;
  if (!isNew) {
    if (!entry.slot) {
      entry.slot = definitions.size();
      definitions.emplace_back();
    }
    return referenceTo(*entry.slot);
  }
  entry.result = choiceAmong(lowerEachType(alternative));
  entry.isDone = true;
  if (entry.slot && !entry.result)
    refuse("no value is valid under a recursive part of ", document.name, "; take that part out");
  if (entry.slot)
    definitions[*entry.slot] = *entry.result;
  return entry.result;
}

std::vector<Json> Lowering::lowerEachType(const Alternative &alternative) {
  std::vector<Json> options;
  Json values = Json::array();
  if (auto listed = alternative.listedValues()) {
    for (const Json *value : *listed)
      values.push_back(*value);
  } else if (alternative.nodes.empty() && alternative.exclusions.empty()) {
    options.push_back(Json::object());
  } else {
    // Whoever lists properties and leaves out the type means an object.
    unsigned types = alternative.types();
    if (types == AnyType && alternative.describedTypes() != 0)
      types = alternative.describedTypes();
    alternative.checkKeywords(types);
    for (unsigned each :
         std::initializer_list<unsigned>{Object, Array, String, Integer | Fraction}) {
      if ((each &= types) == 0)
        continue;
      Lowered option = each == Object   ? lowerObject(alternative)
                       : each == Array  ? lowerArray(alternative)
                       : each == String ? lowerString(alternative)
                                        : lowerNumber(alternative, each);
      if (!option)
        continue;
      if (each != Object)
        for (auto [exclusion, rival] : rivalsOf(alternative, each))
          cannotExclude(*exclusion);
      options.push_back(std::move(*option));
    }
    for (const Json &value : {Json(true), Json(false), Json()})
      if ((types & typeOf(value)) != 0 && alternative.admits(value))
        values.push_back(value);
  }
  if (!values.empty())
    options.push_back({{"enum", std::move(values)}});
  return options;
}

std::vector<std::pair<const Alternative::Exclusion *, const Alternative *>>
Lowering::rivalsOf(const Alternative &alternative, unsigned types) {
  std::vector<std::pair<const Alternative::Exclusion *, const Alternative *>> rivals;
  auto isShared = [&](const Json *value) {
    return (typeOf(*value) & types) != 0 &&
           Alternative{alternative.owner, alternative.nodes}.admits(*value);
  };
  for (const Alternative::Exclusion &exclusion : alternative.exclusions)
    for (const Alternative &rival : alternatives.of({exclusion.schema})) {
      if ((rival.types() & types) == 0)
        continue;
      auto listed = Alternative{rival.owner, rival.nodes}.listedValues();
      if (!listed || std::ranges::any_of(*listed, isShared))
        rivals.emplace_back(&exclusion, &rival);
    }
  return rivals;
}

void Lowering::cannotExclude(const Alternative::Exclusion &exclusion) const {
  document.cannotEnforce(*exclusion.node, exclusion.keyword,
                         exclusion.keyword == "oneOf"
                             ? "a value could match two of its branches, which anyOf would allow"
                             : "");
}

Lowering::Lowered Lowering::lowerArray(const Alternative &alternative) {
  Bounds count = alternative.bounds("Items");
  Json prefix = Json::array();
  Lowered rest;
  // The array ends before an item that can have no value.
  while (std::ssize(prefix) < count.most && (rest = lower(alternative.item(prefix.size()))) &&
         prefix.size() < alternative.prefixSize())
    prefix.push_back(*std::exchange(rest, {}));
  if (!rest)
    count.most = std::ssize(prefix);
  if (count.least > count.most)
    return std::nullopt;
  Json schema = {{"type", "array"}, {"items", rest.value_or(false)}};
  if (!prefix.empty())
    schema["prefixItems"] = std::move(prefix);
  addBounds(schema, "Items", count);
  return schema;
}

} // namespace diecast::grammar
