// Small helpers for text, without the weight of iostreams or std::format.
#pragma once

#include "runtime/support/Result.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <type_traits>

namespace diecast {

template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::string text;
  auto append = [&]<typename Part>(const Part &part) {
    if constexpr (std::is_floating_point_v<Part>) {
      char digits[32];
      std::snprintf(digits, sizeof(digits), "%g", part);
      text += digits;
    } else if constexpr (std::is_integral_v<Part> && !std::is_same_v<Part, char>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

Error fail(const auto &...parts) { return Error{concat(parts...)}; }

/// Empty if the variable is not set.
inline std::string_view environmentValue(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

/// Such as "14.96 GiB".
inline std::string describeBytes(uint64_t bytes) {
  if (bytes < 1024)
    return concat(bytes, " bytes");
  const char *unit = "KMGTPE";
  double value = static_cast<double>(bytes) / 1024;
  for (; value >= 1024; value /= 1024)
    ++unit;
  char text[32];
  std::snprintf(text, sizeof(text), "%.2f %ciB", value, *unit);
  return text;
}

/// Whether `text` is whole characters: no stray continuation byte, and no sequence cut short.
inline bool hasWholeCharacters(std::string_view text) {
  int awaited = 0;
  for (unsigned char byte : text) {
    int ones = std::countl_one(byte);
    if ((ones == 1) != (awaited > 0) || ones > 4)
      return false;
    awaited = ones == 1 ? awaited - 1 : std::max(ones - 1, 0);
  }
  return awaited == 0;
}

} // namespace diecast
