// Appends the arrays of runtime/tokenizer/Format.h to a blob.
#pragma once

#include "runtime/tokenizer/Format.h"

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

  PackedArray pack(const std::vector<uint32_t> &numbers) {
    uint32_t bits = numbers.empty() ? 0 : std::bit_width(std::ranges::max(numbers));
    PackedArray array = {static_cast<uint32_t>(bytes.size()), static_cast<uint32_t>(numbers.size()),
                         bits};
    bytes.resize(bytes.size() + numbers.size() * bits / 8 + sizeof(uint64_t));
    uint64_t bit = uint64_t{array.offset} * 8;
    for (uint64_t number : numbers) {
      size_t index = bit / 8;
      for (uint64_t rest = number << bit % 8; rest != 0; rest >>= 8)
        bytes[index++] |= rest & 0xff;
      bit += bits;
    }
    return array;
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
