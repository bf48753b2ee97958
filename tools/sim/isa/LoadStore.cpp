// Loads, stores, atomics, and the hints that only speed them up.
#include "tools/sim/isa/Addressing.h"
#include "tools/sim/isa/Decoder.h"
#include "tools/sim/isa/Numbers.h"

namespace diecast::sim {
namespace {

/// Loads `Count` elements of type T into each lane.
template <typename T, unsigned Count>
struct Load {
  [[gnu::always_inline]] static Flow run(Warp &warp, const Instruction &instruction, Mask mask) {
    constexpr uint32_t bytes = Count * sizeof(T);
    LanePointers pointers;
    if (!resolveTogether(warp, instruction, mask, bytes, Intent::Read, pointers))
      resolveApart(warp, instruction, mask, pointers);
    alignas(64) T gathered[warpSize * Count];
    for (unsigned lane = 0; lane < warpSize; ++lane)
      std::memcpy(&gathered[lane * Count], pointers[lane], bytes);
    alignas(64) Storage<T> values[Count][warpSize];
#pragma clang loop vectorize(enable) unroll(disable)
    for (unsigned lane = 0; lane < warpSize; ++lane)
      for (unsigned element = 0; element < Count; ++element)
        values[element][lane] = toRegister(gathered[lane * Count + element]);
    for (unsigned element = 0; element < Count; ++element)
      storeLanes(warp.row<Storage<T>>(instruction.operands[element]), values[element], mask);
    warp.polled |= instruction.semantics.strong;
    return Flow::Next;
  }

  [[gnu::noinline]] static void resolveApart(Warp &warp, const Instruction &instruction, Mask mask,
                                             LanePointers &pointers) {
    pointers.base = 0;
    for (unsigned lane : Lanes{mask})
      pointers.offsets[lane] = reinterpret_cast<uintptr_t>(
          resolveLane(warp, instruction, lane, addressOf(warp, instruction, lane),
                      Count * sizeof(T), Intent::Read));
    for (unsigned lane : Lanes{~mask})
      pointers.offsets[lane] = pointers.offsets[firstLane(mask)];
  }
};

/// A scalar parameter named in the instruction, which is the same for every lane.
template <typename T>
struct LoadParameter {
  [[gnu::always_inline]] static Flow run(Warp &warp, const Instruction &instruction, Mask mask) {
    unsigned lane = firstLane(mask);
    T value;
    std::memcpy(&value,
                resolveLane(warp, instruction, lane, addressOf(warp, instruction, lane), sizeof(T),
                            Intent::Read),
                sizeof(T));
    alignas(64) T values[warpSize];
    std::fill_n(values, warpSize, value);
    storeLanes(warp.row<T>(instruction.operands[0]), values, mask);
    return Flow::Next;
  }
};

template <typename T>
Handler loadHandler(size_t count) {
  if constexpr (sizeof(T) == 1 || std::is_signed_v<T>)
    return count == 1   ? Versions<Load<T, 1>>::sse2
           : count == 2 ? Versions<Load<T, 2>>::sse2
                        : Versions<Load<T, 4>>::sse2;
  else
    return count == 1   ? Versions<Load<T, 1>>::best()
           : count == 2 ? Versions<Load<T, 2>>::best()
                        : Versions<Load<T, 4>>::best();
}

template <typename T>
Flow store(Warp &warp, const Instruction &instruction, Mask mask) {
  unsigned count = instruction.operands.size() - 1;
  LanePointers pointers;
  bool together =
      resolveTogether(warp, instruction, mask, count * sizeof(T), Intent::Write, pointers);
  for (unsigned lane : Lanes{mask}) {
    std::array<T, 4> values;
    for (unsigned element = 0; element < count; ++element)
      values[element] = warp.row<Storage<T>>(instruction.operands[1 + element])[lane];
    uint8_t *target = together
                          ? pointers[lane]
                          : resolveLane(warp, instruction, lane, addressOf(warp, instruction, lane),
                                        count * sizeof(T), Intent::Write, values.data());
    for (unsigned element = 0; element < count; ++element)
      std::memcpy(target + element * sizeof(T), &values[element], sizeof(T));
  }
  return Flow::Next;
}

enum class Atomic : uint8_t { Add, Min, Max, And, Or, Xor, Exchange, Increment, Decrement, Swap };

uint64_t addFloats(uint64_t a, uint64_t b, Type type) {
  FloatMode mode;
  mode.flushes = type == f32;
  uint64_t sum = 0;
  for (unsigned shift = 0; shift < 8 * type.bytes(); shift += type.bits)
    sum |= encodeNumber(decodeNumber(a >> shift, type, mode.flushes) +
                            decodeNumber(b >> shift, type, mode.flushes),
                        type, mode)
           << shift;
  return sum;
}

/// The operands come zero-extended.
uint64_t update(Atomic operation, Type type, uint64_t old, uint64_t b, uint64_t c) {
  uint64_t sign = type.kind == Type::Signed ? uint64_t{1} << (type.bits - 1) : 0;
  switch (operation) {
  case Atomic::Add:
    return type.isFloat() ? addFloats(old, b, type) : old + b;
  case Atomic::Min:
    return std::min(old ^ sign, b ^ sign) ^ sign;
  case Atomic::Max:
    return std::max(old ^ sign, b ^ sign) ^ sign;
  case Atomic::And:
    return old & b;
  case Atomic::Or:
    return old | b;
  case Atomic::Xor:
    return old ^ b;
  case Atomic::Exchange:
    return b;
  case Atomic::Increment:
    return old >= b ? 0 : old + 1;
  case Atomic::Decrement:
    return old == 0 || old > b ? b : old - 1;
  case Atomic::Swap:
    return old == b ? c : old;
  }
  return old;
}

Flow atomic(Warp &warp, const Instruction &instruction, Mask mask) {
  unsigned bytes = instruction.type.bytes();
  uint64_t valid = ~uint64_t{0} >> (64 - 8 * bytes);
  for (unsigned lane : Lanes{mask}) {
    uint8_t *target = resolveLane(warp, instruction, lane, addressOf(warp, instruction, lane),
                                  bytes, Intent::Update);
    uint64_t old = 0;
    std::memcpy(&old, target, bytes);
    uint64_t updated = update(static_cast<Atomic>(instruction.mode), instruction.type, old,
                              warp.read(instruction.source(1), lane) & valid,
                              warp.read(instruction.operands.back(), lane) & valid);
    std::memcpy(target, &updated, bytes);
    if (instruction.destinationCount) {
      warp.write(instruction.operands[0], lane, old);
      warp.polled |= updated == old;
    }
  }
  return Flow::Next;
}

/// Takes the hints about caches, and the policy operand that follows `count` others.
void takeCacheHints(Decoder &d, size_t count) {
  if (d.take("L2::cache_hint"))
    d.source(count, b64);
  d.takeOneOf({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  d.takeOneOf({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
               "L1::no_allocate"});
  d.takeOneOf({"L2::evict_normal", "L2::evict_first", "L2::evict_last"});
  d.takeOneOf({"L2::64B", "L2::128B", "L2::256B"});
}

Instruction &emitAccess(Decoder &d, Handler run, Space space, size_t addressIndex,
                        const std::vector<Operand> &results, std::vector<Operand> inputs) {
  auto [base, offset] = d.address(addressIndex, space);
  inputs.insert(inputs.begin(), base);
  Instruction &instruction = d.emit(run, results, inputs);
  instruction.space = space;
  instruction.offset = offset;
  return instruction;
}

void decodeAccess(Decoder &d, bool isLoad) {
  Type type = d.takeType();
  Space space = d.takeSpace();
  Semantics semantics = d.takeSemantics();
  semantics.nonCoherent = isLoad && (d.take("nc") || d.mnemonic() == "ldu");
  takeCacheHints(d, 2);
  size_t count = d.take("v2") ? 2 : d.take("v4") ? 4 : 1;
  std::vector<Operand> values = isLoad ? d.destinations(0, type) : d.sources(1, type);
  if (values.size() != count || count * type.bytes() > 16 || type == pred)
    d.refuse("its vector is wrong");
  uint32_t bytes = count * type.bytes();
  unsigned width = std::countr_zero(type.bytes());
  if (!isLoad) {
    Handler run =
        std::array{store<uint8_t>, store<uint16_t>, store<uint32_t>, store<uint64_t>}[width];
    Instruction &instruction = emitAccess(d, run, space, 0, {}, values);
    instruction.semantics = semantics;
    instruction.cost = {Cost::Store, bytes};
    return;
  }
  bool isSigned = type.kind == Type::Signed;
  Handler run = std::array{isSigned ? loadHandler<int8_t> : loadHandler<uint8_t>,
                           isSigned ? loadHandler<int16_t> : loadHandler<uint16_t>,
                           loadHandler<uint32_t>, loadHandler<uint64_t>}[width](count);
  Instruction &load = emitAccess(d, run, space, 1, values, {});
  load.semantics = semantics;
  load.cost = {Cost::Load, bytes};
  if (space == Space::Parameter && load.source(0).isConstant && count == 1 && type.bytes() >= 4)
    load.run = type.isWide() ? Versions<LoadParameter<uint64_t>>::best()
                             : Versions<LoadParameter<uint32_t>>::best();
}

void decodeAtomic(Decoder &d, bool returnsOld) {
  Type type = d.takeType();
  Space space = d.takeSpace();
  Semantics semantics = d.takeSemantics("relaxed");
  auto operation = static_cast<Atomic>(
      d.require({"add", "min", "max", "and", "or", "xor", "exch", "inc", "dec", "cas"}));
  if (type.isFloat() && operation != Atomic::Add)
    d.refuse();
  d.take("noftz");
  std::vector<Operand> results, inputs{d.source(returnsOld + 1, type)};
  if (returnsOld)
    results.push_back(d.destination(0, type));
  if (operation == Atomic::Swap)
    inputs.push_back(d.source(3, type));
  takeCacheHints(d, returnsOld + 1 + inputs.size());
  Instruction &instruction = emitAccess(d, atomic, space, returnsOld, results, inputs);
  instruction.semantics = semantics;
  instruction.type = type;
  instruction.cost = {Cost::Atomic, type.bytes()};
  instruction.mode = static_cast<uint32_t>(operation);
}

/// A policy changes no result, so any value serves.
void decodeCreatePolicy(Decoder &d) {
  d.require({"fractional"});
  while (d.takePrefixed("L2::evict_")) {
  }
  d.require({"b64"});
  if (d.argumentCount() > 1)
    d.source(1, f32);
  d.apply([](uint64_t policy) { return policy; }, d.destination(0, b64), {d.constant(0, true)});
}

} // namespace

bool decodeLoadStore(Decoder &d) {
  std::string_view name = d.mnemonic();
  if (name == "ld" || name == "ldu" || name == "st") {
    decodeAccess(d, name != "st");
  } else if (name == "atom" || name == "red") {
    decodeAtomic(d, name == "atom");
  } else if (name == "createpolicy") {
    decodeCreatePolicy(d);
  } else if (name == "prefetch" || name == "prefetchu") {
    // A prefetch has no effect that a program can see, even at a bad address.
    bool isForMap = d.take("tensormap");
    if (!isForMap)
      d.require({"L1", "L2", "L2::evict_last", "L2::evict_normal"});
    d.address(0, d.takeSpace());
    if (isForMap) // It runs only to be listed among the report's forms.
      d.emit([](Warp &, const Instruction &, Mask) { return Flow::Next; });
  } else {
    return false;
  }
  return true;
}

} // namespace diecast::sim
