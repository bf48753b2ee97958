// What is done with a parsed pattern.
#include "runtime/grammar/Pattern.h"

#include "runtime/grammar/WorkLimit.h"
#include "runtime/tokenizer/Unicode.h"

#include <set>

namespace diecast::grammar {

CharacterSet unionOf(CharacterSet left, const CharacterSet &right) {
  left.insert(left.end(), right.begin(), right.end());
  std::inplace_merge(left.begin(), left.end() - std::ssize(right), left.end());
  CharacterSet merged;
  for (auto [first, last] : left)
    if (!merged.empty() && first <= merged.back().second + 1)
      merged.back().second = std::max(merged.back().second, last);
    else
      merged.emplace_back(first, last);
  return merged;
}

CharacterSet complementOf(const CharacterSet &set) {
  CharacterSet gaps;
  char32_t next = 0;
  for (auto [first, last] : set) {
    if (first > next)
      gaps.emplace_back(next, first - 1);
    next = last + 1;
  }
  if (next <= 0x10ffff)
    gaps.emplace_back(next, 0x10ffff);
  return gaps;
}

CharacterSet differenceOf(const CharacterSet &left, const CharacterSet &right) {
  return complementOf(unionOf(complementOf(left), right));
}

namespace {

constexpr size_t mostSpelledBytes = 16 << 20;

using Positions = std::set<size_t>;

Positions endsOf(const Pattern &pattern, std::u32string_view text, Positions starts);

Positions endsOfRepeat(const Pattern &repeat, std::u32string_view text, Positions starts) {
  // More rounds than characters have empty ones among them, which reach nothing new.
  int64_t least = std::min(repeat.count.least, std::ssize(text) + 1);
  for (int64_t round = 0; round < least; ++round)
    starts = endsOf(repeat.parts[0], text, std::move(starts));
  Positions ends = starts;
  for (int64_t round = repeat.count.least; round < repeat.count.most && !starts.empty(); ++round) {
    starts = endsOf(repeat.parts[0], text, std::move(starts));
    std::erase_if(starts, [&](size_t end) { return !ends.insert(end).second; });
  }
  return ends;
}

/// Where a match can end that begins at any of `starts`.
Positions endsOf(const Pattern &pattern, std::u32string_view text, Positions starts) {
  WorkLimit::check();
  Positions ends;
  switch (pattern.kind) {
  case Pattern::Kind::Set:
    for (size_t start : starts) {
      WorkLimit::check();
      if (start < text.size() && std::ranges::any_of(
                                     pattern.set,
                                     [&](auto range) {
                                       return range.first <= text[start] &&
                                              text[start] <= range.second;
                                     }))
        ends.insert(start + 1);
    }
    break;
  case Pattern::Kind::Sequence:
    for (const Pattern &part : pattern.parts)
      starts = endsOf(part, text, std::move(starts));
    return starts;
  case Pattern::Kind::Choice:
    for (const Pattern &part : pattern.parts)
      ends.merge(endsOf(part, text, starts));
    break;
  case Pattern::Kind::Repeat:
    return endsOfRepeat(pattern, text, std::move(starts));
  case Pattern::Kind::Start:
  case Pattern::Kind::End:
    if (size_t edge = pattern.kind == Pattern::Kind::Start ? 0 : text.size(); starts.contains(edge))
      ends.insert(edge);
  }
  return ends;
}

bool hasPart(const Pattern &pattern, Pattern::Kind kind) {
  return pattern.kind == kind || std::ranges::any_of(pattern.parts, [&](const Pattern &part) {
           return hasPart(part, kind);
         });
}

/// Drops the anchors at one edge of the pattern, and pads the branches that have none.
void openEdge(Pattern &pattern, Pattern::Kind anchor, bool pads) {
  bool isStart = anchor == Pattern::Kind::Start;
  if (pattern.kind == Pattern::Kind::Choice && hasPart(pattern, anchor)) {
    for (Pattern &part : pattern.parts)
      openEdge(part, anchor, pads);
    return;
  }
  if (pattern.kind != Pattern::Kind::Sequence)
    pattern = {Pattern::Kind::Sequence, {}, {std::move(pattern)}};
  std::vector<Pattern> &parts = pattern.parts;
  auto edge = isStart || parts.empty() ? parts.begin() : parts.end() - 1;
  if (!parts.empty() && edge->kind == anchor) {
    parts.erase(edge);
  } else if (!parts.empty() && edge->kind == Pattern::Kind::Choice && hasPart(*edge, anchor)) {
    openEdge(*edge, anchor, pads);
  } else if (pads) {
    Pattern any{Pattern::Kind::Set, complementOf({})};
    parts.insert(isStart ? parts.begin() : parts.end(), {Pattern::Kind::Repeat, {}, {any}});
  }
}

Bounds lengthOf(const Pattern &pattern) {
  auto capped = [](int64_t least, int64_t most) {
    return Bounds{std::min(least, Bounds::unbounded), std::min(most, Bounds::unbounded)};
  };
  if (pattern.kind == Pattern::Kind::Set)
    return {1, 1};
  Bounds all = pattern.kind == Pattern::Kind::Choice ? Bounds{Bounds::unbounded, 0} : Bounds{0, 0};
  for (const Pattern &part : pattern.parts) {
    Bounds each = lengthOf(part);
    if (pattern.kind == Pattern::Kind::Choice)
      all = {std::min(all.least, each.least), std::max(all.most, each.most)};
    else if (pattern.kind == Pattern::Kind::Repeat)
      all = capped(each.least * pattern.count.least, each.most * pattern.count.most);
    else
      all = capped(all.least + each.least, all.most + each.most);
  }
  return all;
}

/// The sets that the first characters of a text must be in.
std::vector<const CharacterSet *> fixedStartOf(const Pattern &pattern) {
  std::vector<const CharacterSet *> sets;
  if (pattern.kind != Pattern::Kind::Sequence || pattern.parts.empty() ||
      pattern.parts[0].kind != Pattern::Kind::Start)
    return sets;
  for (const Pattern &part : std::span(pattern.parts).subspan(1)) {
    bool repeats = part.kind == Pattern::Kind::Repeat && part.count.least > 0;
    const Pattern *first = repeats ? &part.parts[0] : &part;
    if (first->kind == Pattern::Kind::Set)
      sets.push_back(&first->set);
    if (part.kind != Pattern::Kind::Set)
      break;
  }
  return sets;
}

std::string spellCharacter(char32_t character, bool isEbnf) {
  if (character < 0x80 && std::isalnum(static_cast<int>(character)))
    return {static_cast<char>(character)};
  char text[16];
  auto value = static_cast<unsigned>(character);
  if (character <= 0xffff)
    std::snprintf(text, sizeof(text), "\\u%04x", value);
  else
    std::snprintf(text, sizeof(text), isEbnf ? "\\U%08x" : "\\u{%x}", value);
  return text;
}

std::string spellSet(const CharacterSet &set, bool isEbnf) {
  if (set.size() == 1 && set[0].first == set[0].second) {
    std::string character = spellCharacter(set[0].first, isEbnf);
    return isEbnf ? concat('"', character, '"') : character;
  }
  // XGrammar turns an escaped ^ into a bare one, so it must not come first.
  std::string text = set[0].first == '^' ? "[" + spellCharacter(set.back().second, isEbnf) : "[";
  for (auto [first, last] : set)
    text +=
        spellCharacter(first, isEbnf) + (first == last ? "" : "-" + spellCharacter(last, isEbnf));
  return text + "]";
}

std::string spell(const Pattern &pattern, bool isEbnf) {
  WorkLimit::check();
  if (pattern.kind == Pattern::Kind::Set)
    return spellSet(pattern.set, isEbnf);
  if (pattern.parts.empty())
    return isEbnf ? "\"\"" : "";
  std::string text;
  for (const Pattern &part : pattern.parts) {
    if (&part != pattern.parts.data())
      text += pattern.kind == Pattern::Kind::Choice ? "|" : isEbnf ? " " : "";
    text += spell(part, isEbnf);
  }
  if (text.size() > mostSpelledBytes)
    refuse("its counts make it too large");
  if (pattern.kind != Pattern::Kind::Repeat)
    return pattern.kind == Pattern::Kind::Choice ? "(" + text + ")" : text;
  if (pattern.parts[0].kind != Pattern::Kind::Set)
    text = "(" + text + ")";
  auto [least, most] = pattern.count;
  // XGrammar's automata for ? and {N,} match too much if the part starts or ends with a loop.
  if (most != Bounds::unbounded)
    return concat(text, "{", least, ",", most, "}");
  if (least <= 1 || isEbnf)
    return text + (least == 0 ? "*" : least == 1 ? "+" : concat("{", least, ",}"));
  return concat("(", text, "{", least, "}", text, "*)");
}

} // namespace

bool isFoundIn(const Pattern &pattern, std::string_view text) {
  std::u32string characters;
  Positions starts = {0};
  for (tokenizer::Character next; !text.empty(); text.remove_prefix(next.size)) {
    next = tokenizer::firstCharacter(text);
    characters += next.value;
    starts.insert(characters.size());
  }
  return !endsOf(pattern, characters, std::move(starts)).empty();
}

Pattern withoutAnchors(Pattern pattern, bool pads) {
  openEdge(pattern, Pattern::Kind::Start, pads && hasPart(pattern, Pattern::Kind::End));
  openEdge(pattern, Pattern::Kind::End, pads);
  if (hasPart(pattern, Pattern::Kind::Start) || hasPart(pattern, Pattern::Kind::End))
    refuse("^ and $ are supported only at the start and the end");
  return pattern;
}

std::optional<Pattern> withoutCharacters(Pattern pattern, const CharacterSet &banned) {
  if (pattern.kind == Pattern::Kind::Set) {
    // Surrogates are no characters.
    pattern.set = differenceOf(pattern.set, unionOf(banned, {{0xd800, 0xdfff}}));
    return pattern.set.empty() ? std::nullopt : std::optional(std::move(pattern));
  }
  std::vector<Pattern> parts = std::exchange(pattern.parts, {});
  for (Pattern &part : parts)
    if (auto kept = withoutCharacters(std::move(part), banned))
      pattern.parts.push_back(std::move(*kept));
  if (pattern.parts.size() == parts.size() ||
      (pattern.kind == Pattern::Kind::Choice && !pattern.parts.empty()))
    return pattern;
  if (pattern.kind == Pattern::Kind::Repeat && pattern.count.least == 0)
    return Pattern();
  return std::nullopt;
}

std::optional<Pattern> withLength(Pattern pattern, Bounds length) {
  if (length.contains(lengthOf(pattern)))
    return pattern;
  if (pattern.kind == Pattern::Kind::Repeat) {
    Bounds each = lengthOf(pattern.parts[0]);
    if (each.least != each.most || each.least == 0)
      return std::nullopt;
    Bounds &count = pattern.count;
    count.least = std::max(count.least, (length.least + each.least - 1) / each.least);
    if (length.most != Bounds::unbounded)
      count.most = std::min(count.most, length.most / each.least);
    return count.least <= count.most ? std::optional(std::move(pattern)) : std::nullopt;
  }
  if (pattern.kind != Pattern::Kind::Sequence)
    return std::nullopt;

  Pattern *varying = nullptr;
  for (Pattern &part : pattern.parts) {
    Bounds each = lengthOf(part);
    if (each.least != each.most && std::exchange(varying, &part))
      return std::nullopt;
    if (each.least == each.most)
      length = {std::max<int64_t>(length.least - each.least, 0),
                length.most == Bounds::unbounded ? length.most : length.most - each.least};
  }
  auto fitted = varying && length.most >= 0 ? withLength(*varying, length) : std::nullopt;
  if (!fitted)
    return std::nullopt;
  *varying = std::move(*fitted);
  return pattern;
}

bool mayOverlap(const Pattern &left, const Pattern &right) {
  auto lefts = fixedStartOf(left);
  auto rights = fixedStartOf(right);
  for (size_t index = 0; index < std::min(lefts.size(), rights.size()); ++index)
    if (differenceOf(*lefts[index], *rights[index]) == *lefts[index])
      return false;
  return true;
}

std::string spellAsRegex(const Pattern &pattern) { return spell(pattern, /*isEbnf=*/false); }
std::string spellAsEbnf(const Pattern &pattern) { return spell(pattern, /*isEbnf=*/true); }

} // namespace diecast::grammar
