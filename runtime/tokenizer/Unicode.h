// UTF-8, character sets, NFC and the byte-level alphabet.
#pragma once

#include "runtime/tokenizer/Format.h"

#include <optional>
#include <string>

namespace diecast::tokenizer {

struct Character {
  enum class State : uint8_t { Valid, Invalid, Unfinished };

  char32_t value = 0;
  /// For a broken character, the bytes that one U+FFFD stands for.
  uint8_t size = 1;
  State state = State::Valid;
};

/// `text` must not be empty.
Character firstCharacter(std::string_view text);
/// `text` must be valid and not empty.
Character lastCharacter(std::string_view text);
/// The size of the longest start of `text` that is valid UTF-8.
size_t validPrefixSize(std::string_view text);
void appendCharacter(std::string &text, char32_t character);

/// `set` is laid out as PatternKind::Set says.
bool setContains(std::span<const uint32_t> set, char32_t character);

std::string toNfc(std::string_view text, std::span<const Decomposition> decompositions,
                  std::span<const Composition> compositions);
/// Whether `text` starts with a whole character that NFC never joins to what comes before.
bool startsNfcRun(std::string_view text, std::span<const Decomposition> decompositions,
                  std::span<const Composition> compositions);

/// Byte-level tokenizers spell each byte as one visible character, such as "Ġ" for a space.
std::string bytesToAlphabet(std::string_view bytes);
/// Gives nothing if `text` has a character outside that alphabet.
std::optional<std::string> alphabetToBytes(std::string_view text);

} // namespace diecast::tokenizer
