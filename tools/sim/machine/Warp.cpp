// The interpreter's inner loop. Lanes that branch apart become separate paths; the path that is
// furthest behind runs first, and paths that meet at an instruction merge.
#include "tools/sim/machine/Block.h"

#include <algorithm>
#include <emmintrin.h>

namespace diecast::sim {
namespace {

/// A loop that runs this long is checked for standing still, as one that polls is at every turn.
constexpr unsigned backwardBranchesPerTurn = 1 << 14;
/// With random timing. A warp that could always be cut short would never be seen to stand still.
constexpr unsigned preemptionsPerWarp = 256;

template <bool Counts>
class Interpreter {
public:
  explicit Interpreter(Warp &warp)
      : warp(warp), paths(warp.paths), kernel(warp.block->grid.kernel) {}

  bool run() {
    for (Warp::Path &path : paths)
      path.stalled = path.moved = false;
    uint32_t quantum = pickQuantum();
    while (!yielded && executedInTurn < quantum) {
      mergePaths();
      auto path = std::ranges::find(paths, false, &Warp::Path::stalled);
      if (path == paths.end())
        break;
      uint32_t next = path + 1 == paths.end() ? UINT32_MAX : path[1].pc;
      runPath(*path, std::min<uint64_t>(next, uint64_t{path->pc} + quantum - executedInTurn));
    }
    bool wasCut = executedInTurn >= quantum;
    if (wasCut) {
      ++warp.preemptions;
      mergePaths();
    }
    return exited || wasCut || std::ranges::any_of(paths, &Warp::Path::moved);
  }

private:
  /// How many instructions the warp may run in this turn.
  uint32_t pickQuantum() {
    Device &device = warp.block->grid.device;
    if (device.options.timing() != Timing::Random || warp.preemptions == preemptionsPerWarp)
      return UINT32_MAX;
    uint64_t random = device.random();
    return 1 + (random >> 8) % (2U << random % 10);
  }

  void mergePaths() {
    std::erase_if(paths, [](const Warp::Path &path) { return path.mask == 0; });
    if (paths.size() < 2)
      return;
    std::ranges::sort(paths, {}, &Warp::Path::pc);
    for (size_t index = paths.size() - 1; index > 0; --index)
      if (paths[index].pc == paths[index - 1].pc) {
        paths[index - 1] = {paths[index].pc, paths[index].mask | paths[index - 1].mask, false,
                            true};
        paths.erase(paths.begin() + index);
      }
  }

  /// Whether a collective instruction must wait for lanes that are on other paths.
  bool lacksLanes(const Instruction &instruction, Mask present, Mask active) const {
    Mask wanted = allLanes;
    if (instruction.flags & Instruction::HasMembers) {
      wanted = 0;
      for (unsigned lane : Lanes{active})
        wanted |= warp.row(instruction.operands.back())[lane];
    }
    return wanted & warp.live & ~present;
  }

  /// Applies the instruction's flags, which leaves in `active` the lanes to run it on.
  Flow prepare(const Instruction &instruction, Mask &active) const {
    Mask present = active;
    if (instruction.flags & Instruction::Guarded) {
      Mask passed = warp.test(instruction.guard);
      active &= instruction.flags & Instruction::GuardNegated ? ~passed : passed;
      if (!active)
        return Flow::Next;
    }
    if (active != warp.live &&
        (instruction.flags & (Instruction::Aligned | Instruction::HasMembers))) {
      if (lacksLanes(instruction, present, active))
        return Flow::Wait;
      if (instruction.flags & Instruction::Aligned)
        warp.fail(
            instruction, firstLane(active),
            concat("only lanes ", hex(active), " run an instruction that needs the whole warp"));
    }
    if (instruction.flags & Instruction::Watched)
      checkWatchedRegisters(warp, instruction, active);
    return Flow::Next;
  }

  /// Runs up to the next taken branch or wait, or up to `stop`, where another path stands.
  void runPath(Warp::Path &path, uint32_t stop) {
    const Instruction *code = kernel.code.data();
    uint32_t pc = path.pc;
    Flow flow = Flow::Next;
    Mask active = 0;
    for (; pc != stop; ++pc) {
      const Instruction &instruction = code[pc];
      active = path.mask;
      if (instruction.flags) {
        flow = prepare(instruction, active);
        if (flow != Flow::Next)
          break;
        if (!active)
          continue;
      }
      if constexpr (Counts) {
        warp.block->grid.forms->noteRun(pc);
        if (instruction.cost.kind != Cost::None)
          countInstruction(warp, instruction, active);
      }
      flow = instruction.run(warp, instruction, active);
      if (flow != Flow::Next)
        break;
    }
    uint32_t executed = pc - path.pc + (flow != Flow::Next && flow != Flow::Wait);
    warp.block->grid.counts[WarpInstructions] += executed;
    executedInTurn += executed;
    path.moved |= executed > 0;
    path.pc = pc;
    follow(path, flow, active);
  }

  void follow(Warp::Path &path, Flow flow, Mask active) {
    switch (flow) {
    case Flow::Next:
      return;
    case Flow::Wait:
      path.stalled = true;
      return;
    case Flow::Yield:
      ++path.pc;
      yielded = true;
      return;
    case Flow::Exit:
      warp.live &= ~active;
      path.mask &= ~active;
      ++path.pc;
      exited = true;
      return;
    case Flow::Jump:
      return jump(path, active);
    }
  }

  void jump(Warp::Path &path, Mask taken) {
    Warp::Path fallen{path.pc + 1, path.mask & ~taken, false, true};
    path.mask = taken;
    path.pc = kernel.code[path.pc].offset;
    if (path.pc < fallen.pc && (warp.polled || ++backwardBranches == backwardBranchesPerTurn))
      endTurnOfLoop(path);
    if (fallen.mask)
      paths.push_back(fallen);
  }

  /// Lets others run. If the loop came back to the very same state, it has not moved.
  void endTurnOfLoop(Warp::Path &path) {
    uint64_t hash = std::hash<std::string_view>{}({reinterpret_cast<const char *>(warp.banks[0]),
                                                   kernel.registerRows * sizeof(Row)}) +
                    path.pc + (uint64_t{warp.refusals} << 32);
    path.moved = hash != path.spinHash;
    path.spinHash = hash;
    path.stalled = true;
    warp.polled = false;
    backwardBranches = 0;
    ++warp.block->polls;
  }

  Warp &warp;
  std::vector<Warp::Path> &paths;
  const Kernel &kernel;
  uint64_t executedInTurn = 0;
  unsigned backwardBranches = 0;
  bool yielded = false, exited = false;
};

} // namespace

bool Warp::run() {
  return block->grid.forms ? Interpreter<true>(*this).run() : Interpreter<false>(*this).run();
}

Mask Warp::test(Operand predicate) const {
  const auto *quads = row<__m128i>(predicate);
  auto signs = [](const __m128i *four) -> Mask {
    return _mm_movemask_epi8(
        _mm_packs_epi16(_mm_packs_epi32(four[0], four[1]), _mm_packs_epi32(four[2], four[3])));
  };
  return signs(quads) | signs(quads + 4) << 16;
}

void Warp::fail(const Instruction &instruction, unsigned lane, const std::string &reason,
                FaultKind kind) const {
  const Grid &grid = block->grid;
  throw Fault{kind, concat("kernel ", grid.kernel.name, ", PTX line ", instruction.line, " (",
                           grid.kernel.opcodes[&instruction - grid.kernel.code.data()], "), block ",
                           block->name(), ", thread ",
                           format(delinearize(grid.launch.block, index * warpSize + lane)), ": ",
                           reason)};
}

void Warp::checkAlignment(const Instruction &instruction, unsigned lane, uint64_t address,
                          uint64_t alignment) const {
  if (address & (alignment - 1))
    fail(instruction, lane,
         concat("the address ", hex(address), " is not aligned to ", alignment, " bytes"),
         FaultKind::Alignment);
}

const Allocation &Warp::findGlobal(const Instruction &instruction, unsigned lane, uint64_t address,
                                   uint64_t bytes) const {
  const Device &device = block->grid.device;
  const Memory &memory = device.machine.memory;
  const Allocation *allocation = memory.find(address, bytes);
  if (!allocation)
    fail(instruction, lane, memory.describeMiss(address, bytes), FaultKind::Address);
  if (allocation->isOnPeerOf(device.index)) {
    if (!(device.enabledPeers >> allocation->card & 1))
      fail(instruction, lane,
           concat(hex(address), " is on GPU ", allocation->card, ", and GPU ", device.index,
                  " has not enabled peer access to that"),
           FaultKind::Address);
    allocation->isShared = true;
  }
  return *allocation;
}

} // namespace diecast::sim
