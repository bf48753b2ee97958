// Jinja's filters, and the tojson of transformers.
#include "runtime/chat/Builtins.h"
#include "runtime/chat/Json.h"
#include "runtime/chat/Operators.h"
#include "runtime/chat/Printing.h"

#include <algorithm>
#include <cerrno>
#include <cmath>

namespace diecast::chat {
namespace {

// Filters of text.

template <Casing casing>
Value caseFilter(const Call &call) {
  Value text = toString(call.subject);
  return {changeCase(text.text(), casing), text.kind()};
}

/// Unlike str.title, this starts a word only after a space, a hyphen or an opening bracket.
Value titleFilter(const Call &call) {
  auto partsWords = [](char32_t character) {
    return isSpace(character) || TextView(U"-({[<").find(character) != nowhere;
  };
  Value subject = toString(call.subject);
  Text result;
  for (TextView rest = subject.text(); !rest.empty();) {
    size_t size = std::max<size_t>(std::ranges::find_if(rest, partsWords) - rest.begin(), 1);
    append(result, changeCase(rest.substr(0, 1), Casing::Upper));
    append(result, changeCase(rest.substr(1, size - 1), Casing::Lower));
    rest.remove_prefix(size);
  }
  return result;
}

Value trimFilter(const Call &call) {
  Value subject = toString(call.subject);
  const Text *characters = call[0].isGiven() ? &call[0].text() : nullptr;
  TextView kept = strip(subject.text(), Ends::Both, characters);
  if (kept.size() == subject.length())
    return subject;
  Text trimmed;
  append(trimmed, kept);
  return {std::move(trimmed), subject.kind()};
}

Text readIndent(const Value &width) {
  return width.isText() ? withoutMarkup(width) : calculate("*", " ", width).text();
}

Value indentFilter(const Call &call) {
  Text indent = readIndent(call[0].is(Kind::Absent) ? Value::count(4) : call[0]), result;
  std::vector<Text> lines = splitLines(withoutMarkup(call.subject) + U"\n", false);
  for (const Text &line : lines) {
    bool isFirst = &line == lines.data();
    append(result, isFirst ? "" : "\n");
    if (isFirst ? call[1].isTrue() : !line.empty() || call[2].isTrue())
      append(result, indent);
    append(result, line);
  }
  return result;
}

Value formatFilter(const Call &call) {
  if (!call.named.entries().empty())
    unsupported("named arguments of format");
  return calculate("%", toString(call.subject), {call.positional, Kind::Tuple});
}

Value jsonFilter(const Call &call) {
  JsonStyle style = {call[0].isTrue(), call[3].isTrue(), std::nullopt, U", ", U": "};
  if (call[1].isGiven()) {
    style.indent = readIndent(call[1]);
    style.itemSeparator = U",";
  }
  if (call[2].isGiven()) {
    List separators = call[2].iterate();
    if (separators.size() != 2)
      fault("tojson takes two separators");
    // Python writes a lone string without looking at them.
    if (!call.subject.isText()) {
      style.itemSeparator = withoutMarkup(separators[0]);
      style.keySeparator = withoutMarkup(separators[1]);
    }
  }
  return toJson(call.subject, style);
}

/// Python's json.loads. transformers lacks it, but templates that are written for servers use it.
Value parseJsonFilter(const Call &call) {
  const Text &text = call.subject.text();
  Value value = parseJson(toUtf8(text), markOf(text));
  if (value.is(Kind::Absent))
    fault("from_json is given a string that is not valid JSON");
  return value;
}

// Filters of numbers.

/// Respells Python's digits of any script, and its underscores between them, for the C library.
std::string spellNumber(TextView given) {
  TextView text = strip(given, Ends::Both);
  spend(text.size());
  auto hasDigitAt = [&](size_t index) {
    return index < text.size() && isIn(UnicodeTables::Digits, text[index]);
  };
  std::string spelling;
  for (size_t index = 0; index < text.size(); ++index) {
    char32_t character = plain(text[index]), zero = character;
    if (hasDigitAt(index)) {
      while (isIn(UnicodeTables::Digits, zero - 1))
        --zero;
      spelling += static_cast<char>('0' + (character - zero) % 10);
    } else if (TextView(U"+-.eEinfatyINFATY").find(character) != nowhere) {
      spelling += static_cast<char>(character);
    } else if (character != '_' || !hasDigitAt(index - 1) || !hasDigitAt(index + 1)) {
      return "";
    }
  }
  return spelling;
}

/// Absent if Python's float would not take it.
Value toReal(const Value &value) {
  if (value.isNumber() || value.is(Kind::Undefined))
    return value.real();
  std::string spelling = value.isText() ? spellNumber(value.text()) : "";
  char *end = nullptr;
  double real = std::strtod(spelling.c_str(), &end);
  return spelling.empty() || *end != '\0' ? Value() : Value(real);
}

Value floatFilter(const Call &call) {
  Value real = toReal(call.subject);
  if (!real.is(Kind::Absent))
    return real;
  return call[0].is(Kind::Absent) ? Value(0.0) : call[0];
}

Value intFilter(const Call &call) {
  if (call.subject.isInteger())
    return call.subject.integer();
  if (call.subject.isText()) {
    std::string spelling = spellNumber(call.subject.text());
    char *end = nullptr;
    errno = 0;
    int64_t integer = std::strtoll(spelling.c_str(), &end, 10);
    if (!spelling.empty() && *end == '\0') {
      if (errno != 0)
        unsupported("integers beyond 64 bits");
      return integer;
    }
  }
  Value real = toReal(call.subject);
  if (real.is(Kind::Absent) || std::isnan(real.real()) ||
      (call.subject.isText() && std::isinf(real.real())))
    return call[0].is(Kind::Absent) ? Value::count(0) : call[0];
  if (std::abs(real.real()) >= 0x1p63)
    unsupported("integers beyond 64 bits");
  return static_cast<int64_t>(real.real());
}

Value absFilter(const Call &call) {
  if (!call.subject.isInteger())
    return std::abs(call.subject.real());
  return call.subject.integer() < 0 ? negate(call.subject) : Value(call.subject.integer());
}

// Filters of sequences.

/// Follows a path such as "function.name" or "0".
Value followPath(Value item, const Value &path, const Value &fallback = {}) {
  if (!path.isGiven())
    return item;
  Text dot = U".";
  List keys = {path};
  if (path.isText()) {
    keys.clear();
    for (Text &part : split(path.text(), &dot, -1)) {
      bool isIndex = !part.empty() && part.find_first_not_of(U"0123456789") == nowhere;
      keys.push_back(isIndex ? Value(int64_t{std::strtoll(toUtf8(part).c_str(), nullptr, 10)})
                             : Value(std::move(part)));
    }
  }
  for (const Value &key : keys) {
    item = getItem(item, key);
    if (item.is(Kind::Undefined) && fallback.isGiven())
      item = fallback;
  }
  return item;
}

Value comparisonKey(const Value &item, const Value &caseSensitive, const Value &path) {
  Value key = followPath(item, path);
  return key.isText() && !caseSensitive.isTrue() ? changeCase(key.text(), Casing::Lower) : key;
}

Value sortByKeys(const List &items, const List &keys, bool descends) {
  std::vector<size_t> order(items.size());
  for (size_t index = 0; index < order.size(); ++index)
    order[index] = index;
  std::ranges::stable_sort(order, [&](size_t left, size_t right) {
    return descends ? isLess(keys[right], keys[left]) : isLess(keys[left], keys[right]);
  });
  List sorted;
  for (size_t index : order)
    sorted.push_back(items[index]);
  return sorted;
}

Value sortFilter(const Call &call) {
  List items = call.subject.iterate(), keys;
  List paths = call[2].isText()
                   ? callBuiltin(methods(Kind::String), "split", {call[2], {","}}).items()
                   : List{call[2]};
  for (const Value &item : items) {
    List key;
    for (const Value &path : paths)
      key.push_back(comparisonKey(item, call[1], path));
    keys.emplace_back(std::move(key));
  }
  return sortByKeys(items, keys, call[0].isTrue());
}

Value dictSortFilter(const Call &call) {
  bool byValue = areEqual(call[1], "value");
  if (!byValue && !call[1].is(Kind::Absent) && !areEqual(call[1], "key"))
    fault("dictsort sorts by 'key' or by 'value'");
  List pairs = call.subject.dict().pairs(), keys;
  for (const Value &pair : pairs)
    keys.push_back(comparisonKey(pair, call[0], Value::count(byValue)));
  return sortByKeys(pairs, keys, call[2].isTrue());
}

Value findExtreme(const Call &call, bool greatest) {
  Value best = Value::undefined(), bestKey;
  for (const Value &item : call.subject.iterate()) {
    Value key = comparisonKey(item, call[0], call[1]);
    if (bestKey.is(Kind::Absent) || compare(greatest ? ">" : "<", key, bestKey)) {
      best = item;
      bestKey = key;
    }
  }
  return best;
}

Value uniqueFilter(const Call &call) {
  List kept;
  Dict seen;
  for (const Value &item : call.subject.iterate()) {
    seen.set(comparisonKey(item, call[0], call[1]), {});
    if (seen.entries().size() > kept.size())
      kept.push_back(item);
  }
  return {std::move(kept), Kind::Generator};
}

/// The call that `map` or `select` makes for an item: its own arguments, from `first` on.
Call callForItem(const Call &call, const Value &item, size_t first) {
  spend(call.positional.size() + call.named.entries().size());
  return {item, List(call.positional.begin() + first, call.positional.end()), call.named};
}

Value mapFilter(const Call &call) {
  const Value *path = call.positional.empty() ? call.named.find("attribute") : nullptr;
  const Value *fallback = call.named.find("default");
  if (!path && call.positional.empty())
    fault("map needs a filter or an attribute");
  // Each argument may be the name `map` again, and so another level of recursion.
  if (call.positional.size() > 16)
    unsupported("more than 16 arguments of map");
  List mapped;
  for (const Value &item : call.subject.isTrue() ? call.subject.iterate() : List())
    mapped.push_back(
        path ? followPath(item, *path, fallback ? *fallback : Value())
             : callBuiltin(filters(), toUtf8(call[0].text()), callForItem(call, item, 1)));
  return {std::move(mapped), Kind::Generator};
}

Value selectItems(const Call &call, bool byAttribute, bool keepsMatches) {
  if (byAttribute && call.positional.empty())
    fault("the filter needs the name of an attribute");
  List kept;
  for (const Value &item : call.subject.isTrue() ? call.subject.iterate() : List()) {
    Value verdict = byAttribute ? followPath(item, call[0]) : item;
    if (call.positional.size() > byAttribute)
      verdict = callBuiltin(predicates(), toUtf8(call[byAttribute].text()),
                            callForItem(call, verdict, byAttribute + 1));
    if (verdict.isTrue() == keepsMatches)
      kept.push_back(item);
  }
  return {std::move(kept), Kind::Generator};
}

Value joinFilter(const Call &call) {
  Text joined;
  List items = call.subject.iterate();
  for (const Value &item : items) {
    if (&item != items.data() && !call[0].is(Kind::Absent))
      print(joined, call[0]);
    print(joined, followPath(item, call[1]));
  }
  return joined;
}

Value sumFilter(const Call &call) {
  Value sum = call[1].is(Kind::Absent) ? Value::count(0) : call[1];
  for (const Value &item : call.subject.iterate()) {
    // The versions of Python differ in how they round such a sum.
    if (sum.is(Kind::Float))
      unsupported("a sum of floats");
    if (sum.isText())
      sum.failToBe("numbers or lists to sum");
    sum = calculate("+", sum, followPath(item, call[0]));
  }
  return sum;
}

Value reverseFilter(const Call &call) {
  if (call.subject.isText())
    return slice(call.subject, {}, {}, int64_t{-1});
  List items = call.subject.iterate();
  std::ranges::reverse(items);
  return {std::move(items), call.subject.is(Kind::Generator) ? Kind::List : Kind::Generator};
}

Value firstFilter(const Call &call) {
  if (call.subject.isIndexable() && !call.subject.is(Kind::Markup))
    return getItem(call.subject, Value::count(0));
  return getItem(call.subject.iterate(), Value::count(0));
}

Value lastFilter(const Call &call) {
  if (call.subject.is(Kind::Generator))
    call.subject.failToBe("a list");
  return getItem(call.subject.isIndexable() ? call.subject : call.subject.iterate(), int64_t{-1});
}

constexpr Builtin filterTable[] = {
    {"trim", "chars?", trimFilter},
    {"tojson", "ensure_ascii? indent? separators? sort_keys?", jsonFilter},
    {"from_json fromjson", "", parseJsonFilter},
    {"length count", "", [](const Call &call) { return Value::count(call.subject.length()); }},
    {"default d", "default_value? boolean?",
     [](const Call &call) {
       if (!call.subject.is(Kind::Undefined) && (!call[1].isTrue() || call.subject.isTrue()))
         return call.subject;
       return call[0].is(Kind::Absent) ? Value("") : call[0];
     }},
    {"string", "", [](const Call &call) { return toString(call.subject); }},
    {"safe", "",
     [](const Call &call) {
       Text text;
       print(text, call.subject);
       return Value(std::move(text), Kind::Markup);
     }},
    {"escape e", "",
     [](const Call &call) {
       return calculate("+", {Text(), Kind::Markup}, toString(call.subject));
     }},
    {"lower", "", caseFilter<Casing::Lower>},
    {"upper", "", caseFilter<Casing::Upper>},
    {"capitalize", "", caseFilter<Casing::Capitalized>},
    {"title", "", titleFilter},
    {"replace", "old new count?",
     [](const Call &call) -> Value {
       return replace(toString(call.subject).text(), toString(call[0]).text(),
                      toString(call[1]).text(), call[2].isGiven() ? call[2].integer() : -1);
     }},
    {"indent", "width? first? blank?", indentFilter},
    {"format", "*", formatFilter},
    {"int", "default?", intFilter},
    {"float", "default?", floatFilter},
    {"abs", "", absFilter},
    {"list", "", [](const Call &call) -> Value { return call.subject.iterate(); }},
    {"items", "",
     [](const Call &call) {
       return Value(call.subject.is(Kind::Undefined) ? List() : call.subject.dict().pairs(),
                    Kind::Generator);
     }},
    {"first", "", firstFilter},
    {"last", "", lastFilter},
    {"reverse", "", reverseFilter},
    {"join", "d? attribute?", joinFilter},
    {"sum", "attribute? start?", sumFilter},
    {"map", "*", mapFilter},
    {"select", "*", [](const Call &call) { return selectItems(call, false, true); }},
    {"reject", "*", [](const Call &call) { return selectItems(call, false, false); }},
    {"selectattr", "*", [](const Call &call) { return selectItems(call, true, true); }},
    {"rejectattr", "*", [](const Call &call) { return selectItems(call, true, false); }},
    {"sort", "reverse? case_sensitive? attribute?", sortFilter},
    {"dictsort", "case_sensitive? by? reverse?", dictSortFilter},
    {"unique", "case_sensitive? attribute?", uniqueFilter},
    {"min", "case_sensitive? attribute?",
     [](const Call &call) { return findExtreme(call, false); }},
    {"max", "case_sensitive? attribute?", [](const Call &call) { return findExtreme(call, true); }},
};

} // namespace

std::span<const Builtin> filters() { return filterTable; }

} // namespace diecast::chat
