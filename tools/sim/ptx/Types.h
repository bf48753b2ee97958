// PTX's fundamental types and state spaces.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace diecast::sim {

enum class Space : uint8_t { Generic, Global, Shared, Local, Parameter };

struct Type {
  enum Kind : uint8_t { Bits, Unsigned, Signed, Float, BFloat, TFloat, E4M3, E5M2, Predicate };

  Kind kind = Bits;
  /// The width of one element. A packed type such as `.f16x2` holds two.
  uint8_t bits = 32;
  bool packed = false;

  bool operator==(const Type &) const = default;
  unsigned bytes() const { return (packed ? 2 : 1) * bits / 8; }
  bool isWide() const { return bits == 64; }
  bool isInteger() const { return kind <= Signed; }
  bool isFloat() const { return kind >= Float && kind != Predicate; }
};

constexpr Type b32{Type::Bits, 32}, b64{Type::Bits, 64}, f16{Type::Float, 16},
    bf16{Type::BFloat, 16}, f32{Type::Float, 32}, f64{Type::Float, 64}, pred{Type::Predicate, 32};

/// Reads a type's name, without its dot.
std::optional<Type> parseType(std::string_view name);

} // namespace diecast::sim
