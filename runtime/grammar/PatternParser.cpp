// A recursive descent over a regular expression.
#include "runtime/grammar/Limits.h"
#include "runtime/grammar/Pattern.h"
#include "runtime/grammar/WorkLimit.h"
#include "runtime/tokenizer/Unicode.h"

#include <charconv>

namespace diecast::grammar {
namespace {

/// Engines differ on whether \d, \w and \s take certain characters. Those are in neither a class
/// nor its negation here, so that an answer matches under any of them.
struct CharacterClass {
  CharacterSet surely = {};
  CharacterSet possibly = surely;

  CharacterClass negated() const { return {complementOf(possibly), complementOf(surely)}; }
  bool isSingle() const { return possibly.size() == 1 && possibly[0].first == possibly[0].second; }
};

CharacterClass single(char32_t character) { return {{{character, character}}}; }

CharacterClass asciiClass(const CharacterSet &set) {
  return {set, unionOf(set, {{0x80, 0x10ffff}})};
}

CharacterClass spaceClass() {
  CharacterSet set = {{9, 13},          {' ', ' '},       {0xa0, 0xa0},
                      {0x1680, 0x1680}, {0x2000, 0x200a}, {0x2028, 0x2029},
                      {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}};
  return {set, unionOf(set, {{0x1c, 0x1f}, {0x85, 0x85}, {0xfeff, 0xfeff}})};
}

class PatternParser {
public:
  explicit PatternParser(std::string_view text) : rest(text) {}

  Pattern parse() {
    Pattern pattern = choice(0);
    if (!rest.empty())
      refuse("a ) has no (");
    return pattern;
  }

private:
  bool take(std::string_view start) {
    bool isThere = rest.starts_with(start);
    rest.remove_prefix(isThere ? start.size() : 0);
    return isThere;
  }

  char32_t takeCharacter() {
    if (rest.empty())
      refuse("it ends within a class or an escape");
    tokenizer::Character character = tokenizer::firstCharacter(rest);
    if (character.state != tokenizer::Character::State::Valid)
      refuse("it is not UTF-8");
    rest.remove_prefix(character.size);
    return character.value;
  }

  /// Of at most `digits` digits.
  std::optional<uint32_t> takeNumber(int base, size_t digits) {
    uint32_t value = 0;
    std::string_view number = rest.substr(0, digits);
    auto [end, error] = std::from_chars(number.begin(), number.end(), value, base);
    rest.remove_prefix(end - number.begin());
    return error == std::errc() ? std::optional(value) : std::nullopt;
  }

  Pattern choice(size_t depth) {
    if (depth > mostNesting)
      refuse("its groups are nested more than ", mostNesting, " deep");
    Pattern choice{Pattern::Kind::Choice};
    do
      choice.parts.push_back(sequence(depth));
    while (take("|"));
    return choice.parts.size() == 1 ? std::move(choice.parts[0]) : choice;
  }

  Pattern sequence(size_t depth) {
    Pattern sequence;
    while (!rest.empty() && rest[0] != '|' && rest[0] != ')') {
      WorkLimit::check();
      Pattern part = atom(depth);
      if (std::optional<Bounds> count = takeCount()) {
        // Whether a repeat is lazy does not change what it can match.
        take("?");
        sequence.parts.push_back({Pattern::Kind::Repeat, {}, {std::move(part)}, *count});
      } else if (part.kind == Pattern::Kind::Sequence) {
        std::ranges::move(part.parts, std::back_inserter(sequence.parts));
      } else {
        sequence.parts.push_back(std::move(part));
      }
    }
    return sequence;
  }

  /// A brace that starts no count is a character.
  std::optional<Bounds> takeCount() {
    if (take("*"))
      return Bounds{};
    if (take("+"))
      return Bounds{1};
    if (take("?"))
      return Bounds{0, 1};
    std::string_view before = rest;
    if (!take("{"))
      return std::nullopt;
    std::optional<uint32_t> least = takeNumber(10, 9);
    bool isRange = take(",");
    std::optional<uint32_t> most = isRange ? takeNumber(10, 9) : least;
    if ((least || isRange) && take("}")) {
      if (!least || (most && *most < *least))
        refuse("a count must be {N}, {N,} or {N,M} with M at least N");
      return Bounds{*least, most ? *most : Bounds::unbounded};
    }
    if (!rest.empty() && std::isdigit(static_cast<unsigned char>(rest[0])))
      refuse("a count is too large");
    rest = before;
    return std::nullopt;
  }

  Pattern atom(size_t depth) {
    if (takeCount())
      refuse("a count follows nothing that can be repeated");
    if (take("^") || take("\\A"))
      return {Pattern::Kind::Start};
    if (take("$") || take("\\Z") || take("\\z"))
      return {Pattern::Kind::End};
    if (take("("))
      return group(depth);
    if (take("."))
      return {Pattern::Kind::Set, complementOf({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})};
    return {Pattern::Kind::Set, (take("[") ? bracket() : item()).surely};
  }

  Pattern group(size_t depth) {
    if (take("?=") || take("?!") || take("?<=") || take("?<!"))
      refuse("a lookahead or lookbehind is not supported");
    if (take("?<") || take("?P<"))
      while (takeCharacter() != '>')
        ;
    else if (!take("?:") && take("?"))
      refuse("flags and special groups are not supported");
    Pattern inner = choice(depth + 1);
    if (!take(")"))
      refuse("a ( has no )");
    return inner;
  }

  CharacterClass bracket() {
    bool isNegated = take("^");
    if (rest.starts_with("]"))
      refuse("a ] at the start of a class needs a backslash");
    CharacterClass all;
    while (!take("]")) {
      WorkLimit::check();
      if (rest.starts_with("[:") && rest.find(":]") < 10)
        refuse("a class such as [:alpha:] is not supported");
      CharacterClass next = item();
      if (next.isSingle() && !rest.starts_with("-]") && take("-")) {
        CharacterClass last = item();
        if (!last.isSingle() || last.surely < next.surely)
          refuse("a range of characters must go from one to a later one");
        next = {{{next.surely[0].first, last.surely[0].first}}};
      }
      all = {unionOf(all.surely, next.surely), unionOf(all.possibly, next.possibly)};
    }
    return isNegated ? all.negated() : all;
  }

  /// A character or an escape.
  CharacterClass item() {
    if (!take("\\"))
      return single(takeCharacter());
    char32_t letter = takeCharacter();
    if (letter >= 0x80 || !std::isalnum(static_cast<int>(letter)))
      return single(letter);
    auto signedBy = [&](const CharacterClass &named) {
      return letter < 'a' ? named.negated() : named;
    };
    switch (letter) {
    case 'd':
    case 'D':
      return signedBy(asciiClass({{'0', '9'}}));
    case 'w':
    case 'W':
      return signedBy(asciiClass({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}));
    case 's':
    case 'S':
      return signedBy(spaceClass());
    case 'x':
      return single(hexadecimal(2));
    case 'u':
      return single(unicodeEscape());
    }
    size_t control = std::string_view("tnvfr").find(static_cast<char>(letter));
    if (control == std::string_view::npos)
      refuse("\\", static_cast<char>(letter), " is not supported");
    return single('\t' + control);
  }

  char32_t hexadecimal(size_t digits) {
    size_t before = rest.size();
    std::optional<uint32_t> value = takeNumber(16, digits);
    if (!value || before - rest.size() != digits)
      refuse("an escape lacks its ", digits, " hexadecimal digits");
    return *value;
  }

  char32_t unicodeEscape() {
    if (take("{")) {
      std::optional<uint32_t> value = takeNumber(16, 6);
      if (!value || *value > 0x10ffff || !take("}"))
        refuse("\\u{...} names no character");
      return *value;
    }
    char32_t high = hexadecimal(4);
    std::string_view before = rest;
    if (high >> 10 == 0xd800 >> 10 && take("\\u"))
      if (char32_t low = hexadecimal(4); low >> 10 == 0xdc00 >> 10)
        return 0x10000 + ((high & 0x3ff) << 10) + (low & 0x3ff);
    rest = before;
    return high;
  }

  std::string_view rest;
};

} // namespace

Pattern parsePattern(std::string_view text) { return PatternParser(text).parse(); }

} // namespace diecast::grammar
