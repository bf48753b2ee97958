// A model's tokens as a grammar sees them.
#pragma once

#include "runtime/tokenizer/Tokenizer.h"

#include <algorithm>
#include <array>
#include <map>

namespace diecast::grammar {

/// A bit for each token, from the lowest bit of the first word on.
using TokenSet = std::vector<uint32_t>;

inline bool isEmpty(std::span<const uint32_t> set) {
  return std::ranges::all_of(set, [](uint32_t word) { return word == 0; });
}
inline bool hasToken(std::span<const uint32_t> set, int64_t id) {
  return (set[id / 32] >> id % 32 & 1) != 0;
}
inline void addToken(std::span<uint32_t> set, int64_t id) { set[id / 32] |= 1u << id % 32; }
inline void removeToken(std::span<uint32_t> set, int64_t id) { set[id / 32] &= ~(1u << id % 32); }

/// Which bytes may come next in UTF-8. XGrammar's automata also take surrogates and overlong forms,
/// each of which would reach the user as several U+FFFD.
enum class Utf8State : uint8_t {
  Whole,
  LacksOne,
  LacksTwo,
  LacksThree,
  AfterE0,
  AfterED,
  AfterF0,
  AfterF4,
  Invalid
};

Utf8State stateAfter(Utf8State state, std::string_view bytes);

struct Vocabulary {
  /// Of the ids below `size`.
  Vocabulary(const tokenizer::Tokenizer &tokenizer, int64_t size, std::span<const int64_t> eosIds);

  /// Empty for an EOS, and for an id that names no token.
  std::vector<std::string> spellings;
  std::vector<int32_t> eosIds;
  /// The other special tokens.
  std::map<std::string, int32_t> specialIds;
  /// For each state but the last, the tokens that are valid in it and are not among those.
  std::array<TokenSet, static_cast<size_t>(Utf8State::Invalid)> ordinary;
};

} // namespace diecast::grammar
