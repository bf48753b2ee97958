// How the numbers of one weight tensor are stored. The importers, the passes, the packer and the
// runtime all describe a tensor with this one type.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>

namespace diecast::format {

enum class ElementType : uint8_t { BF16, F16, F32 };

constexpr uint64_t byteWidth(ElementType type) { return type == ElementType::F32 ? 4 : 2; }

/// As `--dtype` takes it.
constexpr std::string_view nameOf(ElementType type) {
  return type == ElementType::BF16 ? "bf16" : type == ElementType::F16 ? "f16" : "f32";
}

constexpr std::optional<ElementType> elementTypeNamed(std::string_view name) {
  for (ElementType type : {ElementType::BF16, ElementType::F16, ElementType::F32})
    if (nameOf(type) == name)
      return type;
  return std::nullopt;
}

enum class QuantType : uint8_t { None, Int8, Int4, Fp8, Mxfp4 };

struct QuantTypeInfo {
  QuantType type;
  /// As messages spell it, and as `--quant` takes it.
  std::string_view name;
  /// As a weights file names the elements.
  std::string_view storedName;
  int64_t bits;
  /// The group size when none is asked for.
  int64_t usualGroupSize;
  /// Otherwise it comes only from a checkpoint.
  bool hasQuantizer = true;
};

/// In the order of the enumerators.
constexpr std::array<QuantTypeInfo, 5> quantTypes = {{
    {QuantType::None, "none", "", 0, 0},
    {QuantType::Int8, "int8", "int8", 8, 32},
    {QuantType::Int4, "int4", "int4", 4, 32},
    {QuantType::Fp8, "fp8", "e4m3", 8, 0},
    {QuantType::Mxfp4, "mxfp4", "e2m1", 4, 32, false},
}};

constexpr const QuantTypeInfo &infoOf(QuantType type) {
  return quantTypes[static_cast<size_t>(type)];
}
constexpr std::string_view nameOf(QuantType type) { return infoOf(type).name; }

constexpr std::optional<QuantType>
quantTypeNamed(std::string_view name,
               std::string_view QuantTypeInfo::*kind = &QuantTypeInfo::name) {
  const auto *found = std::ranges::find(quantTypes, name, kind);
  return found == quantTypes.end() ? std::nullopt : std::optional(found->type);
}

/// For 4 or 8 bits.
constexpr QuantType integerType(int64_t bits) {
  return bits == 4 ? QuantType::Int4 : QuantType::Int8;
}

struct WeightFormat {
  /// The type of the elements or, if they are quantized, the type that they stand in for.
  ElementType type = ElementType::BF16;
  QuantType quantType = QuantType::None;
  /// The elements of a row that share a scale: 32, 64, 128, 256, or 0 for all.
  int64_t groupSize = 0;
  /// Whether each scale has a zero point of its own.
  bool hasZeroPoints = false;

  constexpr bool isQuantized() const { return quantType != QuantType::None; }
  constexpr bool isFp8() const { return quantType == QuantType::Fp8; }
  /// Its elements lie where those of int4 do. Each is a sign, and an index into 0, 0.5, 1, 1.5, 2,
  /// 3, 4 and 6.
  constexpr bool isE2M1() const { return quantType == QuantType::Mxfp4; }
  /// Of one element, without its share of a scale.
  constexpr int64_t bits() const {
    return isQuantized() ? infoOf(quantType).bits : static_cast<int64_t>(8 * byteWidth(type));
  }
  /// Such as "bf16" or "int4".
  constexpr std::string_view name() const {
    return isQuantized() ? nameOf(quantType) : nameOf(type);
  }

  auto operator<=>(const WeightFormat &) const = default;
};

/// The order of a matrix's elements in memory.
enum class WeightLayout : uint8_t {
  Rows,
  /// For x86; see Panels.h.
  Panels,
  /// For quantized matrices on the H100; see Records.h.
  Records,
};

/// A panel is a strip of a matrix's rows that is stored as one run of bytes.
constexpr int64_t rowsInPanel(WeightLayout layout) {
  return layout == WeightLayout::Records ? 64 : layout == WeightLayout::Panels ? 32 : 1;
}

} // namespace diecast::format
