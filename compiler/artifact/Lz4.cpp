// Greedy: each match is with the last place that began with the same few bytes.
#include "compiler/artifact/Lz4.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/StringRef.h"

#include <algorithm>
#include <utility>

namespace diecast {

/// A length over 14 goes on in bytes of its own.
static void appendRestOfLength(std::string &block, size_t length) {
  if (length < 15)
    return;
  block.append((length - 15) / 255, '\xff');
  block += static_cast<char>((length - 15) % 255);
}

static void appendLiterals(std::string &block, std::string_view literals, size_t matchCode) {
  block += static_cast<char>(std::min<size_t>(literals.size(), 15) << 4 |
                             std::min<size_t>(matchCode, 15));
  appendRestOfLength(block, literals.size());
  block += literals;
}

std::string compressLz4(std::string_view bytes) {
  constexpr size_t keyBytes = 6;
  // These are the format's: a block ends with literals, and no match starts near its end.
  constexpr size_t leastMatch = 4, distanceLimit = 65535, lastLiterals = 5, unmatchedTail = 12;
  std::string block;
  llvm::DenseMap<llvm::StringRef, size_t> lastSeen;
  size_t written = 0;
  for (size_t at = 0; at + unmatchedTail < bytes.size(); ++at) {
    auto [seen, isNew] = lastSeen.try_emplace(bytes.substr(at, keyBytes), at);
    size_t distance = at - std::exchange(seen->second, at);
    if (isNew || at < written || distance > distanceLimit)
      continue;
    size_t end = at + keyBytes;
    while (end + lastLiterals < bytes.size() && bytes[end] == bytes[end - distance])
      ++end;
    appendLiterals(block, bytes.substr(written, at - written), end - at - leastMatch);
    block += {static_cast<char>(distance % 256), static_cast<char>(distance / 256)};
    appendRestOfLength(block, end - at - leastMatch);
    written = end;
  }
  appendLiterals(block, bytes.substr(written), 0);
  return block;
}

} // namespace diecast
