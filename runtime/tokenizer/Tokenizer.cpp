// Loads a tokenizer and encodes: added tokens, normalizer, added tokens, pre-tokenizer, model.

#include "runtime/tokenizer/Tokenizer.h"

#include "runtime/tokenizer/BytePairEncoder.h"
#include "runtime/tokenizer/Tables.h"
#include "runtime/tokenizer/Unicode.h"

#include <bitset>

namespace diecast::tokenizer {
namespace {

constexpr size_t maxTextMiB = 256;

using TokenSink = std::function<Status(int32_t id)>;

/// Finds added tokens in text: the leftmost and, of those, the longest.
class AddedTokenSplitter {
public:
  AddedTokenSplitter(const Tables &tables, Range range, bool parsesSpecial)
      : blob(tables.blob), tokens(range.array<AddedToken>(blob)),
        wordCharacters(tables.header.wordCharacters.array<uint32_t>(blob)),
        spaceCharacters(tables.header.spaceCharacters.array<uint32_t>(blob)),
        parsesSpecial(parsesSpecial) {
    for (const AddedToken &token : tokens)
      firstBytes.set(blob[token.spelling.offset]);
  }

  /// Hands the added tokens to `onToken`, and the text between them to `sink`.
  Status split(Piece piece, const TokenSink &onToken, const PieceSink &sink) const {
    std::string_view text = piece.text;
    size_t done = 0;
    auto passUpTo = [&](size_t end) {
      if (done >= end)
        return ok();
      return sink({text.substr(done, end - done), piece.startsInput && done == 0,
                   piece.quoted.empty() ? piece.quoted : piece.quoted.substr(done, end - done)});
    };
    // The spaces that a token strips on its right are still searched, as the library does.
    size_t spacesEnd = 0;
    for (size_t position = 0; position < text.size();) {
      const AddedToken *token = longestAt(piece, position);
      size_t begin = position;
      position += token ? token->spelling.size : 1;
      if (!token || (token->special && !parsesSpecial) ||
          (token->singleWord && touchesWord(text.substr(0, begin), text.substr(position))))
        continue;
      if (token->stripsLeft)
        begin = skipSpacesBack(text, begin, done);
      DIECAST_TRY(passUpTo(begin));
      DIECAST_TRY(onToken(token->id));
      done = position;
      if (token->stripsRight)
        done = spacesEnd = skipSpaces(text, std::max(position, spacesEnd));
    }
    return passUpTo(text.size());
  }

private:
  const AddedToken *longestAt(Piece piece, size_t position) const {
    std::string_view text = piece.text.substr(position);
    if (!firstBytes[static_cast<uint8_t>(text[0])])
      return nullptr;
    const AddedToken *longest = nullptr;
    // The sorted spellings serve as a trie: each byte narrows the candidates.
    auto candidates = tokens;
    for (size_t depth = 0; depth < text.size() && !candidates.empty(); ++depth) {
      auto byte = [&](const AddedToken &token) { return blob[token.spelling.offset + depth]; };
      candidates =
          std::ranges::equal_range(candidates, static_cast<uint8_t>(text[depth]), {}, byte);
      for (; !candidates.empty() && candidates[0].spelling.size == depth + 1;
           candidates = candidates.subspan(1))
        if (!candidates[0].special || piece.quoted.empty() ||
            !(piece.quoted[position + candidates[0].prefixSize] || piece.quoted[position + depth]))
          longest = candidates.data();
    }
    return longest;
  }

  bool touchesWord(std::string_view before, std::string_view after) const {
    return (!before.empty() && setContains(wordCharacters, lastCharacter(before).value)) ||
           (!after.empty() && setContains(wordCharacters, firstCharacter(after).value));
  }

  size_t skipSpaces(std::string_view text, size_t position) const {
    while (position < text.size()) {
      Character character = firstCharacter(text.substr(position));
      if (!setContains(spaceCharacters, character.value))
        break;
      position += character.size;
    }
    return position;
  }

  size_t skipSpacesBack(std::string_view text, size_t position, size_t limit) const {
    while (position > limit) {
      Character character = lastCharacter(text.substr(0, position));
      if (!setContains(spaceCharacters, character.value))
        break;
      position -= character.size;
    }
    return position;
  }

  Blob blob;
  std::span<const AddedToken> tokens;
  std::span<const uint32_t> wordCharacters;
  std::span<const uint32_t> spaceCharacters;
  std::bitset<256> firstBytes;
  bool parsesSpecial;
};

BytesPerToken findBytesPerToken(Blob blob, const Header &header, const Pipeline &normalizer,
                                const Pipeline &preTokenizer) {
  bool mayRewrite = BytePairEncoder(blob, header.vocabulary).spellsEveryCharacter();
  BytesPerToken most;
  std::optional<size_t> factor = preTokenizer.shrinkFactor(mayRewrite);
  if (!factor)
    return most;
  most.preTokenizer = *factor * header.longestToken;
  // A token that is matched after normalizing may swallow any number of spaces.
  bool stripsSpaces = std::ranges::any_of(
      header.normalizedAddedTokens.array<AddedToken>(blob),
      [](const AddedToken &token) { return token.stripsLeft || token.stripsRight; });
  factor = normalizer.shrinkFactor(mayRewrite);
  if (factor && !stripsSpaces && *most.preTokenizer <= INT32_MAX)
    most.normalizer = *factor * *most.preTokenizer;
  return most;
}

} // namespace

Error tooManyTokens(size_t mostTokens) {
  return {"the prompt has more tokens than the context holds, which is " +
          std::to_string(mostTokens) + "; shorten it, or compile with a larger --context"};
}

Result<Tokenizer> Tokenizer::load(std::span<const uint8_t> blob) {
  if (reinterpret_cast<uintptr_t>(blob.data()) % blobAlignment != 0)
    return Error{"the compiled tokenizer is not aligned to 8 bytes"};
  const auto *header = reinterpret_cast<const Header *>(blob.data());
  if (blob.size() < sizeof(Header) || header->magic != blobMagic || header->size != blob.size())
    return Error{"the compiled tokenizer is damaged; compile the model again"};
  auto normalizer = Pipeline::load(blob, header->normalizer);
  if (!normalizer)
    return normalizer.error();
  auto preTokenizer = Pipeline::load(blob, header->preTokenizer);
  if (!preTokenizer)
    return preTokenizer.error();
  return Tokenizer(
      std::make_shared<Tables>(blob, *header, *normalizer, *preTokenizer,
                               findBytesPerToken(blob, *header, *normalizer, *preTokenizer)));
}

uint32_t Tokenizer::tokenCount() const { return tables->header.tokenCount; }

size_t Tokenizer::longestToken() const { return tables->header.longestToken; }

bool Tokenizer::hasToken(int32_t id) const {
  return !tokenText(tables->blob, tables->header.vocabulary, id).empty() || tables->addedToken(id);
}

Result<std::vector<int32_t>> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  if (text.size() > maxTextMiB << 20)
    return Error{"the text is longer than " + std::to_string(maxTextMiB) +
                 " MiB; pass it in parts"};
  if (size_t valid = validPrefixSize(text); valid < text.size())
    return Error{"the text is not valid UTF-8 at byte " + std::to_string(valid) +
                 "; convert it, for example with iconv"};

  const Header &header = tables->header;
  std::vector<int32_t> ids;
  auto addSpecialTokens = [&](Range range) {
    auto added = range.array<int32_t>(tables->blob);
    if (options.addSpecialTokens)
      ids.insert(ids.end(), added.begin(), added.end());
  };
  bool parsesSpecial = options.parseSpecialTokens && header.parsesSpecialTokens;
  AddedTokenSplitter raw(*tables, header.rawAddedTokens, parsesSpecial);
  AddedTokenSplitter normalized(*tables, header.normalizedAddedTokens, parsesSpecial);
  BytePairEncoder model(tables->blob, header.vocabulary);

  // Each stage takes memory in proportion to its text, so it first checks that the text can fit.
  auto checkRoom = [&](std::string_view next, std::optional<size_t> bytesPerToken) -> Status {
    if (ids.size() > options.mostTokens)
      return tooManyTokens(options.mostTokens);
    size_t room = options.mostTokens - ids.size();
    if (bytesPerToken && room < next.size() && room <= next.size() / *bytesPerToken &&
        model.spellsMoreThan(next, room * *bytesPerToken))
      return tooManyTokens(options.mostTokens);
    return ok();
  };
  TokenSink onToken = [&](int32_t id) {
    ids.push_back(id);
    return checkRoom({}, std::nullopt);
  };
  PieceSink onWord = [&](Piece word) -> Status {
    DIECAST_TRY(checkRoom(word.text, header.longestToken));
    model.encode(word.text, ids);
    return ok();
  };
  PieceSink preTokenize = [&](Piece piece) -> Status {
    DIECAST_TRY(checkRoom(piece.text, tables->bytesPerToken.preTokenizer));
    return tables->preTokenizer.run({piece.text, piece.startsInput}, onWord);
  };
  PieceSink onNormalized = [&](Piece piece) {
    return normalized.split(piece, onToken, preTokenize);
  };
  PieceSink normalize = [&](Piece piece) -> Status {
    DIECAST_TRY(checkRoom(piece.text, tables->bytesPerToken.normalizer));
    return tables->normalizer.run(piece, onNormalized);
  };

  addSpecialTokens(header.prefixIds);
  DIECAST_TRY(raw.split({text, true, options.quoted}, onToken, normalize));
  addSpecialTokens(header.suffixIds);
  DIECAST_TRY(checkRoom({}, std::nullopt));
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids, DecodeOptions options) const {
  StreamDecoder decoder(*this, {}, std::move(options));
  std::string text;
  for (int32_t id : ids)
    text += decoder.push(id);
  return text += decoder.finish();
}

} // namespace diecast::tokenizer
