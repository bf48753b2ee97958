// Cuts streamed text at the first stop string, without ever showing a part of one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace diecast::runtime {

class StopFilter {
public:
  /// No stop string may be empty.
  explicit StopFilter(std::vector<std::string> stops) : stops(std::move(stops)) {}

  /// Returns the text that is now known to lie before any stop string.
  std::string push(std::string_view text);

  /// Returns what was held back because a stop string might have begun there.
  std::string finish();

  bool stopped() const { return matched; }

private:
  std::vector<std::string> stops;
  std::string held;
  bool matched = false;
};

} // namespace diecast::runtime
