// Python's operators, and the lookups of Jinja's sandbox.
#include "runtime/chat/Operators.h"

#include "runtime/chat/Builtins.h"
#include "runtime/chat/Printing.h"

#include <algorithm>
#include <cmath>

namespace diecast::chat {
namespace {

/// An x86 long double holds any integer and any double.
long double exactly(const Value &number) {
  return number.isInteger() ? static_cast<long double>(number.integer()) : number.real();
}

std::partial_ordering order(const Value &left, const Value &right) {
  spend(1);
  if (left.isText())
    return left.text().compare(right.text()) <=> 0;
  if (!left.is(Kind::List) && !left.is(Kind::Tuple))
    return exactly(left) <=> exactly(right);
  if (right.kind() != left.kind())
    right.failToBe(left.is(Kind::List) ? "a list" : "a tuple");
  auto [first, second] = std::ranges::mismatch(left.items(), right.items(), areEqual);
  if (first == left.items().end() || second == right.items().end())
    return left.length() <=> right.length();
  return order(*first, *second);
}

[[noreturn]] void overflow() { unsupported("integers beyond 64 bits"); }

Value calculateIntegers(std::string_view operation, int64_t left, int64_t right) {
  __int128 result = left;
  if (operation == "+") {
    result += right;
  } else if (operation == "-") {
    result -= right;
  } else if (operation == "*") {
    result *= right;
  } else if (right == -1) {
    result = operation == "%" ? 0 : -result;
  } else {
    // Python rounds a quotient down.
    bool roundedUp = left % right != 0 && (left < 0) != (right < 0);
    result = operation == "%" ? left % right + (roundedUp ? right : 0) : left / right - roundedUp;
  }
  if (result != static_cast<int64_t>(result))
    overflow();
  return static_cast<int64_t>(result);
}

double calculateReals(std::string_view operation, double left, double right) {
  if (operation == "+")
    return left + right;
  if (operation == "-")
    return left - right;
  if (operation == "*")
    return left * right;
  if (operation == "/")
    return left / right;
  double rest = std::fmod(left, right), quotient = (left - rest) / right;
  if (rest != 0 && (rest < 0) != (right < 0)) {
    rest += right;
    quotient -= 1;
  }
  if (operation == "%")
    return rest == 0 ? std::copysign(0.0, right) : rest;
  double floor = std::floor(quotient);
  return quotient == 0 ? std::copysign(0.0, left / right) : floor + (quotient - floor > 0.5);
}

Value joinSequences(const Value &left, const Value &right) {
  if (left.isText()) {
    bool isMarkup = left.is(Kind::Markup) || right.is(Kind::Markup);
    Text text;
    for (const Value *part : {&left, &right}) {
      if (isMarkup && !part->is(Kind::Markup))
        append(text, escapeHtml(part->text()));
      else
        append(text, part->text());
    }
    return {std::move(text), isMarkup ? Kind::Markup : Kind::String};
  }
  if (right.kind() != left.kind())
    right.failToBe(left.is(Kind::List) ? "a list" : "a tuple");
  List items = left.items();
  for (const Value &item : right.items())
    items.push_back(item);
  return {std::move(items), left.kind()};
}

Value repeat(const Value &sequence, int64_t count) {
  Text text;
  List items;
  for (; count > 0 && sequence.length() > 0; --count) {
    if (sequence.isText())
      append(text, sequence.text());
    else
      for (const Value &item : sequence.iterate())
        items.push_back(item);
  }
  return sequence.isText() ? Value(std::move(text), sequence.kind())
                           : Value(std::move(items), sequence.kind());
}

Value loopAttribute(const Value &subject, const Value &key) {
  Loop &loop = subject.object<Loop>();
  std::string name = toUtf8(key.text());
  size_t index = loop.index;
  if (name == "index" || name == "index0")
    return Value::count(index + (name == "index"));
  if (name == "revindex" || name == "revindex0")
    return Value::count(loop.length() - index - (name == "revindex0"));
  if (name == "depth" || name == "depth0")
    return Value::count(name == "depth");
  if (name == "length")
    return Value::count(loop.length());
  if (name == "first")
    return index == 0;
  if (name == "last")
    return !loop.has(index + 1);
  if (name == "previtem" && index > 0)
    return loop.items[index - 1];
  if (name == "nextitem" && loop.has(index + 1))
    return loop.items[index + 1];
  return {};
}

/// Absent if Python's object has no such attribute.
Value findAttribute(const Value &subject, const Value &name) {
  if (subject.is(Kind::Namespace)) {
    const Value *found = subject.object<Dict>().find(name);
    // The sandbox hides these.
    return found && !name.text().starts_with('_') ? *found : Value();
  }
  switch (classifyAttribute(subject.kind(), toUtf8(name.text()))) {
  case Attribute::Method:
    return {List{subject, name}, Kind::Method};
  case Attribute::Mutator:
    return Value::undefined(name);
  case Attribute::Missing:
    break;
  }
  return subject.is(Kind::Loop) ? loopAttribute(subject, name) : Value();
}

} // namespace

bool areEqual(const Value &left, const Value &right) {
  spend(1);
  if (left.isNumber() && right.isNumber())
    return exactly(left) == exactly(right);
  if (left.isText() && right.isText())
    return left.text() == right.text();
  if (left.kind() != right.kind())
    return false;
  if (left.kind() <= Kind::None)
    return true;
  if (left.isIndexable())
    return std::ranges::equal(left.items(), right.items(), areEqual);
  if (left.is(Kind::View) || left.is(Kind::Method))
    unsupported("comparing two methods, or two views of dicts");
  if (!left.is(Kind::Dict))
    return &left.object<char>() == &right.object<char>();
  return left.length() == right.length() &&
         std::ranges::all_of(left.dict().entries(), [&](const auto &entry) {
           const Value *other = right.dict().find(entry.first);
           return other && areEqual(entry.second, *other);
         });
}

bool isLess(const Value &left, const Value &right) { return order(left, right) < 0; }

/// Python cannot hash a list or a dict, nor a tuple that holds one.
static void requireHashable(const Value &key) {
  if (key.is(Kind::List) || key.is(Kind::Dict))
    key.failToBe("a key");
  if (key.is(Kind::Tuple))
    std::ranges::for_each(key.iterate(), requireHashable);
}

bool contains(const Value &container, const Value &item) {
  if (container.isText())
    return findFirst(container.text(), item.text()) != nowhere;
  if (container.is(Kind::Dict)) {
    requireHashable(item);
    return container.dict().find(item) != nullptr;
  }
  return std::ranges::any_of(container.iterate(),
                             [&](const Value &member) { return areEqual(member, item); });
}

bool compare(std::string_view operation, const Value &left, const Value &right) {
  if (operation == "==" || operation == "!=")
    return areEqual(left, right) == (operation == "==");
  if (operation.ends_with("in"))
    return contains(right, left) == (operation == "in");
  std::partial_ordering ordering = order(left, right);
  if (ordering == 0)
    return operation.ends_with('=');
  return operation[0] == '<' ? ordering < 0 : ordering > 0;
}

Value calculate(std::string_view operation, const Value &left, const Value &right) {
  if (operation == "~") {
    Text text;
    print(text, left);
    print(text, right);
    return text;
  }
  auto isSequence = [](const Value &value) {
    return value.isIndexable() && !value.is(Kind::Range);
  };
  if (operation == "+" && isSequence(left))
    return joinSequences(left, right);
  if (operation == "*" && (isSequence(left) || isSequence(right)))
    return isSequence(left) ? repeat(left, right.integer()) : repeat(right, left.integer());
  if (operation == "%" && left.isText())
    return formatWithPercent(withoutMarkup(left), right);

  double first = left.real(), second = right.real();
  if (second == 0 && (operation[0] == '/' || operation == "%"))
    fault("division by zero");
  if (!left.isInteger() || !right.isInteger())
    return calculateReals(operation, first, second);
  if (operation != "/")
    return calculateIntegers(operation, left.integer(), right.integer());
  if (first != exactly(left) || second != exactly(right))
    unsupported("dividing integers beyond 53 bits");
  return first / second;
}

Value negate(const Value &value) {
  return value.isInteger() ? calculateIntegers("-", 0, value.integer()) : Value(-value.real());
}

Value getAttribute(const Value &subject, const Value &name) {
  if (subject.is(Kind::Undefined))
    subject.failToBe("something with attributes");
  if (Value attribute = findAttribute(subject, name); !attribute.is(Kind::Absent))
    return attribute;
  const Value *item = subject.is(Kind::Dict) ? subject.dict().find(name) : nullptr;
  return item ? *item : Value::undefined(name);
}

Value getItem(const Value &subject, const Value &key) {
  if (subject.is(Kind::Undefined))
    subject.failToBe("something with items");
  if (const Value *item = subject.is(Kind::Dict) ? subject.dict().find(key) : nullptr)
    return *item;
  if (key.isText())
    return getAttribute(subject, key);
  if (!subject.isIndexable() || !key.isInteger())
    return Value::undefined();
  size_t index = key.integer() + (key.integer() < 0 ? subject.length() : 0);
  if (index >= subject.length())
    return Value::undefined();
  return subject.isText() ? Value(Text(1, subject.text()[index]), subject.kind())
                          : subject.items()[index];
}

Value slice(const Value &subject, const Value &start, const Value &stop, const Value &step) {
  if (!subject.isIndexable())
    subject.failToBe("a string or a list");
  auto size = static_cast<int64_t>(subject.length());
  int64_t stride = step.isGiven() ? std::clamp(step.integer(), -size - 1, size + 1) : 1;
  if (stride == 0)
    fault("the step of a slice is zero");
  int64_t first = stride > 0 ? 0 : -1, last = first + size;
  auto bound = [&](const Value &given, int64_t absent) {
    if (!given.isGiven())
      return absent;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), first, last);
  };
  int64_t index = bound(start, stride > 0 ? first : last);
  int64_t end = bound(stop, stride > 0 ? last : first);
  Text text;
  List items;
  for (; stride > 0 ? index < end : index > end; index += stride) {
    if (subject.isText())
      append(text, subject.text()[index]);
    else
      items.push_back(subject.items()[index]);
  }
  return subject.isText() ? Value(std::move(text), subject.kind())
                          : Value(std::move(items), subject.kind());
}

const Text &withoutMarkup(const Value &value) {
  if (value.is(Kind::Markup))
    unsupported("this operation after the filter `safe` or `escape`");
  return value.text();
}

} // namespace diecast::chat
