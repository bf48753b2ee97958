// The Unicode data that a tokenizer needs, as tables, so that the runtime needs no library for it.
#pragma once

#include "runtime/tokenizer/Format.h"

#include <vector>

namespace diecast::tokenizer {

/// Sets, laid out as PatternKind::Set says.
const std::vector<uint32_t> &numericCharacters();
const std::vector<uint32_t> &punctuationCharacters();
const std::vector<uint32_t> &spaceCharacters();
const std::vector<uint32_t> &wordCharacters();

struct NfcTables {
  std::vector<Decomposition> decompositions;
  std::vector<Composition> compositions;
};
const NfcTables &nfcTables();

} // namespace diecast::tokenizer
