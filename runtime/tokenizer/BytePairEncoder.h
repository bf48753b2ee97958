// Byte-pair encoding of one word, over the packed vocabulary.
#pragma once

#include "runtime/tokenizer/Format.h"

#include <string>
#include <vector>

namespace diecast::tokenizer {

/// Empty if the model has no such token.
std::string_view tokenText(Blob blob, const Vocabulary &vocabulary, uint32_t id);

/// Holds scratch space, so each thread needs its own.
class BytePairEncoder {
public:
  BytePairEncoder(Blob blob, const Vocabulary &vocabulary) : blob(blob), vocabulary(vocabulary) {}

  /// Appends the tokens of `word`, in O(n log n).
  void encode(std::string_view word, std::vector<int32_t> &ids);

private:
  /// A token of the word, in a doubly linked list. It spells `spelling` up to the next one.
  struct Symbol {
    size_t begin;
    int32_t id;
    uint32_t previous;
    uint32_t next;
  };

  struct Merge {
    uint32_t rank;
    uint32_t left;
    /// The symbol after the pair. If that has changed, the pair is gone.
    uint32_t after;
    int32_t result;

    /// The heap's top is the lowest rank and, among equals, the leftmost pair.
    bool operator<(const Merge &other) const {
      return rank != other.rank ? rank > other.rank : left > other.left;
    }
  };

  int32_t find(std::string_view text) const;
  void addSymbol(int32_t id);
  void addCharacters(std::string_view word);
  void offerPair(uint32_t left);
  void applyMerges();

  Blob blob;
  const Vocabulary &vocabulary;
  /// The symbols' texts, joined. It differs from the word where a character has no token.
  std::string spelling;
  /// Ends with a sentinel.
  std::vector<Symbol> symbols;
  std::vector<Merge> heap;
};

} // namespace diecast::tokenizer
