// Byte-pair encoding of one word, over the packed vocabulary.

#include "runtime/tokenizer/BytePairEncoder.h"

#include "runtime/tokenizer/Unicode.h"

#include <algorithm>

namespace diecast::tokenizer {

std::string_view tokenText(Blob blob, const Vocabulary &vocabulary, uint32_t id) {
  if (id >= vocabulary.textStarts.count - 1)
    return {};
  uint32_t begin = vocabulary.textStarts.at(blob, id);
  return {vocabulary.texts.text(blob).data() + begin,
          vocabulary.textStarts.at(blob, id + 1) - begin};
}

int32_t BytePairEncoder::find(std::string_view text) const {
  const PackedArray &slots = vocabulary.slots;
  for (uint32_t slot = firstSlot(text, slots.count);;) {
    int32_t id = static_cast<int32_t>(slots.at(blob, slot)) - 1;
    if (id == noToken || tokenText(blob, vocabulary, id) == text)
      return id;
    if (++slot == slots.count)
      slot = 0;
  }
}

void BytePairEncoder::addSymbol(int32_t id) {
  if (id == noToken)
    return;
  auto index = static_cast<uint32_t>(symbols.size());
  symbols.push_back({spelling.size(), id, index - 1, index + 1});
  spelling += tokenText(blob, vocabulary, id);
}

void BytePairEncoder::addCharacters(std::string_view word) {
  bool owesUnknown = false;
  auto payUnknown = [&] {
    if (owesUnknown)
      addSymbol(vocabulary.unknownToken);
    owesUnknown = false;
  };
  auto hasFallback = [&](uint8_t byte) { return vocabulary.byteTokens[byte] != noToken; };
  while (!word.empty()) {
    std::string_view unit = word.substr(0, vocabulary.byteLevel ? 1 : firstCharacter(word).size);
    word.remove_prefix(unit.size());
    int32_t id =
        vocabulary.byteLevel ? vocabulary.byteTokens[static_cast<uint8_t>(unit[0])] : find(unit);
    if (id != noToken) {
      payUnknown();
      addSymbol(id);
    } else if (std::ranges::all_of(unit, hasFallback)) {
      // As in the tokenizers library, an unknown token that is owed comes after these.
      for (uint8_t byte : unit)
        addSymbol(vocabulary.byteTokens[byte]);
    } else {
      if (!vocabulary.fusesUnknown)
        payUnknown();
      owesUnknown = true;
    }
  }
  payUnknown();
}

void BytePairEncoder::offerPair(uint32_t left) {
  uint32_t right = symbols[left].next;
  if (symbols[right].id == noToken)
    return;
  uint32_t after = symbols[right].next;
  size_t begin = symbols[left].begin;
  int32_t result = find({spelling.data() + begin, symbols[after].begin - begin});
  if (result == noToken)
    return;
  uint32_t end = vocabulary.mergeStarts.at(blob, result + 1);
  for (uint32_t merge = vocabulary.mergeStarts.at(blob, result); merge < end; ++merge) {
    if (vocabulary.mergeLeftSizes.at(blob, merge) == symbols[right].begin - begin) {
      heap.push_back({vocabulary.mergeRanks.at(blob, merge), left, after, result});
      std::push_heap(heap.begin(), heap.end());
      return;
    }
  }
}

void BytePairEncoder::applyMerges() {
  for (uint32_t left = 0; left + 1 < symbols.size(); ++left)
    offerPair(left);
  while (!heap.empty()) {
    std::pop_heap(heap.begin(), heap.end());
    Merge merge = heap.back();
    heap.pop_back();
    Symbol &left = symbols[merge.left];
    if (left.id == noToken || symbols[left.next].next != merge.after)
      continue;
    symbols[left.next].id = noToken;
    left.id = merge.result;
    left.next = merge.after;
    symbols[merge.after].previous = merge.left;
    if (merge.left > 0)
      offerPair(left.previous);
    offerPair(merge.left);
  }
}

void BytePairEncoder::encode(std::string_view word, std::vector<int32_t> &ids) {
  if (int32_t id = vocabulary.ignoresMerges ? find(word) : noToken; id != noToken) {
    ids.push_back(id);
    return;
  }
  spelling.clear();
  symbols.clear();
  addCharacters(word);
  symbols.push_back({spelling.size(), noToken, 0, 0});
  applyMerges();
  for (uint32_t index = 0; symbols[index].id != noToken; index = symbols[index].next)
    ids.push_back(symbols[index].id);
}

} // namespace diecast::tokenizer
