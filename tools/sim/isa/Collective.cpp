// Instructions in which the lanes of one warp exchange values.
#include "tools/sim/isa/Addressing.h"
#include "tools/sim/isa/Decoder.h"
#include "tools/sim/isa/Numbers.h"

#include <cmath>

namespace diecast::sim {
namespace {

/// The lanes that take part with `lane`, which must be one of them.
Mask membersOf(const Warp &warp, const Instruction &instruction, unsigned lane, Mask mask) {
  Mask members = warp.row(instruction.operands.back())[lane];
  if (!(members >> lane & 1))
    warp.fail(instruction, lane, concat("this lane is not in its own member mask ", hex(members)));
  return members & mask;
}

enum class ShuffleMode : uint8_t { Up, Down, Butterfly, Index };

template <ShuffleMode Mode>
struct Shuffle {
  [[gnu::always_inline]] static Flow run(Warp &warp, const Instruction &instruction, Mask mask) {
    const uint32_t *values = warp.row(instruction.source(0)), *b = warp.row(instruction.source(1)),
                   *c = warp.row(instruction.source(2)), *members = warp.row(instruction.source(3));
    alignas(64) uint32_t results[warpSize], inRange[warpSize];
    Mask included = 0;
#pragma clang loop vectorize(enable) unroll(disable)
    for (int lane = 0; lane < int{warpSize}; ++lane) {
      int step = b[lane] & 31, segment = c[lane] >> 8 & 31;
      int limit = (lane & segment) | (c[lane] & 31 & ~segment);
      int from = Mode == ShuffleMode::Up          ? lane - step
                 : Mode == ShuffleMode::Down      ? lane + step
                 : Mode == ShuffleMode::Butterfly ? lane ^ step
                                                  : (lane & segment) | (step & ~segment);
      bool valid = Mode == ShuffleMode::Up ? from >= limit : from <= limit;
      from = valid ? from : lane;
      uint32_t value = values[from];
      results[lane] = (mask & members[lane]) >> from & 1 ? value : poisonWord;
      inRange[lane] = toRegister(valid);
      included |= members[lane] & 1U << lane;
    }
    if (mask & ~included)
      membersOf(warp, instruction, firstLane(mask & ~included), mask);
    storeLanes(warp.row(instruction.operands[0]), results, mask);
    if (instruction.destinationCount == 2)
      storeLanes(warp.row(instruction.operands[1]), inRange, mask);
    return Flow::Next;
  }
};

Flow vote(Warp &warp, const Instruction &instruction, Mask mask) {
  Mask truths = warp.test(instruction.source(0));
  for (unsigned lane : Lanes{mask}) {
    Mask members = membersOf(warp, instruction, lane, mask), ballot = truths & members;
    bool all = ballot == members, any = ballot != 0;
    warp.write(instruction.operands[0], lane,
               std::array{toRegister(all), toRegister(any), toRegister(all || !any),
                          ballot}[instruction.mode]);
  }
  return Flow::Next;
}

Flow reduce(Warp &warp, const Instruction &instruction, Mask mask) {
  const uint32_t *values = warp.row(instruction.source(0));
  uint32_t sign = instruction.type.kind == Type::Signed ? 1U << 31 : 0, results[warpSize] = {};
  for (unsigned lane : Lanes{mask}) {
    uint32_t &a = results[lane] = values[lane];
    for (unsigned other : Lanes{membersOf(warp, instruction, lane, mask) & ~(1U << lane)}) {
      uint32_t b = values[other];
      bool less = (a ^ sign) < (b ^ sign);
      a = std::array{a + b, less ? a : b, less ? b : a, a & b, a | b, a ^ b}[instruction.mode];
    }
  }
  storeLanes(warp.row(instruction.operands[0]), results, mask);
  return Flow::Next;
}

Flow matchAny(Warp &warp, const Instruction &instruction, Mask mask) {
  uint32_t results[warpSize] = {};
  for (unsigned lane : Lanes{mask})
    for (unsigned other : Lanes{membersOf(warp, instruction, lane, mask)})
      results[lane] |=
          Mask{warp.read(instruction.source(0), lane) == warp.read(instruction.source(0), other)}
          << other;
  storeLanes(warp.row(instruction.operands[0]), results, mask);
  return Flow::Next;
}

Flow elect(Warp &warp, const Instruction &instruction, Mask mask) {
  for (unsigned lane : Lanes{mask}) {
    unsigned leader = firstLane(membersOf(warp, instruction, lane, mask));
    warp.write(instruction.operands[0], lane, leader);
    warp.write(instruction.operands[1], lane, toRegister(lane == leader));
  }
  return Flow::Next;
}

Flow activeMask(Warp &warp, const Instruction &instruction, Mask mask) {
  for (unsigned lane : Lanes{mask})
    warp.write(instruction.operands[0], lane, mask);
  return Flow::Next;
}

/// `ldmatrix` and `stmatrix`: eight lanes name the rows of each 8x8 matrix, and lane 4r + q holds
/// columns 2q and 2q + 1 of row r, or with `.trans` those rows of column r.
Flow moveMatrices(Warp &warp, const Instruction &instruction, Mask) {
  bool isLoad = instruction.destinationCount > 0, transposes = instruction.mode;
  unsigned count = instruction.operands.size() - 1;
  uint16_t rows[4][8][8];
  auto forEachHalf = [&](auto visit) {
    for (unsigned matrix = 0; matrix < count; ++matrix) {
      auto *halves = warp.row<uint16_t>(instruction.operands[matrix + !isLoad]);
      for (unsigned half = 0; half < 64; ++half)
        visit(halves[half],
              transposes ? rows[matrix][half % 8][half / 8] : rows[matrix][half / 8][half % 8]);
    }
  };
  if (!isLoad)
    forEachHalf([](uint16_t &held, uint16_t &stored) { stored = held; });
  for (unsigned lane = 0; lane < 8 * count; ++lane) {
    uint16_t *row = rows[lane / 8][lane % 8];
    uint64_t address = addressOf(warp, instruction, lane);
    if (isLoad)
      std::memcpy(row, resolveLane(warp, instruction, lane, address, 16, Intent::Read), 16);
    else
      std::memcpy(resolveLane(warp, instruction, lane, address, 16, Intent::Write, row), row, 16);
  }
  if (isLoad)
    forEachHalf([](uint16_t &held, uint16_t &stored) { held = stored; });
  return Flow::Next;
}

/// `mma.sync.m16n8k16` with f32 sums. The sources are four registers of A, two of B, four of C.
Flow multiplyMatrices(Warp &warp, const Instruction &instruction, Mask mask) {
  auto element = [&](unsigned source, unsigned line, unsigned k) {
    uint32_t bits = warp.row(instruction.source(source))[line * 4 + k % 8 / 2] >> k % 2 * 16;
    return instruction.type == bf16 ? widenBFloat(bits) : widenHalf(bits);
  };
  uint32_t results[4][warpSize];
  for (unsigned index = 0; index < 4; ++index)
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      auto sum = fromRegister<float>(warp.row(instruction.source(6 + index))[lane]);
      for (unsigned k = 0; k < 16; ++k)
        sum += element(index / 2 + k / 8 * 2, lane / 4, k) *
               element(4 + k / 8, lane % 4 * 2 + index % 2, k);
      results[index][lane] = toRegister(sum);
    }
  for (unsigned index = 0; index < 4; ++index)
    storeLanes(warp.row(instruction.operands[index]), results[index], mask);
  return Flow::Next;
}

/// Emits an instruction whose sources are the arguments after the first, ending in a member mask.
Instruction &emitWithMembers(Decoder &d, Handler run, const std::vector<Operand> &results,
                             std::initializer_list<Type> types) {
  d.require({"sync"});
  std::vector<Operand> inputs;
  for (Type type : types)
    inputs.push_back(d.source(1 + inputs.size(), type));
  inputs.push_back(d.source(1 + inputs.size(), b32));
  Instruction &instruction = d.emit(run, results, inputs);
  instruction.flags |= Instruction::HasMembers;
  return instruction;
}

void decodeShuffle(Decoder &d) {
  d.require({"b32"});
  Handler run = std::array{
      Versions<Shuffle<ShuffleMode::Up>>::best(), Versions<Shuffle<ShuffleMode::Down>>::best(),
      Versions<Shuffle<ShuffleMode::Butterfly>>::best(),
      Versions<Shuffle<ShuffleMode::Index>>::best()}[d.require({"up", "down", "bfly", "idx"})];
  const std::vector<ptx::Value> &names = d.argument(0).values;
  std::vector results{d.destination(names[0], b32)};
  if (names.size() > 1)
    results.push_back(d.destination(names[1], pred));
  emitWithMembers(d, run, results, {b32, b32, b32});
}

void decodeMatrixMove(Decoder &d, bool isLoad) {
  for (std::string_view modifier : {"sync", "aligned", "m8n8", "b16"})
    d.require({modifier});
  Space space = d.takeSpace();
  auto [base, offset] = d.address(isLoad, space);
  std::vector<Operand> values = isLoad ? d.destinations(0, b32) : d.sources(1, b32);
  if (values.size() != 1U << d.require({"x1", "x2", "x4"}))
    d.refuse("its vector is wrong");
  if (!isLoad)
    values.insert(values.begin(), base);
  Instruction &instruction =
      isLoad ? d.emit(moveMatrices, values, {base}) : d.emit(moveMatrices, {}, values);
  instruction.flags |= Instruction::Aligned;
  instruction.space = space;
  instruction.offset = offset;
  instruction.mode = d.take("trans");
  instruction.cost = {Cost::MatrixRows, 8 * static_cast<uint32_t>(instruction.operands.size() - 1)};
}

void decodeMma(Decoder &d) {
  for (std::string_view modifier : {"sync", "aligned", "m16n8k16", "row", "col", "f32", "f32"})
    d.require({modifier});
  Type type = d.takeType();
  std::vector<Operand> results = d.destinations(0, f32), inputs;
  for (size_t index = 1; index <= 3; ++index)
    std::ranges::copy(d.sources(index, index == 3 ? f32 : b32), std::back_inserter(inputs));
  if ((type != f16 && type != bf16) || d.takeType() != type || results.size() != 4 ||
      inputs.size() != 10)
    d.refuse();
  Instruction &instruction = d.emit(multiplyMatrices, results, inputs);
  instruction.flags |= Instruction::Aligned;
  instruction.type = type;
  instruction.cost = {Cost::Tensor, 2 * 16 * 8 * 16};
}

} // namespace

bool decodeCollective(Decoder &d) {
  std::string_view name = d.mnemonic();
  if (name == "shfl") {
    decodeShuffle(d);
  } else if (name == "vote") {
    Operand result = d.destination(0, d.takeType());
    emitWithMembers(d, vote, {result}, {pred}).mode = d.require({"all", "any", "uni", "ballot"});
  } else if (name == "redux") {
    Instruction &instruction = emitWithMembers(d, reduce, {d.destination(0, b32)}, {b32});
    instruction.mode = d.require({"add", "min", "max", "and", "or", "xor"});
    instruction.type = d.takeType();
    if (!instruction.type.isInteger())
      d.refuse();
  } else if (name == "match" && d.take("any")) {
    emitWithMembers(d, matchAny, {d.destination(0, b32)}, {d.takeType()});
  } else if (name == "elect" && d.argument(0).values.size() == 2) {
    const std::vector<ptx::Value> &names = d.argument(0).values;
    emitWithMembers(d, elect, {d.destination(names[0], b32), d.destination(names[1], pred)}, {});
  } else if (name == "activemask") {
    d.emit(activeMask, {d.destination(0, d.takeType())});
  } else if (name == "ldmatrix" || name == "stmatrix") {
    decodeMatrixMove(d, name == "ldmatrix");
  } else if (name == "mma") {
    decodeMma(d);
  } else {
    return false;
  }
  return true;
}

} // namespace diecast::sim
