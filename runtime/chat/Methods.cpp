// The methods of strings, lists, dicts and loops.
#include "runtime/chat/Builtins.h"
#include "runtime/chat/Operators.h"
#include "runtime/chat/Printing.h"

#include <algorithm>
#include <utility>

namespace diecast::chat {
namespace {

const Text *optionalText(const Value &value) { return value.isGiven() ? &value.text() : nullptr; }

int64_t optionalLimit(const Value &value) { return value.is(Kind::Absent) ? -1 : value.integer(); }

Value listOfTexts(std::vector<Text> texts) {
  List items;
  for (Text &text : texts)
    items.emplace_back(std::move(text));
  return items;
}

template <Ends ends>
Value stripMethod(const Call &call) {
  return strip(call.subject.text(), ends, optionalText(call[0]));
}

template <Casing casing>
Value caseMethod(const Call &call) {
  return changeCase(call.subject.text(), casing);
}

Value splitFromRight(const Call &call) {
  auto reversed = [](TextView text) { return Text(text.rbegin(), text.rend()); };
  Text separator = call[0].isGiven() ? reversed(call[0].text()) : Text();
  spendOnText(separator.size());
  std::vector<Text> parts = split(reversed(call.subject.text()),
                                  call[0].isGiven() ? &separator : nullptr, optionalLimit(call[1]));
  std::ranges::reverse(parts);
  for (Text &part : parts)
    std::ranges::reverse(part);
  return listOfTexts(std::move(parts));
}

/// The part of the subject between a search's optional start and end.
struct Window {
  TextView text;
  size_t start = 0;
  /// If not, even the empty string is not found.
  bool exists = true;

  explicit Window(const Call &call) : text(call.subject.text()) {
    auto size = static_cast<int64_t>(text.size());
    auto bound = [&](const Value &given, int64_t absent) {
      int64_t index = given.isGiven() ? given.integer() : absent;
      return index < 0 ? std::max<int64_t>(index + size, 0) : index;
    };
    start = bound(call[1], 0);
    size_t end = std::min(bound(call[2], size), size);
    exists = start <= end;
    text = exists ? text.substr(start, end - start) : TextView();
  }
};

Value hasAffix(const Call &call, bool atStart) {
  Window window(call);
  List affixes = call[0].is(Kind::Tuple) ? call[0].iterate() : List{call[0]};
  return std::ranges::any_of(affixes, [&](const Value &affix) {
    TextView text = affix.text();
    return window.exists && (atStart ? window.text.starts_with(text) : window.text.ends_with(text));
  });
}

Value locate(const Call &call, bool fromRight, bool mustFind) {
  Window window(call);
  size_t found =
      fromRight ? findLast(window.text, call[0].text()) : findFirst(window.text, call[0].text());
  if (window.exists && found != nowhere)
    return Value::count(window.start + found);
  if (mustFind)
    fault("index finds no such substring");
  return int64_t{-1};
}

Value countSubstrings(const Call &call) {
  Window window(call);
  const Text &part = call[0].text();
  size_t count = 0;
  for (size_t at = 0; window.exists && (at = findFirst(window.text, part, at)) != nowhere; ++count)
    at += std::max<size_t>(part.size(), 1);
  return Value::count(count);
}

Value partition(const Call &call, bool fromRight) {
  TextView text = call.subject.text(), separator = call[0].text();
  if (separator.empty())
    fault("the separator is empty");
  size_t start = fromRight ? findLast(text, separator) : findFirst(text, separator);
  size_t end = start + separator.size();
  if (start == nowhere)
    start = end = fromRight ? 0 : text.size();
  return {List{text.substr(0, start), text.substr(start, end - start), text.substr(end)},
          Kind::Tuple};
}

Value removeAffix(const Call &call, bool atStart) {
  TextView text = call.subject.text(), affix = call[0].text();
  if (atStart ? text.starts_with(affix) : text.ends_with(affix))
    text = text.substr(atStart ? affix.size() : 0, text.size() - affix.size());
  return text;
}

Value joinStrings(const Call &call) {
  Text joined;
  TextView separator;
  for (const Value &item : call[0].iterate()) {
    append(joined, std::exchange(separator, call.subject.text()));
    append(joined, withoutMarkup(item));
  }
  return joined;
}

constexpr Builtin stringMethods[] = {
    {"strip", "chars?", stripMethod<Ends::Both>},
    {"lstrip", "chars?", stripMethod<Ends::Left>},
    {"rstrip", "chars?", stripMethod<Ends::Right>},
    {"lower", "", caseMethod<Casing::Lower>},
    {"upper", "", caseMethod<Casing::Upper>},
    {"capitalize", "", caseMethod<Casing::Capitalized>},
    {"title", "", caseMethod<Casing::Title>},
    {"split", "sep? maxsplit?",
     [](const Call &call) {
       return listOfTexts(
           split(call.subject.text(), optionalText(call[0]), optionalLimit(call[1])));
     }},
    {"rsplit", "sep? maxsplit?", splitFromRight},
    {"splitlines", "keepends?",
     [](const Call &call) {
       return listOfTexts(splitLines(call.subject.text(), call[0].isTrue()));
     }},
    {"startswith", "prefix start? end?", [](const Call &call) { return hasAffix(call, true); }},
    {"endswith", "suffix start? end?", [](const Call &call) { return hasAffix(call, false); }},
    {"removeprefix", "prefix", [](const Call &call) { return removeAffix(call, true); }},
    {"removesuffix", "suffix", [](const Call &call) { return removeAffix(call, false); }},
    {"find", "sub start? end?", [](const Call &call) { return locate(call, false, false); }},
    {"rfind", "sub start? end?", [](const Call &call) { return locate(call, true, false); }},
    {"index", "sub start? end?", [](const Call &call) { return locate(call, false, true); }},
    {"rindex", "sub start? end?", [](const Call &call) { return locate(call, true, true); }},
    {"count", "sub start? end?", countSubstrings},
    {"partition", "sep", [](const Call &call) { return partition(call, false); }},
    {"rpartition", "sep", [](const Call &call) { return partition(call, true); }},
    {"replace", "old new count?",
     [](const Call &call) -> Value {
       return replace(call.subject.text(), call[0].text(), call[1].text(), optionalLimit(call[2]));
     }},
    {"join", "iterable", joinStrings},
    {"format", "*",
     [](const Call &call) -> Value {
       return formatWithBraces(call.subject.text(), call.positional, call.named);
     }},
};

Value indexOfItem(const Call &call) {
  const List &items = call.subject.items();
  for (size_t index = 0; index < items.size(); ++index)
    if (areEqual(items[index], call[0]))
      return Value::count(index);
  fault("index finds no such item");
}

constexpr Builtin listMethods[] = {
    {"index", "value", indexOfItem},
    {"count", "value",
     [](const Call &call) {
       return Value::count(std::ranges::count_if(
           call.subject.items(), [&](const Value &item) { return areEqual(item, call[0]); }));
     }},
    {"copy", "", [](const Call &call) { return call.subject; }},
};

Value valuesOfDict(const Call &call) {
  List values;
  for (const auto &[key, value] : call.subject.dict().entries())
    values.push_back(value);
  return {std::move(values), Kind::View};
}

constexpr Builtin dictMethods[] = {
    {"get", "key default?",
     [](const Call &call) {
       if (contains(call.subject, call[0]))
         return *call.subject.dict().find(call[0]);
       return call[1].is(Kind::Absent) ? Value::none() : call[1];
     }},
    {"items", "", [](const Call &call) { return Value(call.subject.dict().pairs(), Kind::View); }},
    {"keys", "", [](const Call &call) { return Value(call.subject.iterate(), Kind::View); }},
    {"values", "", valuesOfDict},
    {"copy", "", [](const Call &call) { return call.subject; }},
};

constexpr Builtin loopMethods[] = {
    {"cycle", "*",
     [](const Call &call) {
       if (call.positional.empty())
         fault("cycle has nothing to cycle through");
       return call[call.subject.object<Loop>().index % call.positional.size()];
     }},
};

} // namespace

std::span<const Builtin> methods(Kind subject) {
  if (subject == Kind::String)
    return stringMethods;
  if (subject >= Kind::List && subject <= Kind::Range)
    return listMethods;
  if (subject == Kind::Dict)
    return dictMethods;
  return subject == Kind::Loop ? loopMethods : std::span<const Builtin>();
}

Attribute classifyAttribute(Kind subject, std::string_view name) {
  const char *lacking = "", *mutators = "";
  if (subject == Kind::String || subject == Kind::Markup) {
    subject = Kind::String;
    lacking = "casefold center encode expandtabs format_map isalnum isalpha isascii isdecimal "
              "isdigit isidentifier islower isnumeric isprintable isspace istitle isupper ljust "
              "maketrans rjust swapcase translate zfill";
  } else if (subject == Kind::List) {
    mutators = "append clear extend insert pop remove reverse sort";
  } else if (subject == Kind::Dict) {
    lacking = "fromkeys";
    mutators = "clear pop popitem setdefault update";
  } else if (subject == Kind::Loop) {
    lacking = "changed";
  } else if (subject == Kind::Tuple || subject == Kind::Range) {
    return isAmong("index count", name) ? Attribute::Method : Attribute::Missing;
  }
  if (findBuiltin(methods(subject), name) || isAmong(lacking, name))
    return Attribute::Method;
  return isAmong(mutators, name) ? Attribute::Mutator : Attribute::Missing;
}

} // namespace diecast::chat
