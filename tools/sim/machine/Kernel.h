// A decoded kernel: instructions that each run on all the lanes of a warp at once.
#pragma once

#include "tools/sim/ptx/Types.h"

#include <array>
#include <bit>
#include <string>
#include <utility>
#include <vector>

namespace diecast::sim {

constexpr unsigned warpSize = 32;
/// One bit for each lane of a warp.
using Mask = uint32_t;
constexpr Mask allLanes = ~Mask{0};

/// `for (unsigned lane : Lanes{mask})` visits the lanes of a mask in order.
struct Lanes {
  Mask mask;
  Lanes begin() const { return *this; }
  Lanes end() const { return {0}; }
  bool operator==(const Lanes &) const = default;
  unsigned operator*() const { return std::countr_zero(mask); }
  void operator++() { mask &= mask - 1; }
};
inline unsigned firstLane(Mask mask) { return std::countr_zero(mask); }

constexpr uint64_t alignUp(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

/// A NaN as f64, f32, f16, bf16 and fp8, and far out of range as an index.
constexpr uint32_t poisonWord = 0x7FFF7FFF;

/// One register of every lane. A 64-bit register takes two rows. Narrower ones ignore their upper
/// bits, and a predicate is the top bit.
struct alignas(64) Row {
  uint32_t lanes[warpSize];
};

/// A row of the warp's registers or of the kernel's constants. Until registers are allocated, the
/// row of a register is its number.
struct Operand {
  uint32_t row : 30 = 0;
  uint32_t isWide : 1 = false;
  uint32_t isConstant : 1 = true;
};

enum class Flow : uint8_t {
  Next,
  /// Nothing happened, and the instruction is to be tried again.
  Wait,
  /// Done, but other warps should run before this one goes on.
  Yield,
  Jump,
  Exit
};

struct Warp;
struct Instruction;
/// Runs an instruction on the lanes that reached it and passed its guard: at least one.
using Handler = Flow (*)(Warp &, const Instruction &, Mask);

enum class Scope : uint8_t { Block, Cluster, Device, System };

/// The memory semantics of an access or a fence.
struct Semantics {
  /// Atomic, volatile or relaxed: two such accesses never race.
  bool strong : 1 = false;
  bool acquire : 1 = false;
  bool release : 1 = false;
  Scope scope : 2 = Scope::Device;
  bool nonCoherent : 1 = false;
};

/// What an instruction adds to the report.
struct Cost {
  enum Kind : uint8_t {
    None,
    // `amount` is the bytes of one lane.
    Load,
    Store,
    Atomic,
    SmallCopy,
    /// `amount` lanes each name a row of 16 bytes.
    MatrixRows,
    /// `amount` is the operations of the warp.
    Tensor,
    // `amount` is the operations of one lane.
    Float,
    Integer
  };
  Kind kind = None;
  uint32_t amount = 0;
};

struct Instruction {
  enum Flag : uint8_t {
    Guarded = 1,
    GuardNegated = 2,
    /// Every live lane of the warp must arrive first.
    Aligned = 4,
    /// The lanes that the last operand names must arrive first.
    HasMembers = 8,
    /// It touches a register that `wgmma` may be using.
    Watched = 16,
  };
  enum class Role : uint8_t { Other, Move, Branch, Exit, Wgmma };

  Handler run = nullptr;
  /// The destinations, then the sources.
  std::vector<Operand> operands;
  Operand guard;
  uint8_t flags = 0;
  Role role = Role::Other;
  uint8_t destinationCount = 0;
  Space space = Space::Generic;
  /// Whether a shared address may be in another block of the cluster.
  bool reachesPeers = false;
  Semantics semantics;
  Type type;
  /// Modifiers, whose meaning is up to the handler.
  uint32_t mode = 0;
  uint32_t line = 0;
  /// The offset of an address, or the target of a branch.
  int64_t offset = 0;
  Cost cost;

  Operand source(unsigned index) const { return operands[destinationCount + index]; }
};

using Dim3 = std::array<uint32_t, 3>;
inline uint64_t volume(const Dim3 &size) { return uint64_t{size[0]} * size[1] * size[2]; }

/// A special register, such as %tid.x, which is filled when the warp starts.
struct SpecialRegister {
  Operand operand;
  void (*fill)(const Warp &, uint32_t *lanes, unsigned axis);
  unsigned axis;
};

/// The first kilobyte of shared memory belongs to the system.
constexpr uint32_t sharedBase = 0x400;
/// The top byte of a shared address is 0 for the block's own memory, or else a rank plus one.
constexpr unsigned rankShift = 24;
constexpr uint32_t sharedOffsetMask = (1U << rankShift) - 1;

struct Kernel {
  struct Parameter {
    uint32_t offset, bytes;
  };

  std::string name;
  /// The card that it was loaded on.
  unsigned card = 0;
  std::vector<Instruction> code;
  /// The PTX opcode that each instruction came from, for reports.
  std::vector<std::string_view> opcodes;
  std::vector<Row> constants;
  uint32_t registerRows = 0;
  std::vector<SpecialRegister> specialRegisters;
  /// The registers that some path reads before writing.
  std::vector<Operand> poisoned;
  /// The rows below this are the ones that `wgmma` uses, and their copies.
  uint32_t watchedRows = 0;

  std::vector<Parameter> parameters;
  uint32_t parameterBytes = 0;
  uint32_t staticSharedBytes = 0;
  uint32_t localBytes = 0;
  std::optional<Dim3> requiredThreads;
  uint32_t maxThreads = 1024;
  std::optional<Dim3> requiredCluster;
  uint32_t maxClusterBlocks = UINT32_MAX;
  bool needsCluster = false, allowsLargeClusters = false;
  /// From the cubin, or else estimated from the launch bounds.
  uint32_t registersPerThread = 0;
  uint32_t maxDynamicSharedBytes = 0;
};

} // namespace diecast::sim
