// Conversions between number formats: `cvt`, and the rounding that other instructions share.
#include "tools/sim/isa/Decoder.h"
#include "tools/sim/isa/Numbers.h"

#include <algorithm>
#include <cmath>

namespace diecast::sim {
namespace {

struct Format {
  int exponentBits, fractionBits;
  /// tf32 is stored as an f32 with this many zeros below its fraction.
  int padding = 0;

  int minExponent() const { return 2 - (1 << (exponentBits - 1)); }
  uint64_t signBit() const { return uint64_t{1} << (exponentBits + fractionBits); }
  uint64_t infinity() const { return signBit() - (uint64_t{1} << fractionBits); }
};

Format formatOf(Type type) {
  switch (type.kind) {
  case Type::BFloat:
    return {8, 7};
  case Type::TFloat:
    return {8, 10, 13};
  case Type::E4M3:
    return {4, 3};
  case Type::E5M2:
    return {5, 2};
  default:
    return type.bits == 16 ? Format{5, 10} : type.bits == 32 ? Format{8, 23} : Format{11, 52};
  }
}

bool roundsAway(Rounding rounding, bool negative) {
  return rounding == (negative ? Rounding::Down : Rounding::Up);
}

/// The bits of a finite magnitude, with an exponent field that may overflow.
unsigned __int128 roundMagnitude(long double value, Format format, Rounding rounding) {
  struct {
    uint64_t significand;
    uint16_t signAndExponent;
  } parts; // The x87 format.
  std::memcpy(&parts, &value, 10);
  int exponent = (parts.signAndExponent & 0x7FFF) - 16383;
  int stored = std::max(exponent, format.minExponent());
  int dropped = std::min(63 - format.fractionBits + stored - exponent, 66);
  unsigned __int128 significand = parts.significand, kept = significand >> dropped;
  unsigned __int128 rest = significand - (kept << dropped);
  unsigned __int128 half = static_cast<unsigned __int128>(1) << (dropped - 1);
  if (rounding == Rounding::NearestEven)
    kept += rest > half || (rest == half && (kept & 1));
  else if (rounding == Rounding::NearestAway)
    kept += rest >= half;
  else
    kept += rest != 0 && roundsAway(rounding, std::signbit(value));
  return kept +
         (static_cast<unsigned __int128>(stored - format.minExponent()) << format.fractionBits);
}

long double roundToIntegral(long double value, Rounding rounding) {
  switch (rounding) {
  case Rounding::TowardZero:
    return std::trunc(value);
  case Rounding::Down:
    return std::floor(value);
  case Rounding::Up:
    return std::ceil(value);
  default:
    return std::nearbyint(value);
  }
}

/// Sign- or zero-extends the low bits, as the type says.
uint64_t extend(uint64_t bits, Type type) {
  unsigned shift = 64 - type.bits;
  return type.kind == Type::Signed
             ? static_cast<uint64_t>(static_cast<int64_t>(bits << shift) >> shift)
             : bits << shift >> shift;
}

uint64_t saturateToInteger(long double value, Type type) {
  bool isSigned = type.kind == Type::Signed;
  uint64_t highest = ~uint64_t{0} >> (64 - type.bits + isSigned);
  if (std::isnan(value))
    return 0;
  if (value >= highest)
    return highest;
  if (!isSigned)
    return value > 0 ? static_cast<uint64_t>(value) : 0;
  return value < -1.0L - highest ? ~highest : static_cast<uint64_t>(static_cast<int64_t>(value));
}

uint64_t convertElement(uint64_t bits, Type to, Type from, FloatMode mode) {
  long double value = 0;
  if (from.isFloat()) {
    value = decodeNumber(bits, from, mode.flushes && from == f32);
    if (mode.operation)
      value = roundToIntegral(value, mode.rounding);
    if (std::isnan(value) && to.isInteger() && (from == f64 || to.isWide()))
      return extend(uint64_t{1} << (to.bits - 1), to);
  } else if (to.isInteger() && !mode.saturates) {
    return extend(extend(bits, from), to);
  } else if (from.kind == Type::Signed) {
    value = static_cast<int64_t>(extend(bits, from));
  } else {
    value = extend(bits, from);
  }
  mode.flushes &= to == f32;
  return to.isInteger() ? saturateToInteger(value, to) : encodeNumber(value, to, mode);
}

/// Any conversion, a lane at a time. The source's type is in `offset`.
Flow convert(Warp &warp, const Instruction &instruction, Mask mask) {
  Type to = instruction.type, from;
  std::memcpy(static_cast<void *>(&from), &instruction.offset, sizeof from);
  FloatMode mode = floatMode(instruction.mode);
  for (unsigned lane : Lanes{mask}) {
    uint64_t low = warp.read(instruction.operands.back(), lane);
    uint64_t result = convertElement(low, to, from, mode);
    if (to.packed) {
      uint64_t high = from.packed ? low >> from.bits : warp.read(instruction.source(0), lane);
      result |= convertElement(high, to, from, mode) << to.bits;
    }
    warp.write(instruction.operands[0], lane, result);
  }
  return Flow::Next;
}

/// Emits the vector form of a common conversion that has no modifier but `.rn`.
bool decodeCommonConversion(Decoder &d, Type to, Type from) {
  constexpr Type s32{Type::Signed, 32}, u32{Type::Unsigned, 32}, u16{Type::Unsigned, 16};
  if (to == f32 && from == bf16)
    d.map<true>([](uint16_t a) { return widenBFloat(a); });
  else if (to == f32 && from == f16)
    d.map<true>([](uint16_t a) { return widenHalf(a); });
  else if (to == bf16 && from == f32)
    d.map<true>([](float a) -> uint16_t { return roundToBFloat(a); });
  else if (to == Type{Type::BFloat, 16, true} && from == f32)
    d.map<true>([](float a, float b) { return roundToBFloat(a) << 16 | roundToBFloat(b); });
  else if (to == f32 && from == s32)
    d.map<true>([](int32_t a) -> float { return a; });
  else if (to == f32 && from == u32)
    d.map<true>([](uint32_t a) -> float { return a; });
  else if (!to.isInteger() || !from.isInteger())
    return false;
  else if (to.isWide() && from == s32)
    d.map<true>([](int32_t a) -> int64_t { return a; });
  else if (to.isWide() && from == u32)
    d.map<true>([](uint32_t a) -> uint64_t { return a; });
  else if (to.bits == 32 && from.isWide())
    d.map<true>([](uint64_t a) -> uint32_t { return a; });
  else if (to.bits == 32 && from == u16)
    d.map<true>([](uint16_t a) -> uint32_t { return a; });
  else if (to == u16 && from.bits == 32)
    d.map<true>([](uint32_t a) -> uint16_t { return a; });
  else
    return false;
  return true;
}

} // namespace

double decodeNumber(uint64_t bits, Type type, bool flushes) {
  Format format = formatOf(type);
  bits >>= format.padding;
  uint64_t magnitude = bits & (format.signBit() - 1), one = uint64_t{1} << format.fractionBits;
  double sign = bits & format.signBit() ? -1 : 1;
  if (magnitude < one && flushes)
    return sign * 0;
  if (type == f64)
    return std::bit_cast<double>(bits);
  // e4m3 has no infinity, and only one NaN of each sign.
  if (type.kind == Type::E4M3 ? magnitude == 0x7F : magnitude >= format.infinity())
    return magnitude == format.infinity() ? sign * INFINITY : NAN;
  uint64_t field = std::max<uint64_t>(magnitude >> format.fractionBits, 1) - 1;
  auto scale =
      std::bit_cast<double>((field + format.minExponent() - format.fractionBits + 1023) << 52);
  return sign * static_cast<int64_t>(magnitude - field * one) * scale;
}

uint64_t encodeNumber(long double value, Type type, FloatMode mode) {
  Format format = formatOf(type);
  if (mode.saturates)
    value = value > 0 ? std::min(value, 1.0L) : 0;
  if (std::isnan(value))
    return (format.signBit() - 1) << format.padding;
  if (mode.rectifies && value <= 0)
    return 0;
  bool negative = std::signbit(value);
  uint64_t largest = type.kind == Type::E4M3 ? 0x7E : format.infinity() - 1;
  unsigned __int128 magnitude = roundMagnitude(value, format, mode.rounding);
  if (magnitude > largest) {
    bool overflows = std::isinf(value) || mode.rounding == Rounding::NearestEven ||
                     mode.rounding == Rounding::NearestAway || roundsAway(mode.rounding, negative);
    magnitude = largest + (overflows && !mode.staysFinite);
  }
  if (mode.flushes && magnitude >> format.fractionBits == 0)
    magnitude = 0;
  return (magnitude | (negative ? format.signBit() : 0)) << format.padding;
}

bool decodeConvert(Decoder &d) {
  if (d.mnemonic() != "cvt")
    return false;
  Type to = d.takeType(), from = d.takeType();
  FloatMode mode;
  std::optional<unsigned> integral = d.takeOneOf({"rni", "rzi", "rmi", "rpi"});
  mode.operation = integral.has_value();
  mode.rounding = static_cast<Rounding>(
      integral ? *integral : d.takeOneOf({"rn", "rz", "rm", "rp", "rna"}).value_or(0));
  mode.flushes = d.take("ftz");
  mode.saturates = d.take("sat");
  mode.rectifies = d.take("relu");
  mode.staysFinite = d.take("satfinite");
  if (to == pred || from == pred || (from.packed && !to.packed) || (to.packed && to.isInteger()))
    d.refuse();
  bool isPlain = !integral && mode.rounding == Rounding::NearestEven && !mode.flushes &&
                 !mode.saturates && !mode.rectifies && !mode.staysFinite;
  if (isPlain && decodeCommonConversion(d, to, from))
    return true;
  std::vector inputs{d.source(1, from)};
  if (to.packed && !from.packed)
    inputs.push_back(d.source(2, from));
  Instruction &instruction = d.emit(convert, {d.destination(0, to)}, inputs);
  instruction.type = to;
  instruction.mode = std::bit_cast<uint32_t>(mode);
  std::memcpy(&instruction.offset, &from, sizeof from);
  return true;
}

} // namespace diecast::sim
