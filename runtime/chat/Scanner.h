// Finds markers in a text that arrives in chunks, where the end of a chunk may cut one.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace diecast::chat {

constexpr std::string_view blankCharacters = " \t\r\n";

std::string_view trimStart(std::string_view text);
std::string_view trimEnd(std::string_view text);

/// How a text starts, compared with a spelling.
enum class Fit : uint8_t {
  None,
  /// The text ends inside the spelling.
  Partial,
  Whole,
};
Fit fitOf(std::string_view text, std::string_view spelling);

struct Scanner {
  /// What has arrived and has not been taken.
  std::string_view rest;
  /// Whether no more will arrive.
  bool isFinal = false;

  std::string_view take(size_t size);
  std::string_view takeBlanks() { return take(rest.size() - trimStart(rest).size()); }
  /// Takes the marker if the fit is whole. It is Partial only while more text may arrive.
  Fit takeMarker(std::string_view marker);

  struct Stretch {
    std::string_view text;
    /// The marker that follows it, which is not taken. Empty if there is none yet.
    std::string_view marker;
  };
  /// Takes all that certainly lies before the first of the markers. Empty markers do not count.
  Stretch takeUntil(std::span<const std::string_view> markers);
  Stretch takeUntil(std::string_view marker) { return takeUntil({&marker, 1}); }
};

} // namespace diecast::chat
