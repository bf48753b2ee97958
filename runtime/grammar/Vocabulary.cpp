// Sorts the tokens by where in a character they may begin.
#include "runtime/grammar/Vocabulary.h"

namespace diecast::grammar {

/// Table 3-7 of the Unicode standard.
static Utf8State advanceByByte(Utf8State state, uint8_t byte) {
  using enum Utf8State;
  auto within = [&](int least, int most, Utf8State next) {
    return least <= byte && byte <= most ? next : Invalid;
  };
  switch (state) {
  case Whole:
    if (byte < 0xe0)
      return byte < 0x80 ? Whole : within(0xc2, 0xdf, LacksOne);
    if (byte < 0xf0)
      return byte == 0xe0 ? AfterE0 : byte == 0xed ? AfterED : LacksTwo;
    return byte == 0xf0 ? AfterF0 : byte == 0xf4 ? AfterF4 : within(0xf1, 0xf3, LacksThree);
  case LacksOne:
    return within(0x80, 0xbf, Whole);
  case LacksTwo:
    return within(0x80, 0xbf, LacksOne);
  case LacksThree:
    return within(0x80, 0xbf, LacksTwo);
  case AfterE0:
    return within(0xa0, 0xbf, LacksOne);
  case AfterED:
    return within(0x80, 0x9f, LacksOne);
  case AfterF0:
    return within(0x90, 0xbf, LacksTwo);
  case AfterF4:
    return within(0x80, 0x8f, LacksTwo);
  case Invalid:
    break;
  }
  return Invalid;
}

Utf8State stateAfter(Utf8State state, std::string_view bytes) {
  for (size_t index = 0; index < bytes.size() && state != Utf8State::Invalid; ++index)
    state = advanceByByte(state, bytes[index]);
  return state;
}

Vocabulary::Vocabulary(const tokenizer::Tokenizer &tokenizer, int64_t size,
                       std::span<const int64_t> eosIds)
    : spellings(size), eosIds(eosIds.begin(), eosIds.end()) {
  ordinary.fill(TokenSet((size + 31) / 32));
  tokenizer::StreamDecoder decoder(tokenizer);
  for (int32_t id = 0; id < size; ++id) {
    if (std::ranges::count(eosIds, id) != 0) {
      addToken(ordinary[static_cast<size_t>(Utf8State::Whole)], id);
      continue;
    }
    spellings[id] = tokenizer.bytesOf(id);
    if (!decoder.skippedSpelling(id).empty())
      specialIds.emplace(spellings[id], id);
    else if (!spellings[id].empty())
      for (size_t state = 0; state < ordinary.size(); ++state)
        if (stateAfter(static_cast<Utf8State>(state), spellings[id]) != Utf8State::Invalid)
          addToken(ordinary[state], id);
  }
}

} // namespace diecast::grammar
