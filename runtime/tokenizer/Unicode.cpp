// UTF-8, character sets, NFC and the byte-level alphabet.

#include "runtime/tokenizer/Unicode.h"

#include <algorithm>
#include <vector>

namespace diecast::tokenizer {

Character firstCharacter(std::string_view text) {
  uint8_t lead = text[0];
  if (lead < 0x80)
    return {lead};
  if (lead < 0xc2 || lead > 0xf4)
    return {0, 1, Character::State::Invalid};
  uint8_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  // The range of the second byte rules out overlong forms, surrogates and values past U+10FFFF.
  uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  char32_t value = lead & (0x7f >> size);
  for (uint8_t index = 1; index < size; ++index, low = 0x80, high = 0xbf) {
    if (index == text.size())
      return {0, index, Character::State::Unfinished};
    uint8_t byte = text[index];
    if (byte < low || byte > high)
      return {0, index, Character::State::Invalid};
    value = value << 6 | (byte & 0x3f);
  }
  return {value, size};
}

Character lastCharacter(std::string_view text) {
  size_t start = text.size() - 1;
  while ((text[start] & 0xc0) == 0x80)
    --start;
  return firstCharacter(text.substr(start));
}

size_t validPrefixSize(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    Character character = firstCharacter(text.substr(size));
    if (character.state != Character::State::Valid)
      break;
    size += character.size;
  }
  return size;
}

void appendCharacter(std::string &text, char32_t character) {
  if (character < 0x80) {
    text += static_cast<char>(character);
    return;
  }
  int trailing = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xff80 >> trailing | character >> 6 * trailing);
  while (trailing-- > 0)
    text += static_cast<char>(0x80 | (character >> 6 * trailing & 0x3f));
}

bool setContains(std::span<const uint32_t> set, char32_t character) {
  return (std::ranges::upper_bound(set, uint32_t{character}) - set.begin()) % 2 == 1;
}

namespace {

/// No character below this is changed by NFC or composes with the one before it.
constexpr char32_t firstCombiningMark = 0x300;

struct ClassedCharacter {
  char32_t value;
  uint8_t combiningClass;
};

/// Hangul syllables stay whole: composing would only put them together again.
std::vector<ClassedCharacter> decompose(std::string_view text,
                                        std::span<const Decomposition> decompositions) {
  std::vector<ClassedCharacter> result;
  while (!text.empty()) {
    Character character = firstCharacter(text);
    text.remove_prefix(character.size);
    auto entry = character.size == 1
                     ? decompositions.end()
                     : std::ranges::lower_bound(decompositions, uint32_t{character.value}, {},
                                                &Decomposition::character);
    size_t before = result.size();
    for (; entry != decompositions.end() && entry->character == character.value; ++entry)
      result.push_back({entry->part, static_cast<uint8_t>(entry->combiningClass)});
    if (result.size() == before)
      result.push_back({character.value, 0});
  }
  for (auto run = result.begin(); run != result.end();) {
    auto end = std::ranges::find(run + 1, result.end(), 0, &ClassedCharacter::combiningClass);
    if (end - run > 1)
      std::ranges::stable_sort(run, end, {}, &ClassedCharacter::combiningClass);
    run = end;
  }
  return result;
}

std::optional<char32_t> compose(uint32_t first, uint32_t second,
                                std::span<const Composition> compositions) {
  if (second < firstCombiningMark)
    return std::nullopt;
  // Hangul composes by arithmetic: a leading consonant takes a vowel, then a trailing consonant.
  constexpr uint32_t leads = 0x1100, vowels = 0x1161, trails = 0x11a7, syllables = 0xac00;
  constexpr uint32_t leadCount = 19, vowelCount = 21, trailCount = 28;
  if (first - leads < leadCount && second - vowels < vowelCount)
    return syllables + ((first - leads) * vowelCount + second - vowels) * trailCount;
  if (first - syllables < leadCount * vowelCount * trailCount &&
      (first - syllables) % trailCount == 0 && second > trails && second < trails + trailCount)
    return first + second - trails;

  auto key = [](const Composition &entry) { return std::pair(entry.second, entry.first); };
  auto entry = std::ranges::lower_bound(compositions, std::pair(second, first), {}, key);
  if (entry == compositions.end() || key(*entry) != std::pair(second, first))
    return std::nullopt;
  return entry->composed;
}

/// Visible Latin-1 characters stand for themselves, and the other bytes count up from U+0100.
struct Alphabet {
  std::array<char16_t, 256> characters = {};
  std::array<int16_t, 0x144> bytes = {};

  constexpr Alphabet() {
    bytes.fill(-1);
    char16_t next = 0x100;
    for (int16_t byte = 0; byte < 256; ++byte) {
      bool visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      characters[byte] = visible ? byte : next++;
      bytes[characters[byte]] = byte;
    }
  }
};
constexpr Alphabet alphabet;

} // namespace

std::string toNfc(std::string_view text, std::span<const Decomposition> decompositions,
                  std::span<const Composition> compositions) {
  constexpr uint8_t firstMarkLeadByte = 0xc0 | firstCombiningMark >> 6;
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < firstMarkLeadByte; }))
    return std::string(text);

  std::vector<ClassedCharacter> composed;
  std::optional<size_t> starter;
  for (ClassedCharacter next : decompose(text, decompositions)) {
    bool reachesStarter = starter && (*starter + 1 == composed.size() ||
                                      composed.back().combiningClass < next.combiningClass);
    if (reachesStarter) {
      if (auto pair = compose(composed[*starter].value, next.value, compositions)) {
        composed[*starter].value = *pair;
        continue;
      }
    }
    if (next.combiningClass == 0)
      starter = composed.size();
    composed.push_back(next);
  }
  std::string result;
  for (ClassedCharacter character : composed)
    appendCharacter(result, character.value);
  return result;
}

bool startsNfcRun(std::string_view text, std::span<const Decomposition> decompositions,
                  std::span<const Composition> compositions) {
  Character character = firstCharacter(text);
  if (character.state != Character::State::Valid)
    return false;
  ClassedCharacter first = decompose(text.substr(0, character.size), decompositions).front();
  bool isHangulLetter = first.value >= 0x1100 && first.value < 0x1200;
  return first.combiningClass == 0 && !isHangulLetter &&
         !std::ranges::binary_search(compositions, uint32_t{first.value}, {}, &Composition::second);
}

std::string bytesToAlphabet(std::string_view bytes) {
  std::string text;
  for (uint8_t byte : bytes)
    appendCharacter(text, alphabet.characters[byte]);
  return text;
}

std::optional<std::string> alphabetToBytes(std::string_view text) {
  std::string bytes;
  while (!text.empty()) {
    Character character = firstCharacter(text);
    if (character.value >= alphabet.bytes.size() || alphabet.bytes[character.value] < 0)
      return std::nullopt;
    bytes += static_cast<char>(alphabet.bytes[character.value]);
    text.remove_prefix(character.size);
  }
  return bytes;
}

} // namespace diecast::tokenizer
