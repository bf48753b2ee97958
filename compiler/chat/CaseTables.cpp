// Builds the tables from utf8proc. It has only the mappings of one character to one, so the others,
// such as ß to SS, are derived from its case folding.
#include "compiler/chat/CaseTables.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <utf8proc.h>

namespace diecast::chat {
namespace {

using Characters = llvm::SmallVector<utf8proc_int32_t, 4>;
using Table = UnicodeTables::Table;

constexpr int32_t iotaSubscript = 0x345, smallIota = 0x3b9, dottedCapitalI = 0x130;

bool isWithinWords(int32_t character) {
  return llvm::is_contained({0x27, 0x2e, 0x3a, 0xb7, 0x387, 0x55f, 0x5f4, 0x2018, 0x2019, 0x2024,
                             0x2027, 0xfe13, 0xfe52, 0xfe55, 0xff07, 0xff0e, 0xff1a},
                            character);
}

bool isMember(Table set, int32_t character, llvm::StringRef category) {
  switch (set) {
  case Table::Printable:
    return character == ' ' || (category[0] != 'C' && category[0] != 'Z');
  case Table::Cased:
    // Modifier letters, numerals and circled letters have case too.
    return category == "Lu" || category == "Ll" || category == "Lt" || character == 0xaa ||
           character == 0xba || utf8proc_toupper(character) != character ||
           utf8proc_tolower(character) != character;
  case Table::CaseIgnorable:
    return llvm::is_contained({"Mn", "Me", "Cf", "Lm", "Sk"}, category) || isWithinWords(character);
  default:
    return category == "Nd";
  }
}

Characters mapCase(Table mapping, int32_t character, llvm::StringRef category) {
  Characters folded(4);
  folded.truncate(
      utf8proc_decompose_char(character, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr));
  if (mapping == Table::Lower)
    return character == dottedCapitalI ? folded : Characters{utf8proc_tolower(character)};
  if (folded.size() == 1 || category == "Lu")
    return {mapping == Table::Upper ? utf8proc_toupper(character) : utf8proc_totitle(character)};

  // In title case, a Greek iota stays a subscript.
  if (mapping == Table::Title && folded.back() == smallIota) {
    if (category == "Lt" || utf8proc_totitle(character) != character)
      return {utf8proc_totitle(character)};
    folded.back() = iotaSubscript;
  }
  bool sawLetter = false;
  for (int32_t &part : folded) {
    int32_t upper = utf8proc_toupper(part);
    if (upper != part && (!std::exchange(sawLetter, true) || mapping == Table::Upper))
      part = upper;
  }
  return folded;
}

UnicodeTables buildTables() {
  UnicodeTables result, targets;
  const utf8proc_property_t *previous = nullptr;
  for (int32_t character = 0; character < 0x110000; ++character) {
    // Whole planes share one property, and none of their characters has case.
    if (const utf8proc_property_t *property = utf8proc_get_property(character);
        std::exchange(previous, property) == property && character > 0xffff)
      continue;
    llvm::StringRef category = utf8proc_category_string(character);
    for (Table set : {Table::Printable, Table::Cased, Table::CaseIgnorable, Table::Digits})
      if (isMember(set, character, category) != (result.tables[set].size() % 2 == 1))
        result.tables[set].push_back(character);
    if (!isMember(Table::Cased, character, category))
      continue;
    for (Table mapping : {Table::Lower, Table::Upper, Table::Title}) {
      Characters parts = mapCase(mapping, character, category);
      if (parts == Characters{character})
        continue;
      result.tables[mapping].insert(result.tables[mapping].end(), parts.size(), character);
      llvm::append_range(targets.tables[mapping], parts);
    }
  }
  for (Table mapping : {Table::Lower, Table::Upper, Table::Title})
    llvm::append_range(result.tables[mapping], targets.tables[mapping]);
  return result;
}

} // namespace

const UnicodeTables &pythonUnicodeTables() {
  static const UnicodeTables tables = buildTables();
  return tables;
}

} // namespace diecast::chat
