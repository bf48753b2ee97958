// Makes a handler for a whole warp out of a function of one lane's values, as in
// `lanewise<decltype([](float a, float b) { return a + b; })>()`.
#pragma once

#include "tools/sim/machine/Block.h"

#include <cmath>
#include <cstring>

namespace diecast::sim {

enum class VectorUnit : uint8_t { Sse2, Avx2, Avx512 };
/// The widest that this host has.
VectorUnit hostVectorUnit();

#define DIECAST_SIM_AVX2 gnu::target("avx2,fma,bmi2")
#define DIECAST_SIM_AVX512                                                                         \
  gnu::target("avx2,fma,bmi2,avx512f,avx512vl,avx512bw,avx512dq"), clang::min_vector_width(512)

/// What holds a T in a register.
template <typename T>
using Storage = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <typename T>
constexpr Type typeOf() {
  Type::Kind kind = std::is_floating_point_v<T> ? Type::Float
                    : std::is_signed_v<T>       ? Type::Signed
                                                : Type::Unsigned;
  return std::is_same_v<T, bool> ? pred : Type{kind, 8 * sizeof(T)};
}

template <typename T>
[[gnu::always_inline]] inline T fromRegister(Storage<T> bits) {
  if constexpr (std::is_same_v<T, bool>)
    return bits >> 31;
  else if constexpr (std::is_floating_point_v<T>)
    return std::bit_cast<T>(bits);
  else
    return static_cast<T>(bits);
}

template <typename T>
[[gnu::always_inline]] inline Storage<T> toRegister(T value) {
  if constexpr (std::is_same_v<T, bool>)
    return value ? ~0U : 0;
  else if constexpr (std::is_floating_point_v<T>) // The GPU's NaN is positive, unlike the host's.
    return std::isnan(value) ? ~Storage<T>{0} >> 1 : std::bit_cast<Storage<T>>(value);
  else
    return static_cast<Storage<T>>(value);
}

template <typename T>
[[gnu::always_inline]] inline void storeLanes(T *__restrict row, const T *__restrict values,
                                              Mask mask) {
  if (mask == allLanes) {
    std::memcpy(row, values, warpSize * sizeof(T));
    return;
  }
  static constexpr auto laneBits = [] {
    std::array<Mask, warpSize> bits{};
    for (unsigned lane = 0; lane < warpSize; ++lane)
      bits[lane] = 1U << lane;
    return bits;
  }();
#pragma clang loop vectorize(enable) unroll(disable)
  for (unsigned lane = 0; lane < warpSize; ++lane) {
    T chosen = -T{(mask & laneBits[lane]) != 0};
    row[lane] = (values[lane] & chosen) | (row[lane] & ~chosen);
  }
}

template <typename Function, typename = decltype(&Function::operator())>
struct Signature;

template <typename Function, typename Result, typename... Inputs>
struct Signature<Function, Result (Function::*)(Inputs...) const> {
  static constexpr std::array types{typeOf<Result>(), typeOf<Inputs>()...};

  /// Computes every lane, so the function must accept any value.
  [[gnu::always_inline]] static Flow run(Warp &warp, const Instruction &instruction, Mask mask) {
    return run(warp, instruction.operands.data(), mask, std::index_sequence_for<Inputs...>());
  }

  template <size_t... Index>
  [[gnu::always_inline]] static Flow run(Warp &warp, const Operand *operands, Mask mask,
                                         std::index_sequence<Index...>) {
    const void *inputs[] = {warp.row(operands[Index + 1])...};
    alignas(64) Storage<Result> results[warpSize];
#pragma clang loop unroll(disable)
    for (unsigned lane = 0; lane < warpSize; ++lane)
      results[lane] = toRegister(Function{}(
          fromRegister<Inputs>(static_cast<const Storage<Inputs> *>(inputs[Index])[lane])...));
    storeLanes(warp.row<Storage<Result>>(operands[0]), results, mask);
    return Flow::Next;
  }
};

/// `Body::run`, compiled once for each vector unit.
template <typename Body>
struct Versions {
  static Flow sse2(Warp &warp, const Instruction &instruction, Mask mask) {
    return Body::run(warp, instruction, mask);
  }
  [[DIECAST_SIM_AVX2]] static Flow avx2(Warp &warp, const Instruction &instruction, Mask mask) {
    return Body::run(warp, instruction, mask);
  }
  [[DIECAST_SIM_AVX512]] static Flow avx512(Warp &warp, const Instruction &instruction, Mask mask) {
    return Body::run(warp, instruction, mask);
  }
  static Handler best() {
    return std::array{sse2, avx2, avx512}[static_cast<unsigned>(hostVectorUnit())];
  }
};

template <typename Function, bool Hot = false>
Handler lanewise() {
  if constexpr (Hot)
    return Versions<Signature<Function>>::best();
  else
    return Versions<Signature<Function>>::sse2;
}

} // namespace diecast::sim
