// A compiled constraint. Only this library looks inside it.
#pragma once

#include "runtime/grammar/Vocabulary.h"

#include <xgrammar/compiler.h>

namespace diecast::grammar {

/// Immutable, and shared by all the sequences that are held to it.
struct Grammar {
  xgrammar::CompiledGrammar compiled;
  std::shared_ptr<const Vocabulary> vocabulary;
  /// The special tokens that may be drawn.
  std::vector<int32_t> markerIds;
};

} // namespace diecast::grammar
