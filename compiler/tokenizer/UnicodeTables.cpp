// Builds Unicode tables from utf8proc. Models were trained on the ids of the tokenizers library,
// so where that follows an older Unicode, these tables do too.

#include "compiler/tokenizer/UnicodeTables.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <utf8proc.h>

namespace diecast::tokenizer {
namespace {

constexpr uint32_t codePointCount = 0x110000;

struct CodePoints {
  uint32_t first;
  uint32_t last;
};

/// The library's NFC is that of Unicode 9. These hold all later marks and decompositions, and no
/// earlier ones.
constexpr CodePoints newerThanLibraryNfc[] = {
    {0x7fd, 0x7fd},     {0x897, 0x8d3},     {0x9fe, 0x9fe},     {0xc3c, 0xc3c},
    {0xd3b, 0xd3c},     {0xeba, 0xeba},     {0x1715, 0x1715},   {0x1abf, 0x1aeb},
    {0x1df6, 0x1dfa},   {0xa82c, 0xa82c},   {0x105c9, 0x105e4}, {0x10d24, 0x10f85},
    {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x11383, 0x113d0}, {0x1145e, 0x1145e},
    {0x11839, 0x11a99}, {0x11d42, 0x1612f}, {0x16d68, 0x16ff1}, {0x1e08f, 0x1e6f5}};

/// Its punctuation is that of Unicode 8.
constexpr CodePoints newerThanLibraryPunctuation[] = {
    {0x61d, 0x61d},     {0x9fd, 0xa76},     {0xc77, 0xc84},     {0x1b4e, 0x1b4f},
    {0x1b7d, 0x1b7f},   {0x2e43, 0x2e5d},   {0x10d6e, 0x10f89}, {0x113d4, 0x1145d},
    {0x11660, 0x116b9}, {0x1183b, 0x11fff}, {0x12ff1, 0x12ff2}, {0x16d6d, 0x16fe2},
    {0x1e5ff, 0x1e95f}};
constexpr CodePoints formerPunctuation[] = {{0x166d, 0x166d}, {0x111c9, 0x111c9}};

/// The joiners, and the circled and squared letters, which Unicode counts as alphabetic.
constexpr CodePoints otherWordCharacters[] = {
    {0x200c, 0x200d}, {0x24b6, 0x24e9}, {0x1f130, 0x1f149}, {0x1f150, 0x1f169}, {0x1f170, 0x1f189}};
constexpr CodePoints controlSpaces[] = {{0x9, 0xd}, {0x85, 0x85}};

bool isAmong(llvm::ArrayRef<CodePoints> ranges, uint32_t character) {
  return llvm::any_of(ranges, [&](CodePoints range) {
    return character >= range.first && character <= range.last;
  });
}

/// `isMember` also gets the character's general category, such as "Nd".
std::vector<uint32_t> buildSet(llvm::function_ref<bool(uint32_t, llvm::StringRef)> isMember) {
  std::vector<uint32_t> flips;
  for (uint32_t character = 0; character < codePointCount; ++character)
    if (isMember(character, utf8proc_category_string(character)) != (flips.size() % 2 == 1))
      flips.push_back(character);
  return flips;
}

using CodePointString = llvm::SmallVector<utf8proc_int32_t, 4>;

CodePointString composeCanonically(CodePointString parts) {
  auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  parts.truncate(utf8proc_normalize_utf32(parts.data(), parts.size(), options));
  return parts;
}

} // namespace

const std::vector<uint32_t> &numericCharacters() {
  static const auto set =
      buildSet([](uint32_t, llvm::StringRef category) { return category[0] == 'N'; });
  return set;
}

const std::vector<uint32_t> &punctuationCharacters() {
  static const auto set = buildSet([](uint32_t character, llvm::StringRef category) {
    if (character < 0x80)
      return llvm::isPunct(static_cast<char>(character));
    return category[0] == 'P' ? !isAmong(newerThanLibraryPunctuation, character)
                              : isAmong(formerPunctuation, character);
  });
  return set;
}

const std::vector<uint32_t> &spaceCharacters() {
  static const auto set = buildSet([](uint32_t character, llvm::StringRef category) {
    return category[0] == 'Z' || isAmong(controlSpaces, character);
  });
  return set;
}

const std::vector<uint32_t> &wordCharacters() {
  static const auto set = buildSet([](uint32_t character, llvm::StringRef category) {
    return category[0] == 'L' || category[0] == 'M' || category == "Nd" || category == "Nl" ||
           category == "Pc" || isAmong(otherWordCharacters, character);
  });
  return set;
}

static NfcTables buildNfcTables() {
  NfcTables tables;
  for (uint32_t character = 0; character < codePointCount; ++character) {
    // Hangul syllables have no entry here, and the runtime composes them by arithmetic.
    const utf8proc_property_t *property = utf8proc_get_property(character);
    bool decomposes = property->decomp_seqindex != UINT16_MAX && property->decomp_type == 0;
    if ((!decomposes && property->combining_class == 0) || isAmong(newerThanLibraryNfc, character))
      continue;

    // No canonical decomposition is longer than four characters.
    CodePointString parts(4);
    parts.truncate(utf8proc_decompose_char(character, parts.data(), parts.size(),
                                           UTF8PROC_DECOMPOSE, nullptr));
    for (uint32_t part : parts)
      tables.decompositions.push_back(
          {character, part, static_cast<uint32_t>(utf8proc_get_property(part)->combining_class)});

    if (parts.size() > 1 && static_cast<uint32_t>(composeCanonically(parts)[0]) == character) {
      uint32_t second = parts.pop_back_val();
      uint32_t first = composeCanonically(parts)[0];
      tables.compositions.push_back({second, first, character});
    }
  }
  llvm::sort(tables.compositions, [](const Composition &left, const Composition &right) {
    return std::pair(left.second, left.first) < std::pair(right.second, right.first);
  });
  return tables;
}

const NfcTables &nfcTables() {
  static const NfcTables tables = buildNfcTables();
  return tables;
}

} // namespace diecast::tokenizer
