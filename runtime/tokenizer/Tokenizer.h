// Text to token ids and back, from the blob that the compiler made of a tokenizer.json.
#pragma once

#include "runtime/support/Result.h"

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace diecast::tokenizer {

struct Tables;

struct EncodeOptions {
  /// Adds the post-processor's tokens, such as BOS. Off for text that a chat template made.
  bool addSpecialTokens = true;
  /// Reads a spelling such as "<|im_end|>" as its special token. When off, it stays text.
  bool parseSpecialTokens = true;
  /// Empty, or a byte for each of the text that is not zero where the text is quoted, as a message
  /// is in a chat template. A special token that starts or ends in a quote stays text.
  std::string_view quoted = {};
  /// A text of more tokens fails with tooManyTokens, as soon as that is certain.
  size_t mostTokens = SIZE_MAX;
};

/// The error for a text that is over EncodeOptions::mostTokens, which is the model's context.
Error tooManyTokens(size_t mostTokens);

struct DecodeOptions {
  bool skipSpecialTokens = true;
  /// Special tokens that are never skipped.
  std::vector<int32_t> keptIds = {};
};

/// Immutable, cheap to copy, and safe to share between threads.
class Tokenizer {
public:
  /// Uses `blob` in place, so it must outlive the tokenizer and start at a multiple of 8 bytes.
  static Result<Tokenizer> load(std::span<const uint8_t> blob);

  /// One more than the highest id.
  uint32_t tokenCount() const;

  /// The most bytes of text that one token spells.
  size_t longestToken() const;

  /// Whether a token has this id. The ids below tokenCount() may have gaps.
  bool hasToken(int32_t id) const;

  /// Fails on invalid UTF-8, naming the byte. A failed allocation throws std::bad_alloc.
  Result<std::vector<int32_t>> encode(std::string_view text, EncodeOptions options = {}) const;

  /// Always valid UTF-8: bytes that form no character become U+FFFD. Ids of no token are skipped.
  std::string decode(std::span<const int32_t> ids, DecodeOptions options = {}) const;

  /// What one token adds in the middle of a text, which may be part of a character. A special token
  /// gives its spelling.
  std::string bytesOf(int32_t id) const;

private:
  friend class StreamDecoder;
  explicit Tokenizer(std::shared_ptr<const Tables> tables) : tables(std::move(tables)) {}

  std::shared_ptr<const Tables> tables;
};

/// Decodes one token at a time. Each chunk is valid UTF-8, and the chunks join to what decoding
/// prompt and tokens together adds to the prompt's text: a leading space is kept, and a character
/// that the prompt left unfinished is completed.
class StreamDecoder {
public:
  explicit StreamDecoder(const Tokenizer &tokenizer, std::span<const int32_t> prompt = {},
                         DecodeOptions options = {});

  /// The text that `id` completes, which may be none.
  std::string push(int32_t id);

  /// The spelling of a special token that `push` leaves out of the text. Empty for any other id.
  std::string_view skippedSpelling(int32_t id) const;

  /// The text still held back, in which an unfinished character counts as broken.
  std::string finish();

private:
  /// Turns all but the last `kept` pending bytes into text.
  std::string release(size_t kept);
  std::string stripStart(std::string text);

  std::shared_ptr<const Tables> tables;
  DecodeOptions options;
  /// The start of a character or, with byte fallback, the current run of byte tokens.
  std::string pending;
  bool sawToken = false;
  /// How many spaces the decoder has yet to drop from the start of the text.
  uint32_t spacesToStrip = 0;
};

} // namespace diecast::tokenizer
