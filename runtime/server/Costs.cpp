// A vector or a string that grows holds up to three times its size while it moves, and the figures
// allow for that.
#include "runtime/server/Costs.h"

#include <charconv>

namespace diecast::server {
namespace {

/// What parsing a JSON text would make.
struct JsonCensus {
  uint64_t values = 0;
  uint64_t containers = 0;
  uint64_t strings = 0;
  uint64_t longestString = 0;
  /// The sum of each value's depth.
  uint64_t depths = 0;
};

/// Counts the punctuation of one JSON text.
class StructureCounter {
public:
  explicit StructureCounter(JsonCensus &census) : census(census) {}

  void take(char letter) {
    // The parsers refuse what is deeper.
    constexpr uint64_t deepest = 100;
    bool opens = letter == '[' || letter == '{';
    depth += opens;
    depth -= depth > 0 && (letter == ']' || letter == '}');
    census.containers += opens;
    if (opens || letter == ',' || letter == ':') {
      ++census.values;
      census.depths += std::min(depth, deepest);
    }
  }

private:
  JsonCensus &census;
  uint64_t depth = 0;
};

/// Removes a character of a JSON string. One that is escaped is a blank unless it is ASCII by
/// number.
char takeCharacter(std::string_view &spelling) {
  size_t size = !spelling.starts_with('\\') ? 1 : spelling.starts_with("\\u") ? 6 : 2;
  std::string_view escape = spelling.substr(0, size);
  spelling.remove_prefix(escape.size());
  char letter = size == 1 ? escape[0] : ' ';
  if (escape.size() == 6)
    std::from_chars(escape.begin() + 2, escape.end(), letter, 16);
  return letter;
}

/// A tool call's arguments are JSON within a string, and are parsed too.
void countEmbedded(std::string_view spelling, JsonCensus &census) {
  char letter = ' ';
  while (!spelling.empty() && std::isspace(static_cast<unsigned char>(letter)))
    letter = takeCharacter(spelling);
  if (letter != '{' && letter != '[')
    return;
  StructureCounter counter(census);
  for (counter.take(letter); !spelling.empty();)
    counter.take(takeCharacter(spelling));
}

JsonCensus takeCensus(std::string_view text, bool countsEmbedded) {
  JsonCensus census;
  StructureCounter counter(census);
  for (size_t index = 0; index < text.size(); ++index) {
    counter.take(text[index]);
    if (text[index] != '"')
      continue;
    size_t start = ++index;
    for (; index < text.size() && text[index] != '"'; ++index)
      index += text[index] == '\\';
    ++census.strings;
    census.longestString = std::max(census.longestString, index - start);
    if (countsEmbedded)
      countEmbedded(text.substr(start, index - start), census);
  }
  return census;
}

/// The engine has one copy, and the handle another.
uint64_t costOfLogprobs(uint64_t alternatives) {
  return 5 * sizeof(runtime::Logprobs) + 2 * (16 + 16 * alternatives);
}

} // namespace

uint64_t costOfParsing(Endpoint endpoint, std::string_view body, uint64_t longestWord) {
  // The tokenizer's caches, and what a template makes of a short conversation.
  constexpr uint64_t fixedBytes = 512 << 10;
  // A symbol of the word, and its place in the heap of pairs.
  constexpr uint64_t mergeBytes = 40;
  bool isChat = endpoint != Endpoint::Completions && endpoint != Endpoint::Detokenize;
  JsonCensus census = takeCensus(body, /*countsEmbedded=*/isChat);
  uint64_t parsed =
      8 * body.size() + 80 * census.values + 64 * census.strings + 96 * census.containers;
  // Each string or array may be a prompt of its own.
  uint64_t prompts = 2 * sizeof(runtime::Prompt) * (census.strings + census.containers);
  if (!isChat)
    return fixedBytes + parsed + prompts + mergeBytes * std::min(census.longestString, longestWord);
  // A template has four bytes for a character, and may indent each value by its depth.
  uint64_t rendered = 24 * body.size() + 192 * census.values + 128 * census.strings +
                      192 * census.containers + 64 * census.depths;
  uint64_t tokenized = parsed + mergeBytes * std::min(body.size() + 4 * census.depths, longestWord);
  // The request as one of the chat API, and the ids of a text that no context limits.
  uint64_t besides = (isTranslated(endpoint) ? 6 : 0) + (generates(endpoint) ? 0 : 12);
  return fixedBytes + besides * body.size() + std::max(rendered, tokenized);
}

uint64_t costOfReply(const Query &query, const chat::ReplySyntax *syntax) {
  constexpr uint64_t entryBytes = 128;
  uint64_t bytes = 0;
  for (const runtime::Field &member : query.repeated)
    bytes += 5 * std::get<runtime::JsonText>(member.value).text.size();
  if (syntax)
    for (const auto &[name, parameters] : syntax->tools) {
      bytes += entryBytes + name.size();
      for (const auto &[key, types] : parameters)
        bytes += entryBytes + key.size();
    }
  return bytes;
}

uint64_t costOfOrder(const runtime::Order &order) {
  // The records that the engine, the handle and the reply keep of a sequence.
  constexpr uint64_t fixedBytes = 2048;
  constexpr uint64_t biasBytes = 48;
  uint64_t bytes = fixedBytes + 2 * sizeof(int32_t) * order.prompt.size() +
                   biasBytes * order.sampling.biases.size() + order.origin.scope.size();
  for (const std::string &stop : order.stops)
    bytes += 192 + 3 * stop.size();
  if (order.sampling.scoresPrompt)
    bytes += order.prompt.size() * costOfLogprobs(order.sampling.logprobs.value_or(0));
  return bytes;
}

uint64_t costOfProgress(const runtime::Progress &progress) {
  uint64_t bytes = 4 * (progress.text.size() + sizeof(int32_t) * progress.ids.size());
  for (const runtime::Logprobs &logprobs : progress.logprobs)
    bytes += costOfLogprobs(logprobs.top.size());
  return bytes;
}

} // namespace diecast::server
