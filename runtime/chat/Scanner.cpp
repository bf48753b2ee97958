// Markers are short and few, so each position is compared with each.
#include "runtime/chat/Scanner.h"

#include "runtime/chat/ReplyFormat.h"

#include <algorithm>
#include <cctype>

namespace diecast::chat {

std::string_view trimStart(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(blankCharacters), text.size()));
}

std::string_view trimEnd(std::string_view text) {
  return text.substr(0, text.find_last_not_of(blankCharacters) + 1);
}

Fit fitOf(std::string_view text, std::string_view spelling) {
  for (size_t index = 0; index < spelling.size(); ++index) {
    if (index == text.size())
      return Fit::Partial;
    if (spelling[index] == idCharacter ? !std::isalnum(static_cast<unsigned char>(text[index]))
                                       : spelling[index] != text[index])
      return Fit::None;
  }
  return Fit::Whole;
}

std::string_view Scanner::take(size_t size) {
  std::string_view taken = rest.substr(0, size);
  rest.remove_prefix(taken.size());
  return taken;
}

Fit Scanner::takeMarker(std::string_view marker) {
  Fit fit = fitOf(rest, marker);
  if (fit == Fit::Whole)
    take(marker.size());
  return fit == Fit::Partial && isFinal ? Fit::None : fit;
}

Scanner::Stretch Scanner::takeUntil(std::span<const std::string_view> markers) {
  for (size_t size = 0; size < rest.size(); ++size)
    for (std::string_view marker : markers) {
      Fit fit = marker.empty() ? Fit::None : fitOf(rest.substr(size), marker);
      if (fit == Fit::Whole || (fit == Fit::Partial && !isFinal))
        return {take(size), fit == Fit::Whole ? marker : ""};
    }
  return {take(rest.size()), ""};
}

} // namespace diecast::chat
