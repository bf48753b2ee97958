// What stops the simulated device. Faults are thrown, since they arise deep inside the
// interpreter's inner loop, and are caught before they reach the driver's C interface.
#pragma once

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace diecast::sim {

enum class FaultKind : uint8_t {
  /// The simulator cannot read or run this, which says nothing about the hardware.
  Unsupported,
  // The rest are hazards: the program broke a rule of the hardware.
  Address,
  Alignment,
  Resources,
  Rule
};

struct Fault {
  FaultKind kind;
  std::string message;
};

/// Joins strings and numbers into a message.
template <typename... Parts>
[[gnu::cold, gnu::noinline]] std::string concat(const Parts &...parts) {
  std::string text;
  auto append = [&]<typename Part>(const Part &part) {
    if constexpr (std::is_arithmetic_v<Part>)
      text += std::to_string(part);
    else
      text += part;
  };
  (append(parts), ...);
  return text;
}

inline std::string hex(uint64_t value) {
  char digits[16];
  return "0x" + std::string(digits, std::to_chars(digits, digits + 16, value, 16).ptr);
}

} // namespace diecast::sim
