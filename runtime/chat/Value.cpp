// Makes and inspects values.
#include "runtime/chat/Value.h"

#include "runtime/support/Text.h"

#include <cmath>

namespace diecast::chat {
namespace {

struct Items {
  List list;
  bool wasRead = false;
};

uint8_t checkDepth(int depth) {
  if (depth > maxValueDepth)
    fault(concat("a value nests deeper than the limit of ", maxValueDepth, " levels"));
  return depth;
}

} // namespace

Value::Value(double real) : type(Kind::Float), number(std::bit_cast<int64_t>(real)) {}
Value::Value(const char *utf8) : Value(toText(utf8)) {}
Value::Value(TextView text) : Value(Text(text)) { spendOnText(text.size()); }

Value::Value(Text text, Kind kind) : type(kind), data(std::make_shared<Text>(std::move(text))) {
  spend(2);
}

Value::Value(List items, Kind kind) : type(kind), nesting(1) {
  spend(items.size() + 2);
  for (const Value &item : items)
    nesting = std::max(nesting, checkDepth(item.nesting + 1));
  data = std::make_shared<Items>(std::move(items));
}

Value::Value(Dict entries) : type(Kind::Dict), nesting(1) {
  spend(4 * entries.entries().size() + 4);
  for (const auto &[key, value] : entries.entries())
    nesting = std::max(nesting, checkDepth(value.nesting + 1));
  data = std::make_shared<Dict>(std::move(entries));
}

Value::Value(Kind kind, std::shared_ptr<void> object, int depth)
    : type(kind), nesting(checkDepth(depth)), data(std::move(object)) {}

Value::Value() = default;
Value::Value(const Value &) = default;
Value::Value(Value &&) noexcept = default;
Value &Value::operator=(const Value &) = default;
Value &Value::operator=(Value &&) noexcept = default;
Value::~Value() = default;

Value Value::undefined(const Value &name) {
  return {Kind::Undefined, name.isText() ? name.data : nullptr};
}

bool Value::isTrue() const {
  if (type <= Kind::None)
    return false;
  if (isNumber())
    return real() != 0;
  return is(Kind::Generator) || type > Kind::Dict || length() > 0;
}

void Value::failToBe(std::string_view expected) const {
  if (is(Kind::Undefined) && data)
    fault(concat("'", toUtf8(TextView(object<Text>()).substr(0, 100)), "' is undefined"));
  constexpr const char *names[] = {"nothing",     "an undefined value",
                                   "none",        "a boolean",
                                   "an integer",  "a float",
                                   "a string",    "safe markup",
                                   "a list",      "a tuple",
                                   "a range",     "a view of a dict",
                                   "a generator", "a dict",
                                   "a namespace", "a loop",
                                   "a macro",     "a function",
                                   "a method"};
  fault(concat("expected ", expected, ", but got ", names[static_cast<int>(type)]));
}

int64_t Value::integer() const {
  if (!isInteger())
    failToBe("an integer");
  return number;
}

double Value::real() const {
  if (!isNumber())
    failToBe("a number");
  return isInteger() ? static_cast<double>(number) : std::bit_cast<double>(number);
}

const Text &Value::text() const {
  if (!isText())
    failToBe("a string");
  return object<Text>();
}

const List &Value::items() const {
  if (!holdsItems() && !is(Kind::Method))
    failToBe("a list");
  return object<Items>().list;
}

const Dict &Value::dict() const {
  if (!is(Kind::Dict))
    failToBe("a dict");
  return object<Dict>();
}

size_t Value::length() const {
  if (is(Kind::Undefined))
    return 0;
  if (isText())
    return text().size();
  if (is(Kind::Dict))
    return dict().entries().size();
  if (is(Kind::Loop))
    return object<Loop>().length();
  if (!holdsItems() || is(Kind::Generator))
    failToBe("something with a length");
  return items().size();
}

List Value::iterate() const {
  List visited;
  if (holdsItems()) {
    // Python would go on where the first pass stopped, which only lazy evaluation could tell.
    if (is(Kind::Generator) && std::exchange(object<Items>().wasRead, true))
      unsupported("reading a generator twice; apply the filter `list` to it");
    visited = items();
  } else if (isText()) {
    for (char32_t character : text())
      visited.emplace_back(Text(1, character));
  } else if (is(Kind::Dict)) {
    for (const auto &[key, value] : dict().entries())
      visited.push_back(key);
  } else if (!is(Kind::Undefined)) {
    failToBe("something to iterate over");
  }
  spend(visited.size());
  return visited;
}

Dict::Dict() = default;
Dict::Dict(const Dict &) = default;
Dict::Dict(Dict &&) noexcept = default;
Dict &Dict::operator=(const Dict &) = default;
Dict::~Dict() = default;

bool Dict::KeyOrder::operator()(const Value &left, const Value &right) const {
  if (left.isText() && right.isText())
    return left.text() < right.text();
  if (!left.isNumber() || !right.isNumber())
    return left.kind() < right.kind();
  auto exact = [](const Value &value) {
    return value.isInteger() ? static_cast<long double>(value.integer()) : value.real();
  };
  return exact(left) < exact(right);
}

static bool canBeKey(const Value &key) {
  return key.kind() <= Kind::Markup && !(key.is(Kind::Float) && std::isnan(key.real()));
}

const Value *Dict::find(const Value &key) const {
  auto found = canBeKey(key) ? positions.find(key) : positions.end();
  return found == positions.end() ? nullptr : &ordered[found->second].second;
}

void Dict::set(const Value &key, Value value) {
  if (!canBeKey(key))
    key.failToBe("a string or a number as a key");
  auto [position, isNew] = positions.try_emplace(key, ordered.size());
  if (isNew)
    ordered.emplace_back(key, std::move(value));
  else
    ordered[position->second].second = std::move(value);
}

List Dict::pairs() const {
  List tuples;
  for (const auto &[key, value] : ordered)
    tuples.emplace_back(List{key, value}, Kind::Tuple);
  return tuples;
}

Value memberOf(const Value &holder, const Value &key) {
  const Value *member = holder.is(Kind::Dict) ? holder.dict().find(key) : nullptr;
  return member ? *member : Value();
}

Value withEntry(const Value &dict, const Value &key, Value value) {
  Dict entries = dict.dict();
  entries.set(key, std::move(value));
  return entries;
}

bool Loop::has(size_t position) {
  while (position >= items.size())
    if (!findNext())
      return false;
  return true;
}

size_t Loop::length() {
  has(SIZE_MAX);
  return items.size();
}

} // namespace diecast::chat
