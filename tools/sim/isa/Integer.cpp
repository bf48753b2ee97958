// Integer arithmetic, comparison, logic and bit manipulation.
#include "tools/sim/isa/Decoder.h"

#include <algorithm>

namespace diecast::sim {
namespace {

template <typename T>
using Doubled = std::conditional_t<
    std::is_signed_v<T>,
    std::conditional_t<sizeof(T) == 2, int32_t,
                       std::conditional_t<sizeof(T) == 4, int64_t, __int128>>,
    std::conditional_t<sizeof(T) == 2, uint32_t,
                       std::conditional_t<sizeof(T) == 4, uint64_t, unsigned __int128>>>;

/// The 16-bit forms are too rare to be worth compiling for each vector unit.
template <typename T>
constexpr bool isHot = sizeof(T) >= 4;

/// The operations whose low bits depend on neither the sign nor the upper bits.
template <typename U>
bool decodeWrapping(Decoder &d, Type type) {
  std::string_view name = d.mnemonic();
  auto emit = [&](auto function, size_t arity) {
    std::vector<Operand> inputs;
    for (size_t index = 1; index <= arity; ++index)
      inputs.push_back(d.source(index, type));
    d.apply<true>(function, d.destination(0, type), inputs);
  };
  if (name == "add")
    emit([](U a, U b) { return a + b; }, 2);
  else if (name == "sub")
    emit([](U a, U b) { return a - b; }, 2);
  else if (name == "mul" && d.take("lo"))
    emit([](U a, U b) { return a * b; }, 2);
  else if (name == "mad" && d.take("lo"))
    emit([](U a, U b, U c) { return a * b + c; }, 3);
  else if (name == "neg")
    emit([](U a) { return -a; }, 1);
  else if (name == "and")
    emit([](U a, U b) { return a & b; }, 2);
  else if (name == "or")
    emit([](U a, U b) { return a | b; }, 2);
  else if (name == "xor")
    emit([](U a, U b) { return a ^ b; }, 2);
  else if (name == "not")
    emit([](U a) { return ~a; }, 1);
  else
    return false;
  return true;
}

template <typename T>
void decodeIntegerComparison(Decoder &d, Type type) {
  enum : uint8_t { Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual };
  unsigned relation = d.require({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"});
  if (relation > GreaterEqual)
    relation -= 4;
  std::vector inputs{d.source(1, type), d.source(2, type)};
  if (relation >= Greater) {
    std::swap(inputs[0], inputs[1]);
    relation -= 2;
  }
  std::array handlers{lanewise<decltype([](T a, T b) { return a == b; }), isHot<T>>(),
                      lanewise<decltype([](T a, T b) { return a != b; }), isHot<T>>(),
                      lanewise<decltype([](T a, T b) { return a < b; }), isHot<T>>(),
                      lanewise<decltype([](T a, T b) { return a <= b; }), isHot<T>>()};
  emitComparison(d, handlers[relation], inputs);
}

template <typename T>
void decodeLongMultiply(Decoder &d, bool adds) {
  using U = std::make_unsigned_t<T>;
  using Wide = Doubled<T>;
  if (d.take("hi")) {
    if (adds)
      d.map([](T a, T b, U c) -> U { return static_cast<U>(Wide{a} * b >> 8 * sizeof(T)) + c; });
    else
      d.map<sizeof(T) == 4>([](T a, T b) -> T { return Wide{a} * b >> 8 * sizeof(T); });
  } else if constexpr (sizeof(T) < 8) {
    d.require({"wide"});
    if (adds)
      d.map<isHot<T>>([](T a, T b, Doubled<U> c) -> Doubled<U> { return Wide{a} * b + c; });
    else
      d.map<isHot<T>>([](T a, T b) -> Wide { return Wide{a} * b; });
  } else {
    d.refuse();
  }
}

/// Division by zero gives an unspecified value, here all ones.
template <typename T>
T divide(T a, T b) {
  if (b == 0)
    return -1;
  if (std::is_signed_v<T> && b == T(-1))
    return -static_cast<Storage<T>>(a);
  if constexpr (sizeof(T) < 8) // Exact, and the host can do it in vectors.
    return static_cast<double>(a) / b;
  return a / b;
}

template <typename T>
T shiftRight(T value, uint32_t count) {
  constexpr uint32_t bits = 8 * sizeof(T);
  if (std::is_signed_v<T>)
    return value >> std::min(count, bits - 1);
  return count < bits ? value >> count : 0;
}

template <typename U>
U shiftLeft(U value, uint32_t count) {
  return count < 8 * sizeof(U) ? static_cast<Storage<U>>(value) << count : 0;
}

template <typename T>
T extractField(T value, uint8_t position, uint8_t length) {
  using U = std::make_unsigned_t<T>;
  U above = shiftLeft<U>(-1, length), field = shiftRight(value, position);
  bool negative = std::is_signed_v<T> && length && (shiftRight(value, position + length - 1) & 1);
  return negative ? field | above : field & ~above;
}

template <typename T>
bool decodeTyped(Decoder &d, Type type) {
  using U = std::make_unsigned_t<T>;
  constexpr bool hot = isHot<T>;
  std::string_view name = d.mnemonic();
  if (name == "setp")
    decodeIntegerComparison<T>(d, type);
  else if (name == "mul" || name == "mad")
    decodeLongMultiply<T>(d, name == "mad");
  else if (name == "div")
    d.map<sizeof(T) == 4>([](T a, T b) { return divide(a, b); });
  else if (name == "rem")
    d.map<sizeof(T) == 4>(
        [](T a, T b) -> T { return a - static_cast<Storage<T>>(divide(a, b)) * b; });
  else if (name == "min")
    d.map<hot>([](T a, T b) { return a < b ? a : b; });
  else if (name == "max")
    d.map<hot>([](T a, T b) { return a > b ? a : b; });
  else if (name == "abs")
    d.map([](T a) -> T { return a < 0 ? -static_cast<U>(a) : a; });
  else if (name == "shr")
    d.map<hot>([](T a, uint32_t count) { return shiftRight(a, count); });
  else if (name == "bfe")
    d.map<sizeof(T) == 4>(
        [](T a, uint32_t position, uint32_t length) { return extractField(a, position, length); });
  else if (name == "bfind")
    d.map(
        [](T a, uint32_t asShift) -> uint32_t {
          U bits = a < 0 ? ~a : a;
          return !bits ? -1 : asShift ? std::countl_zero(bits) : std::bit_width(bits) - 1;
        },
        {d.take("shiftamt")});
  else
    return false;
  return true;
}

template <typename U>
bool decodeBits(Decoder &d) {
  std::string_view name = d.mnemonic();
  if (name == "shl")
    d.map<isHot<U>>([](U a, uint32_t count) { return shiftLeft(a, count); });
  else if (name == "cnot")
    d.map([](U a) -> U { return a == 0; });
  else if (name == "popc")
    d.map([](U a) { return std::popcount(a); });
  else if (name == "clz")
    d.map([](U a) { return std::countl_zero(a); });
  else if (name == "brev")
    d.map([](U a) {
      U reversed = 0;
      for (unsigned bit = 0; bit < 8 * sizeof(U); ++bit)
        reversed = reversed << 1 | (a >> bit & 1);
      return reversed;
    });
  else if (name == "bfi")
    d.map([](U field, U base, uint8_t position, uint8_t length) -> U {
      U mask = shiftLeft<U>(~shiftLeft<U>(-1, length), position);
      return (base & ~mask) | (shiftLeft(field, position) & mask);
    });
  else
    return false;
  return true;
}

[[gnu::always_inline]] inline uint32_t permute(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = 0;
#pragma clang loop unroll(full)
  for (unsigned index = 0; index < 4; ++index) {
    uint32_t selector = selectors >> 4 * index;
    uint32_t byte = (selector & 4 ? b : a) >> 8 * (selector & 3) & 0xFF;
    result |= (selector & 8 ? (byte >> 7) * 0xFF : byte) << 8 * index;
  }
  return result;
}

void decodePermute(Decoder &d) {
  std::optional<unsigned> mode = d.takeOneOf({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  if (!mode) {
    d.map<true>([](uint32_t a, uint32_t b, uint32_t c) { return permute(a, b, c); });
    return;
  }
  static constexpr uint16_t selectors[6][4] = {
      {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
      {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
      {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
  d.map([](uint32_t a, uint32_t b, uint32_t c,
           uint32_t row) { return permute(a, b, selectors[row][c & 3]); },
        {*mode});
}

void decodeMasking(Decoder &d, bool isSigned) {
  using U = uint32_t;
  // A count of 32 or more acts as 32, unless it wraps.
  U countMask = d.require({"clamp", "wrap"}) ? 31 : ~0U;
  if (d.mnemonic() == "bmsk")
    d.map([](U start, U width,
             U kept) { return shiftLeft(~shiftLeft(~0U, width & kept), start & kept); },
          {countMask});
  else
    d.map(
        [](U a, U width, U kept, U extends) -> U {
          width = std::min(width & kept, 32U);
          return extends ? extractField<int32_t>(a, 0, width) : extractField(a, 0, width);
        },
        {countMask, isSigned});
}

/// `add`, `min` and `max` on two 16-bit halves.
bool decodePackedInteger(Decoder &d, Type type) {
  static constexpr std::array<std::string_view, 3> names{"add", "min", "max"};
  uint32_t operation = std::ranges::find(names, d.mnemonic()) - names.begin();
  if (operation == names.size() || type.bits != 16)
    return false;
  d.map(
      [](uint32_t a, uint32_t b, uint32_t how, uint32_t sign) {
        auto half = [&](uint16_t x, uint16_t y) -> uint32_t {
          return how == 0 ? (x + y) & 0xFFFF : ((x ^ sign) < (y ^ sign)) == (how == 1) ? x : y;
        };
        return half(a, b) | half(a >> 16, b >> 16) << 16;
      },
      {operation, type.kind == Type::Signed ? 0x8000U : 0});
  return true;
}

/// `add.cc`, `addc`, `sub.cc` and `subc`.
template <typename U>
bool decodeCarrying(Decoder &d, Type type) {
  std::string_view name = d.mnemonic();
  bool readsCarry = name == "addc" || name == "subc";
  bool writesCarry = (readsCarry || name == "add" || name == "sub") && d.take("cc");
  if (!readsCarry && !writesCarry)
    return false;
  std::vector inputs{d.source(1, type), d.source(2, type),
                     readsCarry ? d.carryFlag() : d.constant(0),
                     d.constant(name.starts_with("sub"))};
  static constexpr auto total = [](Doubled<U> a, U b, bool carry, uint32_t subtracts) {
    return subtracts ? a - b - carry : a + b + carry;
  };
  Operand carry = d.temporary();
  d.apply([](U a, U b, bool c, uint32_t s) { return total(a, b, c, s) >> 8 * sizeof(U) != 0; },
          carry, inputs);
  d.apply([](U a, U b, bool c, uint32_t s) -> U { return total(a, b, c, s); },
          d.destination(0, type), inputs);
  if (writesCarry)
    d.apply([](bool flag) { return flag; }, d.carryFlag(), {carry});
  return true;
}

/// The operations that exist only on 32 bits.
bool decodeWord(Decoder &d, Type type) {
  using U = uint32_t;
  std::string_view name = d.mnemonic();
  bool isSigned = type.kind == Type::Signed;
  if (name == "prmt")
    decodePermute(d);
  else if (name == "lop3")
    d.map<true>([](U a, U b, U c, U table) {
      U result = 0;
#pragma clang loop unroll(full)
      for (unsigned row = 0; row < 8; ++row)
        result |=
            -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
      return result;
    });
  else if (name == "shf")
    d.map(
        [](U low, U high, U count, U left, U clamps) -> U {
          count = clamps ? std::min(count, 32U) : count & 31;
          return (uint64_t{high} << 32 | low) >> (left ? 32 - count : count);
        },
        {d.require({"r", "l"}), d.require({"wrap", "clamp"})});
  else if (name == "szext" || name == "bmsk")
    decodeMasking(d, isSigned);
  else if (name == "mul24" && d.take("lo"))
    d.map(
        [](int32_t a, int32_t b, U extends) -> U {
          return extends ? static_cast<U>(a << 8 >> 8) * (b << 8 >> 8)
                         : static_cast<U>(a & 0xFFFFFF) * (b & 0xFFFFFF);
        },
        {isSigned});
  else if (name == "dp4a")
    d.map(
        [](U a, U b, U sum, U aSigned, U bSigned) {
          auto byte = [](U bits, U extends) { return extends ? int8_t(bits) : int(bits & 0xFF); };
          for (unsigned shift = 0; shift < 32; shift += 8)
            sum += byte(a >> shift, aSigned) * byte(b >> shift, bSigned);
          return sum;
        },
        {isSigned, d.takeType().kind == Type::Signed});
  else if ((name == "add" || name == "sub") && isSigned && d.take("sat"))
    d.map(
        [](int32_t a, int32_t b, U subtracts) -> int32_t {
          return std::clamp<int64_t>(subtracts ? int64_t{a} - b : int64_t{a} + b, INT32_MIN,
                                     INT32_MAX);
        },
        {name == "sub"});
  else if (name == "max" && isSigned && d.take("relu"))
    d.map([](int32_t a, int32_t b) { return std::max({a, b, 0}); });
  else if (name == "min" && isSigned && d.take("relu"))
    d.map([](int32_t a, int32_t b) { return std::max(std::min(a, b), 0); });
  else
    return false;
  return true;
}

template <typename T>
bool decodeWidth(Decoder &d, Type type) {
  using U = std::make_unsigned_t<T>;
  return (sizeof(T) >= 4 && decodeCarrying<Storage<T>>(d, type)) ||
         decodeWrapping<Storage<T>>(d, type) || decodeBits<U>(d) ||
         (type.kind == Type::Signed ? decodeTyped<T>(d, type) : decodeTyped<U>(d, type));
}

} // namespace

void emitComparison(Decoder &d, Handler compare, const std::vector<Operand> &inputs) {
  std::vector<Operand> results = d.destinations(0, pred);
  std::optional<unsigned> combine = d.takeOneOf({"and", "or", "xor"});
  if (!combine && results.size() == 1) {
    d.emit(compare, results, inputs);
    return;
  }
  // The second result combines the opposite of the comparison. Both are found before either is
  // written, since either may be an input.
  Operand both = d.temporary(), other = combine ? d.source(3, pred) : d.constant(~0U);
  d.emit(compare, {both}, inputs);
  d.apply(
      [](bool truth, bool with, uint32_t how) -> uint32_t {
        auto join = [&](bool value) {
          return how == 0 ? value & with : how == 1 ? value | with : value ^ with;
        };
        return join(truth) | join(!truth) << 1;
      },
      both, {both, other, d.constant(combine.value_or(0))});
  for (size_t index = 0; index < results.size(); ++index)
    d.apply([](uint32_t bits, uint32_t bit) -> bool { return bits >> bit & 1; }, results[index],
            {both, d.constant(index)});
}

bool decodeInteger(Decoder &d, Type type) {
  if (type.packed)
    return decodePackedInteger(d, type);
  if (type == pred)
    return decodeWrapping<uint32_t>(d, type);
  if (type.bits == 16)
    return decodeWidth<int16_t>(d, type);
  if (type.bits == 32)
    return decodeWord(d, type) || decodeWidth<int32_t>(d, type);
  return type.bits == 64 && decodeWidth<int64_t>(d, type);
}

} // namespace diecast::sim
