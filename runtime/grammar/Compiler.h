// Compiles constraints for one vocabulary, and keeps those that were used last.
#pragma once

#include "runtime/grammar/Constraint.h"
#include "runtime/tokenizer/Tokenizer.h"

namespace diecast::grammar {

struct Grammar;

/// Any thread may use it. It does no work until the first constraint comes.
class Compiler {
public:
  /// The ids below `size` can be drawn. `eosIds` must outlive it.
  Compiler(tokenizer::Tokenizer tokenizer, int64_t size, std::span<const int64_t> eosIds);
  ~Compiler();

  /// Waits for a thread of its own to do it, unless the cache has the grammar or its refusal.
  Result<std::shared_ptr<const Grammar>> compile(const Constraint &constraint);

private:
  class Implementation;

  std::unique_ptr<Implementation> implementation;
};

} // namespace diecast::grammar
