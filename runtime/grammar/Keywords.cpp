// What the plain keywords of one alternative say between them.
#include "runtime/grammar/Alternatives.h"
#include "runtime/grammar/WorkLimit.h"

namespace diecast::grammar {
namespace {

constexpr std::pair<std::string_view, unsigned> typeNames[] = {
    {"null", Null},     {"boolean", Boolean}, {"integer", Integer}, {"number", Integer | Fraction},
    {"string", String}, {"array", Array},     {"object", Object}};

struct KnownKeyword {
  std::string_view name;
  /// Those whose values it is about, or 0 for all.
  unsigned types;
  bool isEnforceable = true;
};

/// JSON Schema makes any keyword that it does not know an annotation.
constexpr KnownKeyword knownKeywords[] = {
    {"minimum", Integer | Fraction},
    {"maximum", Integer | Fraction},
    {"exclusiveMinimum", Integer | Fraction},
    {"exclusiveMaximum", Integer | Fraction},
    {"multipleOf", Integer | Fraction},
    {"divisibleBy", Integer | Fraction, false},
    {"minLength", String},
    {"maxLength", String},
    {"pattern", String},
    {"format", String},
    {"items", Array},
    {"prefixItems", Array},
    {"minItems", Array},
    {"maxItems", Array},
    {"uniqueItems", Array, false},
    {"contains", Array, false},
    {"unevaluatedItems", Array, false},
    {"properties", Object},
    {"patternProperties", Object},
    {"additionalProperties", Object},
    {"propertyNames", Object},
    {"required", Object},
    {"minProperties", Object},
    {"maxProperties", Object},
    {"unevaluatedProperties", Object, false},
    {"if", 0, false},
    {"$dynamicRef", 0, false},
    {"$recursiveRef", 0, false},
    {"extends", 0, false},
    {"disallow", 0, false},
};

/// 0 if it names none.
unsigned typesNamed(const Json &names) {
  unsigned types = 0;
  for (const Json &name : names)
    for (auto [known, bits] : typeNames)
      if (name.is_string() && name.get_ref<const std::string &>() == known)
        types |= bits;
  return types;
}

bool isTypeName(const Json &value) { return value.is_string() && typesNamed(value) != 0; }
bool isTypeOrTypes(const Json &value) { return isTypeName(value) || isArrayOf<isTypeName>(value); }
bool isAnything(const Json &) { return true; }
bool isCount(const Json &value) { return typeOf(value) == Integer && value.get<double>() >= 0; }
bool isPositive(const Json &value) { return value.is_number() && value.get<double>() > 0; }
bool isNumberOrBoolean(const Json &value) { return value.is_number() || value.is_boolean(); }
bool isSchemaOrSchemas(const Json &value) { return isSchema(value) || isArrayOf<isSchema>(value); }

bool isWithin(size_t count, Bounds bounds) {
  return bounds.contains({static_cast<int64_t>(count), static_cast<int64_t>(count)});
}

} // namespace

Type typeOf(const Json &value) {
  if (value.is_number())
    return std::trunc(value.get<double>()) == value.get<double>() ? Integer : Fraction;
  return value.is_null()      ? Null
         : value.is_boolean() ? Boolean
         : value.is_string()  ? String
         : value.is_array()   ? Array
                              : Object;
}

std::vector<Keyword> Alternative::find(std::string_view keyword, Document::Check isValid) const {
  WorkLimit::check();
  std::vector<Keyword> found;
  for (const Json *node : nodes)
    if (const Json *value = owner->document.find(*node, keyword, isValid))
      found.push_back({node, value});
  return found;
}

unsigned Alternative::types() const {
  unsigned types = AnyType;
  for (Keyword each : find("type", isTypeOrTypes))
    types &= typesNamed(*each.value);
  return types;
}

unsigned Alternative::describedTypes() const {
  unsigned types = 0;
  for (const KnownKeyword &known : knownKeywords)
    if (!find(known.name, isAnything).empty())
      types |= known.types;
  return types;
}

void Alternative::checkKeywords(unsigned types) const {
  for (const KnownKeyword &known : knownKeywords) {
    if (known.isEnforceable || (types == 0 ? known.types != 0 : (known.types & types) == 0))
      continue;
    for (auto [node, value] : find(known.name, isAnything)) {
      bool isIdle = known.name == "uniqueItems" ? *value == false || bounds("Items").most <= 1
                    : known.name.starts_with("unevaluated") ? *value == true
                                                            : false;
      if (!isIdle)
        owner->document.cannotEnforce(*node, known.name);
    }
  }
}

std::optional<std::vector<const Json *>> Alternative::listedValues() const {
  std::vector<const Json *> values;
  // What a list has need not be looked for in it, which would take quadratic time.
  auto keepAdmitted = [&](const Json *list) {
    std::erase_if(values, [&](const Json *value) { return !admits(*value, list); });
    return values;
  };
  if (auto constants = find("const", isAnything); !constants.empty()) {
    values.push_back(constants[0].value);
    return keepAdmitted(nullptr);
  }
  auto lists = find("enum", isArray);
  if (lists.empty())
    return std::nullopt;
  for (const Json &value : *lists[0].value)
    values.push_back(&value);
  return keepAdmitted(lists[0].value);
}

bool Alternative::admits(const Json &value, const Json *listedIn) const {
  Type type = typeOf(value);
  if ((types() & type) == 0)
    return false;
  auto isValue = [&](const Json &other) { return isSameValue(value, other); };
  for (Keyword constant : find("const", isAnything))
    if (!isValue(*constant.value))
      return false;
  for (Keyword list : find("enum", isArray))
    if (list.value != listedIn && std::none_of(list.value->begin(), list.value->end(), isValue))
      return false;
  checkKeywords(type);
  bool fits = value.is_number()   ? admitsNumber(value)
              : value.is_string() ? admitsString(value.get_ref<const std::string &>())
              : value.is_array()  ? admitsArray(value)
                                  : !value.is_object() || admitsObject(value);
  return fits && std::ranges::none_of(exclusions, [&](const Exclusion &exclusion) {
           return owner->admits({exclusion.schema}, value);
         });
}

bool Alternative::admitsNumber(const Json &value) const {
  auto number = value.get<long double>();
  auto [least, most, excludesLeast, excludesMost] = range();
  return (excludesLeast ? number > least : number >= least) &&
         (excludesMost ? number < most : number <= most) &&
         std::ranges::all_of(multiples(), [&](Keyword each) {
           return typeOf(value.get<double>() / each.value->get<double>()) == Integer;
         });
}

bool Alternative::admitsString(const std::string &text) const {
  auto startsCharacter = [](char byte) { return (byte & 0xc0) != 0x80; };
  return isWithin(std::ranges::count_if(text, startsCharacter), bounds("Length")) &&
         std::ranges::all_of(find("pattern", isString), [&](Keyword each) {
           const Pattern *pattern = owner->document.patternOf(*each.node, "pattern", *each.value);
           return !pattern || isFoundIn(*pattern, text);
         });
}

bool Alternative::admitsArray(const Json &value) const {
  for (size_t index = 0; index < value.size(); ++index)
    if (!owner->admits(item(index), value[index]))
      return false;
  return isWithin(value.size(), bounds("Items"));
}

bool Alternative::admitsObject(const Json &value) const {
  for (const auto &[key, each] : value.items())
    if (!owner->admits(propertyNames(), key) || !owner->admits(property(key), each))
      return false;
  return isWithin(value.size(), bounds("Properties")) &&
         std::ranges::all_of(requiredNames(), [&](auto &name) { return value.contains(name); });
}

NumberRange Alternative::range() const {
  // The tightest of the bounds, with `sign` making that the greatest.
  auto tightest = [&](std::string_view inclusive, std::string_view exclusive, int sign) {
    std::pair<long double, bool> bound = {-INFINITY, false};
    for (auto [node, value] : find(inclusive, isNumber)) {
      // Draft 4 makes a bound exclusive with a flag beside it.
      const Json *flag = member(*node, exclusive);
      bound = std::max(bound, {sign * value->get<long double>(), flag && *flag == true});
    }
    for (Keyword each : find(exclusive, isNumberOrBoolean))
      if (each.value->is_number())
        bound = std::max(bound, {sign * each.value->get<long double>(), true});
    return bound;
  };
  auto [least, excludesLeast] = tightest("minimum", "exclusiveMinimum", 1);
  auto [most, excludesMost] = tightest("maximum", "exclusiveMaximum", -1);
  return {least, -most, excludesLeast, excludesMost};
}

std::vector<Keyword> Alternative::multiples() const { return find("multipleOf", isPositive); }

Bounds Alternative::bounds(std::string_view noun) const {
  auto countOf = [](Keyword each) {
    return static_cast<int64_t>(std::min<double>(each.value->get<double>(), Bounds::unbounded));
  };
  Bounds bounds;
  for (Keyword each : find(concat("min", noun), isCount))
    bounds.least = std::max(bounds.least, countOf(each));
  for (Keyword each : find(concat("max", noun), isCount))
    bounds.most = std::min(bounds.most, countOf(each));
  return bounds;
}

std::pair<const Json *, const Json *> Alternative::itemsOf(const Json &node) const {
  const Document &document = owner->document;
  const Json *items = document.find(node, "items", isSchemaOrSchemas);
  if (items && items->is_array())
    return {items, document.find(node, "additionalItems", isSchema)};
  return {document.draft() <= 7 ? nullptr : document.find(node, "prefixItems", isArrayOf<isSchema>),
          items};
}

size_t Alternative::prefixSize() const {
  size_t size = 0;
  for (const Json *node : nodes)
    if (const Json *prefix = itemsOf(*node).first)
      size = std::max(size, prefix->size());
  return size;
}

Schemas Alternative::item(size_t index) const {
  Schemas schemas;
  for (const Json *node : nodes) {
    auto [prefix, rest] = itemsOf(*node);
    if (const Json *schema = prefix && index < prefix->size() ? &(*prefix)[index] : rest)
      schemas.push_back(schema);
  }
  return schemas;
}

std::vector<std::string> Alternative::requiredNames() const {
  std::vector<std::string> names;
  for (Keyword list : find("required", isArrayOf<isString>))
    names.insert(names.end(), list.value->begin(), list.value->end());
  return names;
}

Schemas Alternative::property(const std::string &name) const {
  Document &document = owner->document;
  Schemas schemas;
  for (const Json *node : nodes) {
    size_t before = schemas.size();
    if (const Json *properties = document.find(*node, "properties", isObject))
      if (const Json *schema = document.find(*properties, name, isSchema))
        schemas.push_back(schema);
    if (const Json *patterns = document.find(*node, "patternProperties", isObjectOf<isSchema>))
      for (const auto &[text, schema] : patterns->items())
        if (const Pattern *pattern = document.patternOf(*node, "patternProperties", text);
            pattern && isFoundIn(*pattern, name))
          schemas.push_back(&schema);
    if (const Json *other = document.find(*node, "additionalProperties", isSchema);
        other && schemas.size() == before)
      schemas.push_back(other);
  }
  return schemas;
}

Schemas Alternative::propertyNames() const {
  Schemas schemas;
  for (Keyword each : find("propertyNames", isSchema))
    schemas.push_back(each.value);
  return schemas;
}

} // namespace diecast::grammar
