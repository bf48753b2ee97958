// Instructions that move bits without reading them, and the special registers.
#include "tools/sim/isa/Decoder.h"

#include <algorithm>
#include <numeric>

namespace diecast::sim {
namespace {

void fillThreadIndex(const Warp &warp, uint32_t *lanes, unsigned axis) {
  const Dim3 &size = warp.block->grid.launch.block;
  uint32_t first = warp.index * warpSize;
  if (axis == 0 && first + warpSize <= size[0])
    return std::iota(lanes, lanes + warpSize, first);
  for (unsigned lane = 0; lane < warpSize; ++lane)
    lanes[lane] = delinearize(size, first + lane)[axis];
}

/// Fills a register from a function of the warp, the lane and the axis.
template <typename Read>
SpecialRegister special(Read) {
  return {{},
          [](const Warp &warp, uint32_t *lanes, unsigned axis) {
            for (unsigned lane = 0; lane < warpSize; ++lane)
              lanes[lane] = Read{}(warp, lane, axis);
          },
          0};
}

void fillBlockIndex(const Warp &warp, uint32_t *lanes, unsigned axis) {
  std::fill_n(lanes, warpSize, warp.block->grid.launch.blockIndex(warp.block->number)[axis]);
}

void decodePack(Decoder &decoder, Type type) {
  size_t count = decoder.argument(1).values.size();
  if ((count != 2 && count != 4) || type.bits / count < 8)
    decoder.refuse();
  std::vector<Operand> parts =
      decoder.sources(1, {Type::Bits, static_cast<uint8_t>(type.bits / count)});
  Operand whole = decoder.destination(0, type);
  if (count == 2 && type.bits == 16)
    decoder.apply([](uint8_t a, uint8_t b) { return a | b << 8; }, whole, parts);
  else if (count == 2 && type.bits == 32)
    decoder.apply<true>([](uint16_t a, uint32_t b) { return a | b << 16; }, whole, parts);
  else if (count == 2)
    decoder.apply<true>([](uint32_t a, uint32_t b) { return a | uint64_t{b} << 32; }, whole, parts);
  else if (type.bits == 32)
    decoder.apply(
        [](uint8_t a, uint8_t b, uint8_t c, uint32_t d) { return a | b << 8 | c << 16 | d << 24; },
        whole, parts);
  else
    decoder.apply(
        [](uint16_t a, uint16_t b, uint16_t c, uint16_t d) {
          return a | uint64_t{b} << 16 | uint64_t{c} << 32 | uint64_t{d} << 48;
        },
        whole, parts);
}

void decodeUnpack(Decoder &decoder, Type type) {
  const std::vector<ptx::Value> &parts = decoder.argument(0).values;
  if ((parts.size() != 2 && parts.size() != 4) || type.bits / parts.size() < 8)
    decoder.refuse();
  Type partType{Type::Bits, static_cast<uint8_t>(type.bits / parts.size())};
  Operand whole = decoder.source(1, type);
  for (size_t index = 0; index < parts.size(); ++index) {
    if (parts[index].name == "_")
      continue;
    Operand part = decoder.destination(parts[index], partType);
    std::vector inputs{whole, decoder.constant(index * partType.bits)};
    if (type.isWide())
      decoder.apply<true>([](uint64_t bits, uint32_t shift) -> uint32_t { return bits >> shift; },
                          part, inputs);
    else
      decoder.apply<true>([](uint32_t bits, uint32_t shift) { return bits >> shift; }, part,
                          inputs);
  }
}

/// Clocks count the grid's instructions, which is enough for a loop that backs off or times out.
Flow readClock(Warp &warp, const Instruction &instruction, Mask mask) {
  for (unsigned lane : Lanes{mask})
    warp.write(instruction.operands[0], lane, warp.block->grid.counts[WarpInstructions]);
  return Flow::Next;
}

/// The time stands still while anything else moves, so a bounded wait ends only in a deadlock.
Flow readTimer(Warp &warp, const Instruction &instruction, Mask mask) {
  Machine &machine = warp.block->grid.device.machine;
  machine.isClockWatched = true;
  for (unsigned lane : Lanes{mask})
    warp.write(instruction.operands[0], lane, machine.nanoseconds);
  return Flow::Next;
}

void decodeMov(Decoder &decoder) {
  Type type = decoder.takeType();
  if (decoder.argument(0).values.size() > 1)
    return decodeUnpack(decoder, type);
  if (decoder.argument(1).values.size() > 1)
    return decodePack(decoder, type);
  if (std::string_view name = decoder.argument(1).values[0].name;
      name == "%clock" || name == "%clock64" || name == "%globaltimer") {
    decoder.emit(name == "%globaltimer" ? readTimer : readClock, {decoder.destination(0, type)});
    return;
  }
  Operand from = decoder.source(1, type), to = decoder.destination(0, type);
  if (type.isWide())
    decoder.apply<true>([](uint64_t bits) { return bits; }, to, {from});
  else
    decoder.apply<true>([](uint32_t bits) { return bits; }, to, {from}).role =
        from.isConstant ? Instruction::Role::Other : Instruction::Role::Move;
}

void decodeSelect(Decoder &decoder) {
  Type type = decoder.takeType();
  std::vector inputs{decoder.source(1, type), decoder.source(2, type), decoder.source(3, pred)};
  Operand result = decoder.destination(0, type);
  if (type.isWide())
    decoder.apply<true>([](uint64_t a, uint64_t b, bool first) { return first ? a : b; }, result,
                        inputs);
  else
    decoder.apply<true>([](uint32_t a, uint32_t b, bool first) { return first ? a : b; }, result,
                        inputs);
}

void decodeCvta(Decoder &decoder) {
  bool fromGeneric = decoder.take("to");
  uint64_t base = windowBase(decoder.takeSpace());
  decoder.require({"u64"});
  std::vector inputs{decoder.source(1, b64), decoder.constant(fromGeneric ? -base : base, true)};
  decoder.apply<true>([](uint64_t a, uint64_t b) { return a + b; }, decoder.destination(0, b64),
                      inputs);
}

} // namespace

std::optional<SpecialRegister> parseSpecialRegister(std::string_view name) {
  using W = const Warp &;
  static const std::unordered_map<std::string_view, SpecialRegister> known{
      {"%tid.", {{}, fillThreadIndex, 0}},
      {"%ctaid.", {{}, fillBlockIndex, 0}},
      {"%ntid.",
       special([](W w, unsigned, unsigned axis) { return w.block->grid.launch.block[axis]; })},
      {"%nctaid.",
       special([](W w, unsigned, unsigned axis) { return w.block->grid.launch.grid[axis]; })},
      {"%laneid", special([](W, unsigned lane, unsigned) { return lane; })},
      {"%warpid", special([](W w, unsigned, unsigned) { return w.index; })},
      {"%lanemask_eq", special([](W, unsigned lane, unsigned) { return 1U << lane; })},
      {"%lanemask_lt", special([](W, unsigned lane, unsigned) { return ~(~0U << lane); })},
      {"%lanemask_le", special([](W, unsigned lane, unsigned) { return ~(~1U << lane); })},
      {"%lanemask_gt", special([](W, unsigned lane, unsigned) { return ~1U << lane; })},
      {"%lanemask_ge", special([](W, unsigned lane, unsigned) { return ~0U << lane; })},
      {"%nsmid",
       special([](W w, unsigned, unsigned) { return w.block->grid.device.options.smCount; })},
      {"%dynamic_smem_size",
       special([](W w, unsigned, unsigned) { return w.block->grid.launch.dynamicSharedBytes; })},
      {"%cluster_ctarank", special([](W w, unsigned, unsigned) { return w.block->rank; })},
      {"%cluster_nctarank",
       special([](W w, unsigned, unsigned) { return w.block->grid.launch.clusterBlocks(); })},
      {"%cluster_ctaid.", special([](W w, unsigned, unsigned axis) {
         return delinearize(w.block->grid.launch.cluster(), w.block->rank)[axis];
       })},
      {"%cluster_nctaid.",
       special([](W w, unsigned, unsigned axis) { return w.block->grid.launch.cluster()[axis]; })},
      {"%clusterid.", special([](W w, unsigned, unsigned axis) {
         const Launch &launch = w.block->grid.launch;
         return launch.blockIndex(w.block->number)[axis] / launch.cluster()[axis];
       })},
      {"%nclusterid.", special([](W w, unsigned, unsigned axis) {
         return w.block->grid.launch.clusterCounts()[axis];
       })}};
  unsigned axis = 0;
  if (name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z")) {
    axis = name.back() - 'x';
    name.remove_suffix(1);
  }
  auto found = known.find(name);
  if (found == known.end())
    return std::nullopt;
  return SpecialRegister{{}, found->second.fill, axis};
}

bool decodeMove(Decoder &decoder) {
  std::string_view name = decoder.mnemonic();
  if (name == "mov")
    decodeMov(decoder);
  else if (name == "selp")
    decodeSelect(decoder);
  else if (name == "cvta")
    decodeCvta(decoder);
  else
    return false;
  return true;
}

} // namespace diecast::sim
