// Lowers numbers and strings.
#include "runtime/grammar/Lowering.h"
#include "runtime/grammar/Refusal.h"

#include <numeric>

namespace diecast::grammar {
namespace {

/// XGrammar's own bounds on multipleOf, and the step between the fractions of a range.
constexpr int64_t largestMultiple = 1024;
constexpr int64_t widestRangeOfMultiples = 10000;
constexpr long double fractionStep = 1e-6L;

struct Format {
  std::string_view name;
  Bounds length;
  /// Where XGrammar's own has days such as February 31. It follows the date.
  std::optional<std::string_view> afterDate = {};
};

constexpr std::string_view datePattern =
    R"(^([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|)"
    R"((0[13578]|1[02])-31)|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00))"
    R"(-02-29))";

constexpr Format formats[] = {
    {"date", {10, 10}, "$"},
    {"date-time",
     {20, 35},
     R"(T([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)$)"},
    {"time", {9}},
    {"duration", {3}},
    {"email", {3}},
    {"hostname", {1}},
    {"ipv4", {7, 15}},
    {"ipv6", {2, 45}},
    {"uri", {2}},
    {"uri-reference", {0}},
    {"uuid", {36, 36}},
};

/// As an automaton, a pattern such as [a-z]{1,64} takes a pass over the vocabulary for each count.
/// As a length with a class it takes one; see cmake/XGrammar.cmake.
bool addCountedClass(Json &schema, const Pattern &pattern) {
  if (pattern.kind != Pattern::Kind::Sequence || pattern.parts.size() != 1)
    return false;
  const Pattern &repeat = pattern.parts[0];
  if (repeat.kind != Pattern::Kind::Repeat || repeat.parts[0].kind != Pattern::Kind::Set ||
      repeat.count.contains({1}))
    return false;
  std::string format = "not";
  for (auto [first, last] : complementOf(repeat.parts[0].set))
    format += concat(" ", uint32_t{first}, " ", uint32_t{last});
  schema["format"] = format;
  addBounds(schema, "Length", repeat.count);
  return true;
}

} // namespace

Lowering::Lowered Lowering::lowerNumber(const Alternative &alternative, unsigned types) {
  int64_t multiple = 0;
  for (auto [node, value] : alternative.multiples()) {
    auto factor = value->get<double>();
    if (typeOf(*value) == Integer && factor <= largestMultiple &&
        std::lcm(multiple, static_cast<int64_t>(factor)) <= largestMultiple)
      multiple = std::lcm(std::max<int64_t>(multiple, 1), static_cast<int64_t>(factor));
    else if (types != Integer || typeOf(1 / factor) != Integer)
      document.cannotEnforce(*node, "multipleOf",
                             concat("it must be a whole number up to ", largestMultiple));
  }
  if (types == Integer || multiple != 0)
    return lowerInteger(alternative, multiple);

  auto [least, most, excludesLeast, excludesMost] = alternative.range();
  if (least > most || (least == most && (excludesLeast || excludesMost)))
    return std::nullopt;
  // A range with no room for XGrammar's fractions gets its middle.
  if (most - least < 2 * fractionStep)
    return Json{{"enum", {static_cast<double>((least + most) / 2)}}};
  Json schema = {{"type", "number"}};
  if (std::isfinite(least))
    schema[excludesLeast ? "exclusiveMinimum" : "minimum"] = static_cast<double>(least);
  if (std::isfinite(most))
    schema[excludesMost ? "exclusiveMaximum" : "maximum"] = static_cast<double>(most);
  return schema;
}

Lowering::Lowered Lowering::lowerInteger(const Alternative &alternative, int64_t multiple) {
  auto [least, most, excludesLeast, excludesMost] = alternative.range();
  auto step = static_cast<long double>(std::max<int64_t>(multiple, 1));
  least = step * (excludesLeast ? std::floor(least / step) + 1 : std::ceil(least / step));
  most = step * (excludesMost ? std::ceil(most / step) - 1 : std::floor(most / step));
  if (least > most)
    return std::nullopt;
  if (least > INT64_MAX || most < -INT64_MAX)
    refuse(document.name, " asks for an integer beyond 64 bits");

  Json schema = {{"type", "integer"}};
  if (std::isfinite(least))
    schema["minimum"] = static_cast<int64_t>(std::max<long double>(least, -INT64_MAX));
  if (std::isfinite(most))
    schema["maximum"] = static_cast<int64_t>(std::min<long double>(most, INT64_MAX));
  if (multiple > 1 && (schema.size() == 1 || most - least < widestRangeOfMultiples))
    schema["multipleOf"] = multiple;
  else if (multiple > 1)
    document.cannotEnforce(
        *alternative.multiples()[0].node, "multipleOf",
        concat("it needs no bounds, or two that are less than ", widestRangeOfMultiples, " apart"));
  return schema;
}

Lowering::Lowered Lowering::lowerString(const Alternative &alternative) {
  Bounds length = alternative.bounds("Length");
  if (length.least > length.most)
    return std::nullopt;
  Json schema = {{"type", "string"}};
  std::vector<Keyword> patterns = alternative.find("pattern", isString);
  std::optional<Pattern> pattern;
  for (auto [node, text] : patterns) {
    if (*text != *patterns[0].value)
      document.cannotEnforce(*node, "pattern", "another pattern applies to the same string");
    else
      pattern = lowerPattern(*node, "pattern", *text, length);
  }
  if (pattern && (hasBareStrings || !addCountedClass(schema, *pattern)))
    schema["pattern"] = spellAsRegex(*pattern);
  if (pattern)
    return schema;

  // A format is only an annotation, so it gives way to a pattern and to a length.
  for (auto [node, name] : alternative.find("format", isString))
    for (const Format &format : formats) {
      if (format.name != name->get_ref<const std::string &>() || !length.contains(format.length))
        continue;
      if (format.afterDate)
        schema["pattern"] = spellAsRegex(
            *lowerPattern(*node, "format", concat(datePattern, *format.afterDate), {}));
      else
        schema["format"] = format.name;
      return schema;
    }

  if (!hasBareStrings)
    addBounds(schema, "Length", length);
  else if (!length.contains({}))
    for (std::string_view keyword : {"minLength", "maxLength"})
      for (Keyword each : alternative.find(keyword, isNumber))
        document.cannotEnforce(*each.node, keyword, "this model's tool calls do not quote strings");
  return schema;
}

std::optional<Pattern> Lowering::lowerPattern(const Json &node, std::string_view keyword,
                                              const std::string &text, Bounds length) {
  const Pattern *parsed = document.patternOf(node, keyword, text);
  if (!parsed)
    return std::nullopt;
  // XGrammar matches the text between the quotes, where these would be escapes or end the string.
  CharacterSet banned = {{0, 0x1f}, {'"', '"'}, {'\\', '\\'}};
  if (hasBareStrings)
    banned = unionOf(banned, {{'<', '<'}});
  auto lowered = caught([&] {
    for (bool pads : {true, false}) {
      auto plain = withoutCharacters(withoutAnchors(*parsed, pads), banned);
      if (!plain)
        refuse("it needs a character that would have to be escaped");
      if (auto fitted = withLength(std::move(*plain), length))
        return std::move(*fitted);
    }
    refuse("minLength and maxLength cannot be added to it; put the length in the pattern");
  });
  if (lowered)
    return std::move(*lowered);
  document.cannotEnforce(node, keyword, lowered.error().message);
  return std::nullopt;
}

} // namespace diecast::grammar
