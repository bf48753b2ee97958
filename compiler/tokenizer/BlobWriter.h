// Appends the arrays of runtime/tokenizer/Format.h to a blob.
#pragma once

#include "runtime/tokenizer/Format.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <bit>
#include <vector>

namespace diecast::tokenizer {

class BlobWriter {
public:
  /// Valid until the next addition.
  Blob view() const { return bytes; }

  Range add(llvm::StringRef text) {
    Range range = {static_cast<uint32_t>(bytes.size()), static_cast<uint32_t>(text.size())};
    bytes.insert(bytes.end(), text.bytes_begin(), text.bytes_end());
    return range;
  }

  template <typename T>
  Range add(const std::vector<T> &array) {
    static_assert(std::has_unique_object_representations_v<T>, "padding would vary between runs");
    bytes.resize(llvm::alignTo(bytes.size(), alignof(T)));
    return add({reinterpret_cast<const char *>(array.data()), array.size() * sizeof(T)});
  }

  PackedArray pack(llvm::ArrayRef<uint32_t> numbers) {
    std::vector<PackedArray::Block> blocks;
    std::vector<uint64_t> words;
    for (size_t start = 0; start < numbers.size(); start += PackedArray::blockSize) {
      llvm::ArrayRef<uint32_t> block = numbers.drop_front(start).take_front(PackedArray::blockSize);
      auto [least, most] = std::ranges::minmax(block);
      uint32_t width = std::bit_width(most - least);
      blocks.push_back({least, static_cast<uint32_t>(words.size())});
      uint64_t bit = words.size() * 64;
      words.resize(words.size() + width);
      for (uint64_t number : block) {
        if (number > least)
          words[bit / 64] |= (number - least) << bit % 64;
        if (bit % 64 + width > 64)
          words[bit / 64 + 1] |= (number - least) >> (64 - bit % 64);
        bit += width;
      }
    }
    blocks.push_back({0, static_cast<uint32_t>(words.size())});
    words.push_back(0);
    return {add(blocks).offset, add(words).offset, static_cast<uint32_t>(numbers.size())};
  }

  std::vector<uint8_t> finish(Header header) && {
    static_assert(std::has_unique_object_representations_v<Header>);
    header.size = bytes.size();
    std::memcpy(bytes.data(), &header, sizeof header);
    return std::move(bytes);
  }

private:
  std::vector<uint8_t> bytes = std::vector<uint8_t>(sizeof(Header));
};

} // namespace diecast::tokenizer
