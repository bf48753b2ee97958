// Cuts streamed text at the first stop string, without ever showing a part of one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace diecast::runtime {

class StopFilter {
public:
  /// No stop string may be empty.
  explicit StopFilter(std::vector<std::string> stops);

  /// Returns the text that is now known to lie before any stop string.
  std::string push(std::string_view text);
  /// As `push`, for the spelling of a special token, which is never shown. Only the stop strings
  /// that spell all of it see it, so "end" does not match "<|end|>".
  std::string pushHidden(std::string_view spelling);
  /// Whether any stop string spells all of this.
  bool awaits(std::string_view spelling) const;

  /// Returns what was held back because a stop string might have begun there.
  std::string finish();

  bool stopped() const { return !matched.empty(); }
  /// The stop string that the text was cut at, or nothing.
  const std::string &matchedStop() const { return matched; }

private:
  struct Stop {
    std::string text;
    /// The longest end of the stream that `text` starts with, and which of its bytes are shown.
    std::string tail = {};
    std::vector<bool> isShown = {};
  };

  std::string advance(std::string_view text, bool isShown);

  std::vector<Stop> stops;
  std::string held;
  std::string matched;
};

} // namespace diecast::runtime
