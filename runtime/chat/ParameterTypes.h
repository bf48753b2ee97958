// The types that a tool's schema allows each of its parameters. A tagged value has no quotes, so
// only they tell the string "7" from the number.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace diecast::chat {

/// A set of the bits below.
using TypeSet = uint8_t;

namespace types {
constexpr TypeSet null = 1, boolean = 2, number = 4, array = 8, object = 16;
constexpr TypeSet anyString = 32;
/// A string from a list or of a pattern. Blanks around it are no part of it.
constexpr TypeSet fixedString = 64;
constexpr TypeSet any = 63;
} // namespace types

/// By name. A parameter that is not listed may have any type.
using ParameterTypes = std::map<std::string, TypeSet, std::less<>>;

/// It may throw a Fault, as parseJson does.
ParameterTypes findParameterTypes(std::string_view schema);

} // namespace diecast::chat
