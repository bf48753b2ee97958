// Branches, exits, fences, the trading of registers, and control of dependent grids.
#include "tools/sim/isa/Decoder.h"

namespace diecast::sim {
namespace {

Flow trap(Warp &warp, const Instruction &instruction, Mask mask) {
  warp.fail(instruction, firstLane(mask), "the kernel trapped");
}

Flow memoryFence(Warp &warp, const Instruction &instruction, Mask) {
  if (warp.block->races)
    warp.block->races->fence(warp, instruction.semantics);
  return Flow::Next;
}

Flow fenceBarrierInits(Warp &warp, const Instruction &, Mask) {
  for (auto &[address, barrier] : warp.block->mbarriers)
    barrier.initFenced |= barrier.initialized.agent == warp.agent;
  return Flow::Next;
}

Flow asyncProxyFence(Warp &warp, const Instruction &, Mask) {
  if (warp.block->races)
    warp.block->races->proxyFence(warp);
  return Flow::Next;
}

Flow launchDependents(Warp &warp, const Instruction &, Mask) {
  Block &block = *warp.block;
  if (block.signalled)
    return Flow::Next;
  block.signalDependents(warp.waitedForGrid || (block.races && block.races->clock(warp).waited));
  block.pausing = block.grid.device.pausesAtSignal(block.grid);
  return block.pausing ? Flow::Yield : Flow::Next;
}

Flow waitForGrid(Warp &warp, const Instruction &, Mask) {
  Grid &grid = warp.block->grid;
  if (grid.id > 0 && !grid.device.grid(grid.id - 1).isComplete())
    return Flow::Wait;
  warp.waitedForGrid = grid.anyWaited = true;
  if (warp.block->races)
    warp.block->races->clock(warp).waited = true;
  return Flow::Next;
}

template <bool Increases>
Flow setRegisterCount(Warp &warp, const Instruction &instruction, Mask) {
  uint32_t wanted = instruction.mode;
  if (wanted < 24 || wanted > 256 || wanted % 8 != 0)
    warp.fail(instruction, 0, "the count must be a multiple of 8 from 24 to 256",
              FaultKind::Resources);
  if (Increases ? wanted < warp.registerCount : wanted > warp.registerCount)
    warp.fail(instruction, 0,
              concat("a thread with ", warp.registerCount, " registers cannot ",
                     Increases ? "increase" : "decrease", " to ", wanted),
              FaultKind::Resources);
  uint32_t available = warp.block->spareRegisters + warp.registerCount;
  if (wanted > available)
    return Flow::Wait;
  warp.block->spareRegisters = available - wanted;
  warp.registerCount = wanted;
  return Flow::Next;
}

Instruction &emitBranch(Decoder &d, const ptx::Value &target) {
  Instruction &branch = d.emit([](Warp &, const Instruction &, Mask) { return Flow::Jump; });
  branch.role = Instruction::Role::Branch;
  branch.offset = d.label(target);
  return branch;
}

/// Tries each target in turn.
void decodeIndexedBranch(Decoder &d) {
  d.require({"idx"});
  d.take("uni");
  Operand index = d.source(0, b32), matches = d.temporary();
  uint32_t position = 0;
  for (const ptx::Value &target : d.branchTargets(1)) {
    d.apply([](uint32_t a, uint32_t b) { return a == b; }, matches,
            {index, d.constant(position++)});
    Instruction &branch = emitBranch(d, target);
    branch.guard = matches;
    branch.flags = Instruction::Guarded;
  }
  d.emit([](Warp &warp, const Instruction &instruction, Mask mask) -> Flow {
    warp.fail(instruction, firstLane(mask), "the index is past the list of targets");
  });
}

void decodeFence(Decoder &d) {
  if (d.take("proxy")) {
    d.require({"async"});
    // The `.global` form does nothing for shared memory, the only space whose proxies are checked.
    if (d.takeSpace() != Space::Global)
      d.emit(asyncProxyFence);
    return;
  }
  bool isForInit = d.take("mbarrier_init");
  Semantics semantics = d.takeSemantics("acq_rel");
  d.emit(isForInit ? fenceBarrierInits : memoryFence).semantics = semantics;
}

} // namespace

bool decodeControl(Decoder &d) {
  std::string_view name = d.mnemonic();
  if (name == "bra") {
    d.take("uni");
    emitBranch(d, d.argument(0).values[0]);
  } else if (name == "brx" && !d.isGuarded()) {
    decodeIndexedBranch(d);
  } else if (name == "ret" || name == "exit") {
    d.take("uni");
    d.emit([](Warp &, const Instruction &, Mask) { return Flow::Exit; }).role =
        Instruction::Role::Exit;
  } else if (name == "trap") {
    d.emit(trap);
  } else if (name == "nanosleep") {
    d.source(0, d.takeType());
    d.emit([](Warp &warp, const Instruction &, Mask) {
      warp.polled = true;
      return Flow::Next;
    });
  } else if (name == "fence" || name == "membar") {
    decodeFence(d);
  } else if (name == "griddepcontrol") {
    d.emit(d.require({"wait", "launch_dependents"}) ? launchDependents : waitForGrid);
  } else if (name == "setmaxnreg") {
    for (std::string_view modifier : {"sync", "aligned", "u32"})
      d.require({modifier});
    Instruction &instruction =
        d.emit(d.require({"dec", "inc"}) ? setRegisterCount<true> : setRegisterCount<false>);
    instruction.flags |= Instruction::Aligned;
    instruction.mode = d.immediate(0);
  } else {
    return false;
  }
  return true;
}

} // namespace diecast::sim
