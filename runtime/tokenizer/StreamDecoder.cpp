// Turns tokens into text, one at a time.

#include "runtime/tokenizer/BytePairEncoder.h"
#include "runtime/tokenizer/Tables.h"
#include "runtime/tokenizer/Tokenizer.h"
#include "runtime/tokenizer/Unicode.h"

#include <charconv>

namespace diecast::tokenizer {
namespace {

constexpr char32_t replacementCharacter = 0xfffd;

/// The byte that a fallback token such as <0x0A> stands for.
std::optional<char> fallbackByte(std::string_view piece) {
  uint8_t byte = 0;
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>') ||
      std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5])
    return std::nullopt;
  return static_cast<char>(byte);
}

/// How many bytes at the end of `bytes` could still become a character.
size_t unfinishedSize(std::string_view bytes) {
  for (size_t size = std::min<size_t>(bytes.size(), 3); size > 0; --size)
    if (firstCharacter(bytes.substr(bytes.size() - size)).state == Character::State::Unfinished)
      return size;
  return 0;
}

std::string replaceMarkers(std::string_view piece, std::string_view marker,
                           std::string_view replacement) {
  std::string text;
  for (size_t found = 0; !marker.empty() && (found = piece.find(marker)) != std::string_view::npos;
       piece.remove_prefix(found + marker.size()))
    text.append(piece.substr(0, found)).append(replacement);
  return text.append(piece);
}

/// Byte-level decoding: one U+FFFD for each broken character.
std::string repairCharacters(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    Character character = firstCharacter(bytes);
    bool valid = character.state == Character::State::Valid;
    appendCharacter(text, valid ? character.value : replacementCharacter);
    bytes.remove_prefix(character.size);
  }
  return text;
}

/// Byte fallback: the library keeps a run of bytes only if all of it is valid.
std::string repairRun(std::string_view bytes) {
  if (validPrefixSize(bytes) == bytes.size())
    return std::string(bytes);
  std::string text;
  for (size_t index = 0; index < bytes.size(); ++index)
    appendCharacter(text, replacementCharacter);
  return text;
}

} // namespace

std::string Tokenizer::bytesOf(int32_t id) const {
  Blob blob = tables->blob;
  const Vocabulary &vocabulary = tables->header.vocabulary;
  const Decoding &decoding = tables->header.decoding;
  const AddedToken *added = tables->addedToken(id);
  std::string_view piece = added ? added->piece.text(blob) : tokenText(blob, vocabulary, id);
  if (vocabulary.byteLevel)
    return std::string(piece);
  if (auto byte = decoding.byteFallback ? fallbackByte(piece) : std::nullopt)
    return {*byte};
  return replaceMarkers(piece, decoding.marker.text(blob), decoding.replacement.text(blob));
}

StreamDecoder::StreamDecoder(const Tokenizer &tokenizer, std::span<const int32_t> prompt,
                             DecodeOptions options)
    : tables(tokenizer.tables), options(std::move(options)),
      spacesToStrip(tables->header.decoding.strippedSpaces) {
  for (int32_t id : prompt)
    push(id);
  stripStart(release(unfinishedSize(pending)));
}

std::string StreamDecoder::push(int32_t id) {
  Blob blob = tables->blob;
  const Vocabulary &vocabulary = tables->header.vocabulary;
  const Decoding &decoding = tables->header.decoding;
  const AddedToken *added = tables->addedToken(id);
  std::string_view piece = added ? added->piece.text(blob) : tokenText(blob, vocabulary, id);
  if (piece.empty() || !skippedSpelling(id).empty())
    return {};

  if (vocabulary.byteLevel) {
    pending += piece;
    return release(unfinishedSize(pending));
  }
  bool dropsMarkers = decoding.dropsFirstMarkers && !sawToken;
  sawToken = true;
  if (auto byte = decoding.byteFallback ? fallbackByte(piece) : std::nullopt) {
    pending += *byte;
    return {};
  }
  return stripStart(release(0) +
                    replaceMarkers(piece, decoding.marker.text(blob),
                                   dropsMarkers ? "" : decoding.replacement.text(blob)));
}

std::string_view StreamDecoder::skippedSpelling(int32_t id) const {
  const AddedToken *added = tables->addedToken(id);
  bool isSkipped = added && added->special && options.skipSpecialTokens &&
                   std::ranges::count(options.keptIds, id) == 0;
  return isSkipped ? added->piece.text(tables->blob) : "";
}

std::string StreamDecoder::finish() { return stripStart(release(0)); }

std::string StreamDecoder::release(size_t kept) {
  std::string_view bytes(pending.data(), pending.size() - kept);
  std::string text =
      tables->header.vocabulary.byteLevel ? repairCharacters(bytes) : repairRun(bytes);
  pending.erase(0, bytes.size());
  return text;
}

std::string StreamDecoder::stripStart(std::string text) {
  size_t stripped = std::min({text.find_first_not_of(' '), text.size(), size_t{spacesToStrip}});
  spacesToStrip = stripped < text.size() ? 0 : spacesToStrip - stripped;
  text.erase(0, stripped);
  return text;
}

} // namespace diecast::tokenizer
