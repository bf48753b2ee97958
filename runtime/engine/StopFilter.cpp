// Only the end of the text that could still grow into a stop string is kept and searched again.
#include "runtime/engine/StopFilter.h"

#include <algorithm>
#include <utility>

namespace diecast::runtime {

StopFilter::StopFilter(std::vector<std::string> stops) {
  for (std::string &text : stops)
    this->stops.push_back({std::move(text)});
}

std::string StopFilter::push(std::string_view text) { return advance(text, /*isShown=*/true); }

std::string StopFilter::pushHidden(std::string_view spelling) {
  return advance(spelling, /*isShown=*/false);
}

bool StopFilter::awaits(std::string_view spelling) const {
  return std::ranges::any_of(
      stops, [&](const Stop &stop) { return stop.text.find(spelling) != std::string::npos; });
}

std::string StopFilter::advance(std::string_view text, bool isShown) {
  if (stopped())
    return "";
  if (isShown)
    held += text;

  // Both count bytes from the end of `held`: of the earliest match, and of what may become one.
  size_t dropped = 0, kept = 0;
  for (Stop &stop : stops) {
    if (isShown || stop.text.find(text) != std::string::npos) {
      stop.tail += text;
      stop.isShown.resize(stop.tail.size(), isShown);
    }
    size_t start = stop.tail.find(stop.text);
    bool matches = start != std::string::npos;
    if (!matches)
      for (start = 0; !stop.text.starts_with(std::string_view(stop.tail).substr(start));)
        ++start;
    stop.tail.erase(0, start);
    stop.isShown.erase(stop.isShown.begin(), stop.isShown.begin() + static_cast<ptrdiff_t>(start));
    size_t size = std::count(stop.isShown.begin(), stop.isShown.end(), true);
    if (matches && (!stopped() || size > dropped))
      matched = stop.text;
    size_t &longest = matches ? dropped : kept;
    longest = std::max(longest, size);
  }

  std::string shown = held.substr(0, held.size() - (stopped() ? dropped : kept));
  held.erase(0, stopped() ? held.size() : shown.size());
  return shown;
}

std::string StopFilter::finish() { return std::exchange(held, ""); }

} // namespace diecast::runtime
