// The Unicode data that a tokenizer needs, as tables, so that the runtime needs no library for it.
#pragma once

#include "runtime/tokenizer/Format.h"

#include <vector>

namespace diecast::tokenizer {

/// Sets, laid out as PatternKind::Set says.
std::vector<uint32_t> numericCharacters();
std::vector<uint32_t> punctuationCharacters();
std::vector<uint32_t> spaceCharacters();
std::vector<uint32_t> wordCharacters();

struct NfcTables {
  std::vector<Decomposition> decompositions;
  std::vector<Composition> compositions;
};
NfcTables nfcTables();

} // namespace diecast::tokenizer
