// How the numbers of one weight tensor are stored. The importers, the passes, the packer and the
// runtime all describe a tensor with this one type.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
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

enum class QuantType : uint8_t { None, Int8, Int4, Fp8, Mxfp4, Int5, Int6, Nl4 };

/// Twice the value of each e2m1, and the values of GGUF's non-linear types.
constexpr std::array<int8_t, 16> doubledE2M1 = {0, 1,  2,  3,  4,  6,  8,  12,
                                                0, -1, -2, -3, -4, -6, -8, -12};
constexpr std::array<int8_t, 16> nl4Values = {-127, -104, -83, -65, -49, -35, -22, -10,
                                              1,    13,   25,  38,  53,  69,  89,  113};

struct QuantTypeInfo {
  QuantType type;
  /// As messages spell it, and as `--quant` takes it.
  std::string_view name;
  /// As a weights file names the elements.
  std::string_view storedName;
  int64_t bits;
  /// The group size when none is asked for.
  int64_t usualGroupSize;
  /// Whether `--quant` takes it.
  bool isOption = true;
  /// If not empty, an element is an index into this, and stands for that times `codebookUnit`.
  std::span<const int8_t> codebook = {};
  double codebookUnit = 1;
};

/// In the order of the enumerators.
constexpr std::array<QuantTypeInfo, 8> quantTypes = {{
    {QuantType::None, "none", "", 0, 0},
    {QuantType::Int8, "int8", "int8", 8, 32},
    {QuantType::Int4, "int4", "int4", 4, 32},
    {QuantType::Fp8, "fp8", "e4m3", 8, 0},
    {QuantType::Mxfp4, "mxfp4", "e2m1", 4, 32, false, doubledE2M1, 0.5},
    {QuantType::Int5, "int5", "int5", 5, 32, false},
    {QuantType::Int6, "int6", "int6", 6, 32, false},
    {QuantType::Nl4, "nl4", "nl4", 4, 32, false, nl4Values},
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

/// For 4, 5, 6 or 8 bits.
constexpr QuantType integerType(int64_t bits) {
  return bits == 4   ? QuantType::Int4
         : bits == 5 ? QuantType::Int5
         : bits == 6 ? QuantType::Int6
                     : QuantType::Int8;
}

/// What an unsigned integer q of a group stands for.
enum class Offsets : uint8_t {
  /// (q - the middle of its range) * scale
  None,
  /// (q - zero point) * scale, with a whole zero point beside each scale.
  ZeroPoints,
  /// The same, but the zero point is the lowest five bits of the f16 scale itself, and so costs no
  /// memory. It counts 64ths of the integers' range. A negative scale mirrors a group, so no zero
  /// point need lie in the upper half.
  InScales,
  /// q * scale + minimum, with an f16 minimum beside each scale.
  Minima,
};
/// As weights files and the IR spell them.
constexpr std::array<std::string_view, 4> offsetsNames = {"none", "zero_points", "in_scales",
                                                          "minima"};
constexpr std::string_view nameOf(Offsets offsets) {
  return offsetsNames[static_cast<size_t>(offsets)];
}
constexpr std::optional<Offsets> offsetsNamed(std::string_view name) {
  const auto *found = std::ranges::find(offsetsNames, name);
  if (found == offsetsNames.end())
    return std::nullopt;
  return static_cast<Offsets>(found - offsetsNames.begin());
}
constexpr int64_t zeroPointInScaleMask = 31;

/// The columns of a superblock.
constexpr int64_t superblockDepth = 256;

struct WeightFormat {
  /// The type of the elements or, if they are quantized, the type that they stand in for.
  ElementType type = ElementType::BF16;
  QuantType quantType = QuantType::None;
  /// The elements of a row that share a scale: 16, 32, 64, 128, 256, or 0 for all.
  int64_t groupSize = 0;
  Offsets offsets = Offsets::None;
  /// Whether a group's scale and minimum are signed bytes, which are multiplied by the f16 scale
  /// and minimum of its superblock.
  bool hasSuperblocks = false;

  constexpr bool isQuantized() const { return quantType != QuantType::None; }
  constexpr bool isFp8() const { return quantType == QuantType::Fp8; }
  constexpr bool isE2M1() const { return quantType == QuantType::Mxfp4; }
  constexpr bool hasZeroPoints() const { return offsets == Offsets::ZeroPoints; }
  constexpr bool hasMinima() const { return offsets == Offsets::Minima; }
  constexpr std::span<const int8_t> codebook() const { return infoOf(quantType).codebook; }
  /// An element of five or six bits is stored as a nibble, and these apart from it.
  constexpr int64_t highBits() const { return isQuantized() && bits() < 8 ? bits() - 4 : 0; }
  /// The bits after the point of a zero point that lies in its scale.
  constexpr int64_t fractionBits() const { return offsets == Offsets::InScales ? 6 - bits() : 0; }
  /// Of one element, without its share of a scale.
  constexpr int64_t bits() const {
    return isQuantized() ? infoOf(quantType).bits : static_cast<int64_t>(8 * byteWidth(type));
  }
  /// Such as "bf16" or "int4".
  constexpr std::string_view name() const {
    return isQuantized() ? nameOf(quantType) : nameOf(type);
  }

  /// The same numbers with an f16 scale for each group, to which those of superblocks are rounded.
  constexpr WeightFormat withoutSuperblocks() const {
    return {type, quantType, groupSize, offsets};
  }
  /// The same numbers with no codebook.
  constexpr WeightFormat asIntegers() const {
    return {type, codebook().empty() ? quantType : QuantType::Int8, groupSize, offsets,
            hasSuperblocks};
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
