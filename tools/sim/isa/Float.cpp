// Floating-point arithmetic. The common f32 and bf16x2 forms run as vectors; every other
// form goes a lane at a time through one general routine. The `.approx` forms are rounded
// correctly.
#include "tools/sim/isa/Decoder.h"
#include "tools/sim/isa/Numbers.h"

#include <algorithm>
#include <cfenv>
#include <cmath>

namespace diecast::sim {
namespace {

/// `a`, `b` and `c` are the sources; the mode is for the few operations that ask about it.
struct FloatOperation {
  std::string_view name;
  unsigned arity;
  double (*compute)(double a, double b, double c, FloatMode mode);
};

template <typename T>
[[gnu::always_inline]] inline T choose(T a, T b, bool wantsMax, bool propagatesNaN) {
  // Of two equal values the larger has fewer bits set, which puts -0 below +0.
  auto aBits = std::bit_cast<Storage<T>>(a), bBits = std::bit_cast<Storage<T>>(b);
  T tie = std::bit_cast<T>(wantsMax ? aBits & bBits : aBits | bBits);
  bool takesA = (wantsMax ? a > b : a < b) | std::isnan(propagatesNaN ? a : b);
  return a == b ? tie : takesA ? a : b;
}

constexpr FloatOperation floatOperations[] = {
    {"add", 2, [](double a, double b, double, FloatMode) { return a + b; }},
    {"sub", 2, [](double a, double b, double, FloatMode) { return a - b; }},
    {"mul", 2, [](double a, double b, double, FloatMode) { return a * b; }},
    {"div", 2, [](double a, double b, double, FloatMode) { return a / b; }},
    {"fma", 3, [](double a, double b, double c, FloatMode) { return std::fma(a, b, c); }},
    {"mad", 3, [](double a, double b, double c, FloatMode) { return std::fma(a, b, c); }},
    {"rcp", 1, [](double a, double, double, FloatMode) { return 1 / a; }},
    {"sqrt", 1, [](double a, double, double, FloatMode) { return std::sqrt(a); }},
    {"rsqrt", 1, [](double a, double, double, FloatMode) { return 1 / std::sqrt(a); }},
    {"ex2", 1, [](double a, double, double, FloatMode) { return std::exp2(a); }},
    {"lg2", 1, [](double a, double, double, FloatMode) { return std::log2(a); }},
    {"sin", 1, [](double a, double, double, FloatMode) { return std::sin(a); }},
    {"cos", 1, [](double a, double, double, FloatMode) { return std::cos(a); }},
    {"tanh", 1, [](double a, double, double, FloatMode) { return std::tanh(a); }},
    {"neg", 1, [](double a, double, double, FloatMode) { return -a; }},
    {"abs", 1, [](double a, double, double, FloatMode) { return std::fabs(a); }},
    {"copysign", 2, [](double a, double b, double, FloatMode) { return std::copysign(b, a); }},
    {"min", 2,
     [](double a, double b, double, FloatMode m) { return choose(a, b, false, m.propagatesNaN); }},
    {"max", 2,
     [](double a, double b, double, FloatMode m) { return choose(a, b, true, m.propagatesNaN); }}};

/// A result for a narrower type is rounded to odd, which makes rounding it again harmless.
double computeRounded(const std::array<double, 3> &x, Type type, FloatMode mode) {
  static constexpr std::array hostModes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  auto compute = [&](int hostMode) {
    std::fesetround(hostMode);
    volatile double result = floatOperations[mode.operation].compute(x[0], x[1], x[2], mode);
    std::fesetround(FE_TONEAREST);
    return result;
  };
  int wanted = hostModes[static_cast<unsigned>(mode.rounding)];
  const FloatOperation &operation = floatOperations[mode.operation];
  if (wanted == FE_TONEAREST && (type == f64 || operation.arity < 3))
    return operation.compute(x[0], x[1], x[2], mode);
  if (type == f64)
    return compute(wanted);
  double below = compute(FE_DOWNWARD), above = compute(FE_UPWARD);
  if (below == above) // Only the sign of a zero can differ.
    return wanted == FE_DOWNWARD ? below : above;
  return std::bit_cast<uint64_t>(below) & 1 ? below : above;
}

Flow computeAnyFloat(Warp &warp, const Instruction &instruction, Mask mask) {
  Type type = instruction.type;
  FloatMode mode = floatMode(instruction.mode);
  for (unsigned lane : Lanes{mask}) {
    uint64_t result = 0;
    for (unsigned shift = 0; shift < 8 * type.bytes(); shift += type.bits) {
      std::array<double, 3> inputs{};
      for (unsigned index = 0; index + 1 < instruction.operands.size(); ++index)
        inputs[index] =
            decodeNumber(warp.read(instruction.source(index), lane) >> shift, type, mode.flushes);
      result |= encodeNumber(computeRounded(inputs, type, mode), type, mode) << shift;
    }
    warp.write(instruction.operands[0], lane, result);
  }
  return Flow::Next;
}

[[gnu::always_inline]] inline float flush(float value) {
  return std::fabs(value) < 0x1p-126F ? std::copysign(0.0F, value) : value;
}

/// 2^x in a form that vectorises: a Taylor series in double, good to about 2^-37.
[[gnu::always_inline]] inline float exp2Lane(float x) {
  double clamped = x < -200 ? -200 : x > 200 ? 200 : x;
  double shifted = clamped + 0x1.8p52; // Its low bits are now the nearest integer.
  double r = (clamped - (shifted - 0x1.8p52)) * 0.6931471805599453, sum = 1;
#pragma clang loop unroll(full)
  for (int term = 9; term > 0; --term)
    sum = 1 + sum * (r * (1.0 / term));
  return static_cast<float>(sum *
                            std::bit_cast<double>((std::bit_cast<uint64_t>(shifted) + 1023) << 52));
}

/// Emits the vector form of an f32 operation that rounds to nearest and does not saturate.
template <bool Flushes>
bool decodeCommonFloat(Decoder &d, bool propagatesNaN) {
  static constexpr auto f = [](float value) { return Flushes ? flush(value) : value; };
  std::string_view name = d.mnemonic();
  if (name == "add")
    d.map<true>([](float a, float b) { return f(f(a) + f(b)); });
  else if (name == "sub")
    d.map<true>([](float a, float b) { return f(f(a) - f(b)); });
  else if (name == "mul")
    d.map<true>([](float a, float b) { return f(f(a) * f(b)); });
  else if (name == "div")
    d.map<true>([](float a, float b) { return f(f(a) / f(b)); });
  else if (name == "fma")
    d.map<true>([](float a, float b, float c) { return f(__builtin_fmaf(f(a), f(b), f(c))); });
  else if (name == "neg")
    d.map<true>([](float a) { return -f(a); });
  else if (name == "abs")
    d.map([](float a) { return std::fabs(f(a)); });
  else if (name == "rcp")
    d.map([](float a) { return f(1 / f(a)); });
  else if (name == "sqrt")
    d.map([](float a) { return std::sqrt(f(a)); });
  else if (name == "rsqrt")
    d.map([](float a) -> float { return 1 / std::sqrt(double{f(a)}); });
  else if (name == "ex2")
    d.map<true>([](float a) { return f(exp2Lane(a)); });
  else if (name == "min" || name == "max")
    d.map<true>([](float a, float b, uint32_t wantsMax,
                   uint32_t keepsNaN) { return choose(f(a), f(b), wantsMax, keepsNaN); },
                {name == "max", propagatesNaN});
  else
    return false;
  return true;
}

/// An f32 has over twice the bits of a bf16, so rounding to it first changes no result.
template <typename Operation>
void mapBFloatPairs(Decoder &d) {
  d.map<true>([](uint32_t a, uint32_t b) {
    return roundToBFloat(Operation{}(widenBFloat(a >> 16), widenBFloat(b >> 16))) << 16 |
           roundToBFloat(Operation{}(widenBFloat(a), widenBFloat(b)));
  });
}

/// Emits the vector form of a bf16x2 operation that rounds to nearest and has no other modifier.
bool decodeBFloatPairs(Decoder &d) {
  if (d.mnemonic() == "add")
    mapBFloatPairs<std::plus<>>(d);
  else if (d.mnemonic() == "sub")
    mapBFloatPairs<std::minus<>>(d);
  else if (d.mnemonic() == "mul")
    mapBFloatPairs<std::multiplies<>>(d);
  else
    return false;
  return true;
}

/// A relation is the set of outcomes for which it holds: less 1, equal 2, greater 4, unordered 8.
template <typename T>
[[gnu::always_inline]] inline bool holds(T a, T b, uint32_t relation) {
  return relation & (a < b ? 1 : a == b ? 2 : a > b ? 4 : 8);
}

uint32_t takeRelation(Decoder &d) {
  return 1 + d.require({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu",
                        "gtu", "neu", "geu"});
}

/// One element of a source as an f32, flushed if it is subnormal in its own type and that is asked.
Operand widenElement(Decoder &d, Operand source, Type type, unsigned element, bool flushes) {
  if (type == f32 && !flushes)
    return source;
  Operand widened = d.temporary();
  d.apply(
       [](uint32_t bits, uint32_t shift, uint32_t kind, uint32_t width, uint32_t ftz) -> float {
         return decodeNumber(bits >> shift, {Type::Kind(kind), uint8_t(width)}, ftz);
       },
       widened,
       {source, d.constant(element * type.bits), d.constant(type.kind), d.constant(type.bits),
        d.constant(flushes)})
      .flags = 0;
  return widened;
}

void decodeFloatComparison(Decoder &d, Type type) {
  Operand relation = d.constant(takeRelation(d)), a = d.source(1, type), b = d.source(2, type);
  if (type == f64)
    return emitComparison(
        d, lanewise<decltype([](double x, double y, uint32_t r) { return holds(x, y, r); })>(),
        {a, b, relation});
  bool flushes = d.take("ftz");
  Handler compare =
      lanewise<decltype([](float x, float y, uint32_t r) { return holds(x, y, r); }), true>();
  auto inputs = [&](unsigned element) {
    return std::vector{widenElement(d, a, type, element, flushes),
                       widenElement(d, b, type, element, flushes), relation};
  };
  if (!type.packed)
    return emitComparison(d, compare, inputs(0));
  std::vector<Operand> results = d.destinations(0, pred);
  for (unsigned element = 0; element < results.size() && element < 2; ++element)
    d.emit(compare, {results[element]}, inputs(element));
}

template <typename T>
void decodeTest(Decoder &d) {
  d.map(
      [](T a, uint32_t property) {
        bool subnormal = std::fpclassify(a) == FP_SUBNORMAL; // Zero counts as normal.
        return std::array{std::isfinite(a),
                          std::isinf(a),
                          !std::isnan(a),
                          std::isnan(a),
                          std::isfinite(a) && !subnormal,
                          subnormal}[property];
      },
      {d.require({"finite", "infinite", "number", "notanumber", "normal", "subnormal"})});
}

} // namespace

bool decodeFloat(Decoder &d, Type type) {
  std::string_view name = d.mnemonic();
  if (type.kind != Type::Float && type.kind != Type::BFloat)
    return false;
  if (name == "setp") {
    decodeFloatComparison(d, type);
    return true;
  }
  if (name == "testp" && type.bits >= 32) {
    type.isWide() ? decodeTest<double>(d) : decodeTest<float>(d);
    return true;
  }
  const auto *operation = std::ranges::find(floatOperations, name, &FloatOperation::name);
  if (operation == std::end(floatOperations))
    return false;
  FloatMode mode;
  mode.operation = operation - floatOperations;
  if (!d.takeOneOf({"approx", "full"}))
    mode.rounding = static_cast<Rounding>(d.takeOneOf({"rn", "rz", "rm", "rp"}).value_or(0));
  mode.flushes = d.take("ftz");
  mode.saturates = d.take("sat");
  mode.rectifies = d.take("relu");
  mode.propagatesNaN = d.take("NaN");
  bool isPlain = mode.rounding == Rounding::NearestEven && !mode.saturates && !mode.rectifies;
  if (isPlain && type == Type{Type::BFloat, 16, true} && !mode.flushes && decodeBFloatPairs(d))
    return true;
  if (isPlain && type == f32 &&
      (mode.flushes ? decodeCommonFloat<true> : decodeCommonFloat<false>)(d, mode.propagatesNaN))
    return true;
  std::vector<Operand> inputs;
  for (size_t index = 1; index <= operation->arity; ++index)
    inputs.push_back(d.source(index, type));
  Instruction &instruction = d.emit(computeAnyFloat, {d.destination(0, type)}, inputs);
  instruction.type = type;
  instruction.mode = std::bit_cast<uint32_t>(mode);
  return true;
}

} // namespace diecast::sim
