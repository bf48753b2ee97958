// Regular expressions, as ECMA-262 spells them, without what no finite automaton can match.
//
// XGrammar skips an anchor or a lookahead that it cannot follow, and reads a schema's pattern as if
// it were anchored. So a pattern is parsed here, and given to it in a form with only one reading.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace diecast::grammar {

/// Inclusive ranges of code points, in order and apart.
using CharacterSet = std::vector<std::pair<char32_t, char32_t>>;

CharacterSet unionOf(CharacterSet left, const CharacterSet &right);
CharacterSet complementOf(const CharacterSet &set);
CharacterSet differenceOf(const CharacterSet &left, const CharacterSet &right);

/// Inclusive bounds on a count.
struct Bounds {
  static constexpr int64_t unbounded = INT32_MAX;

  int64_t least = 0;
  int64_t most = unbounded;

  bool contains(Bounds other) const { return least <= other.least && other.most <= most; }
};

struct Pattern {
  enum class Kind : uint8_t { Set, Sequence, Choice, Repeat, Start, End };

  Kind kind = Kind::Sequence;
  CharacterSet set = {};
  std::vector<Pattern> parts = {};
  /// Of a Repeat's one part.
  Bounds count = {};
};

/// Refuses with the reason, such as "a lookahead is not supported".
Pattern parsePattern(std::string_view text);

/// Whether the pattern matches anywhere in the text, as a schema's does.
bool isFoundIn(const Pattern &pattern, std::string_view text);
/// Whether both might be found in one text. It looks only as far as both have a fixed start.
bool mayOverlap(const Pattern &left, const Pattern &right);

/// A pattern without anchors, for whole texts. With `pads`, any text may follow a match that is not
/// tied to the end, and come before one that is tied only to the end. Refuses an anchor elsewhere.
Pattern withoutAnchors(Pattern pattern, bool pads);

// These take a pattern without anchors.

/// The matches that have none of these characters, if there are any.
std::optional<Pattern> withoutCharacters(Pattern pattern, const CharacterSet &banned);
/// The matches of such a length, if changing one count leaves exactly those.
std::optional<Pattern> withLength(Pattern pattern, Bounds length);

std::string spellAsRegex(const Pattern &pattern);
std::string spellAsEbnf(const Pattern &pattern);

} // namespace diecast::grammar
