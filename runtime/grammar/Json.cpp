// The limits are checked before parsing, which bounds both the parser's time and all recursion.
#include "runtime/grammar/Json.h"

#include "runtime/grammar/Limits.h"
#include "runtime/grammar/Refusal.h"

namespace diecast::grammar {

static void checkShape(std::string_view text, std::string_view what) {
  if (text.size() > mostSourceBytes)
    refuse(what, " is larger than ", describeBytes(mostSourceBytes));
  std::vector<size_t> keys;
  bool isInString = false;
  for (size_t index = 0; index < text.size(); ++index) {
    char next = text[index];
    if (next == '\0')
      refuse(what, " is not valid JSON: it has a zero byte");
    if (next == '"')
      isInString = !isInString;
    else if (isInString)
      index += next == '\\';
    else if (next == '{' || next == '[')
      keys.push_back(0);
    else if (!keys.empty() && (next == '}' || next == ']'))
      keys.pop_back();
    else if (!keys.empty() && next == ':' && ++keys.back() > mostKeys)
      refuse(what, " has an object of more than ", mostKeys, " keys");
    if (keys.size() > mostNesting)
      refuse(what, " is nested more than ", mostNesting, " deep");
  }
}

Json parseJson(std::string_view text, std::string_view what) {
  checkShape(text, what);
  try {
    return Json::parse(text);
  } catch (const Json::parse_error &error) {
    std::string_view before = text.substr(0, error.byte - 1);
    refuse(what, " is not valid JSON in UTF-8, at line ", 1 + std::ranges::count(before, '\n'),
           ", column ", before.size() - before.rfind('\n'));
  } catch (const Json::out_of_range &) {
    refuse(what, " has a number that is too large");
  }
}

const Json *member(const Json &value, std::string_view key) {
  auto found = value.find(key);
  return found == value.end() ? nullptr : &*found;
}

bool isSameValue(const Json &left, const Json &right) {
  if (left.type() != right.type() || left.is_primitive())
    return left == right;
  if (left.is_array())
    return std::equal(left.begin(), left.end(), right.begin(), right.end(), isSameValue);
  for (const auto &[key, value] : left.items())
    if (const Json *other = member(right, key); !other || !isSameValue(value, *other))
      return false;
  return left.size() == right.size();
}

} // namespace diecast::grammar
