// References are followed within the schema. A bounded walk takes what it does not reach as any
// type.
#include "runtime/chat/ParameterTypes.h"

#include "runtime/chat/Json.h"

#include <ranges>

namespace diecast::chat {
namespace {

constexpr int mostVisits = 64;

TypeSet typeOfName(const Value &name) {
  constexpr std::pair<const char *, TypeSet> names[] = {
      {"null", types::null},       {"boolean", types::boolean}, {"integer", types::number},
      {"number", types::number},   {"array", types::array},     {"object", types::object},
      {"string", types::anyString}};
  for (auto [spelling, type] : names)
    if (name.isText() && name.text() == toText(spelling))
      return type;
  return types::any;
}

TypeSet typeOfValue(const Value &value) {
  return value.isText()         ? types::fixedString
         : value.is(Kind::Bool) ? types::boolean
         : value.isNumber()     ? types::number
         : value.is(Kind::List) ? types::array
         : value.is(Kind::Dict) ? types::object
                                : types::null;
}

/// Of the items of a list, or else of the value itself.
TypeSet unionOf(const Value &value, const std::function<TypeSet(const Value &)> &typeOf) {
  if (!value.is(Kind::List))
    return typeOf(value);
  TypeSet all = 0;
  for (const Value &item : value.items())
    all |= typeOf(item);
  return all;
}

/// Absent unless the schema has a reference to a part of `root`.
Value targetOf(const Value &schema, const Value &root) {
  Value reference = memberOf(schema, "$ref");
  std::string pointer = reference.isText() ? toUtf8(reference.text()) : "";
  if (!pointer.starts_with("#/"))
    return {};
  Value target = root;
  for (auto key : std::views::split(std::string_view(pointer).substr(2), '/'))
    target = memberOf(target, toText({key.begin(), key.end()}));
  return target;
}

class TypeFinder {
public:
  explicit TypeFinder(const Value &root) : root(root) {}

  TypeSet typesOf(const Value &schema) {
    if (!schema.is(Kind::Dict) || ++visits > mostVisits)
      return types::any;
    if (const Value *value = schema.dict().find("const"))
      return typeOfValue(*value);
    if (const Value *values = schema.dict().find("enum"))
      return unionOf(*values, typeOfValue);
    if (const Value *names = schema.dict().find("type")) {
      TypeSet named = unionOf(*names, typeOfName);
      bool isFixed = schema.dict().find("pattern") || schema.dict().find("format");
      return isFixed && (named & types::anyString) ? named ^ types::anyString ^ types::fixedString
                                                   : named;
    }
    for (const char *keyword : {"anyOf", "oneOf", "allOf"})
      if (const Value *parts = schema.dict().find(keyword))
        return unionOf(*parts, [&](const Value &part) { return typesOf(part); });
    return typesOf(targetOf(schema, root));
  }

private:
  const Value &root;
  int visits = 0;
};

} // namespace

ParameterTypes findParameterTypes(std::string_view schema) {
  Value root = parseJson(schema);
  ParameterTypes found;
  for (const Value &object : {root, targetOf(root, root)})
    if (Value properties = memberOf(object, "properties"); properties.is(Kind::Dict))
      for (const auto &[name, property] : properties.dict().entries())
        found.emplace(toUtf8(name.text()), TypeFinder(root).typesOf(property));
  return found;
}

} // namespace diecast::chat
