// Only the end of the text that could still grow into a stop string is kept and searched again.
#include "runtime/engine/StopFilter.h"

#include <algorithm>
#include <utility>

namespace diecast::runtime {

std::string StopFilter::push(std::string_view text) {
  if (matched)
    return "";
  held += text;

  size_t match = std::string::npos;
  for (const std::string &stop : stops)
    match = std::min(match, held.find(stop));
  if (match != std::string::npos) {
    matched = true;
    held.resize(match);
    return finish();
  }

  size_t safe = 0;
  auto mayBeginAtSafe = [&](std::string_view stop) {
    return stop.starts_with(std::string_view(held).substr(safe));
  };
  while (safe < held.size() && std::ranges::none_of(stops, mayBeginAtSafe))
    ++safe;
  std::string shown = held.substr(0, safe);
  held.erase(0, safe);
  return shown;
}

std::string StopFilter::finish() { return std::exchange(held, ""); }

} // namespace diecast::runtime
