// Follows one sequence through a grammar, and says which tokens may come next.
#pragma once

#include "runtime/grammar/Vocabulary.h"

namespace diecast::grammar {

struct Grammar;

/// A call fails if it is past the limit of time or memory. The matcher is then of no more use.
class Matcher {
public:
  explicit Matcher(std::shared_ptr<const Grammar> grammar);
  ~Matcher();

  /// Sets the bits of the tokens that may come next, and clears all others. EOS may come wherever
  /// the text is complete. `mask` has at least a bit for each token.
  Status fill(std::span<uint32_t> mask);
  /// Takes a token, other than an EOS, that the mask allows.
  Status accept(int32_t id);
  /// Takes back the last `count` tokens.
  void rollBack(size_t count);

private:
  struct Parser;

  template <typename Call>
  Status withParser(const Call &call);

  std::shared_ptr<const Grammar> grammar;
  std::unique_ptr<Parser> parser;
  /// Before the first token, and after each.
  std::vector<Utf8State> states = {Utf8State::Whole};
};

} // namespace diecast::grammar
