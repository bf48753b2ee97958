// Packs PTX's thousands of virtual registers into few rows, so that a warp stays in the host's
// cache and only the registers that can be read unwritten need poison.
#include "tools/sim/isa/Decoder.h"

#include <algorithm>
#include <numeric>
#include <queue>

namespace diecast::sim {
namespace {

class RegisterAllocator {
public:
  RegisterAllocator(Kernel &kernel, uint32_t count) : kernel(kernel), registers(count) {}

  void run() {
    findBasicBlocks();
    findOccurrences();
    for (uint32_t number = 0; number < registers.size(); ++number)
      extendOverLiveBlocks(number);
    findWatched();
    assignRows();
    rewrite();
  }

private:
  struct BasicBlock {
    uint32_t first, last;
    std::vector<uint32_t> predecessors;
    /// The last register found to be written in it, and to be live on entry to it.
    uint32_t writes = UINT32_MAX, needs = UINT32_MAX;
  };

  struct Register {
    uint32_t first = UINT32_MAX, last = 0;
    /// The blocks that write it for sure, and those that read it before that.
    std::vector<uint32_t> writers, readers;
    bool isWide = false, isLiveAtStart = false, isWatched = false;
    uint32_t row = 0;

    void cover(uint32_t pc) {
      first = std::min(first, pc);
      last = std::max(last, pc);
    }
  };

  void findBasicBlocks() {
    const std::vector<Instruction> &code = kernel.code;
    std::vector<bool> starts(code.size() + 1);
    starts[0] = true;
    for (size_t pc = 0; pc < code.size(); ++pc) {
      if (code[pc].role == Instruction::Role::Branch)
        starts[code[pc].offset] = starts[pc + 1] = true;
      if (code[pc].role == Instruction::Role::Exit)
        starts[pc + 1] = true;
    }
    for (uint32_t pc = 0; pc < code.size(); ++pc) {
      if (starts[pc])
        blocks.push_back({pc, pc, {}});
      blocks.back().last = pc;
      blockOf.push_back(blocks.size() - 1);
    }
    for (uint32_t block = 0; block < blocks.size(); ++block) {
      const Instruction &last = code[blocks[block].last];
      bool branches = last.role == Instruction::Role::Branch;
      if (branches)
        blocks[blockOf[last.offset]].predecessors.push_back(block);
      if ((last.flags & Instruction::Guarded) ||
          (!branches && last.role != Instruction::Role::Exit))
        blocks[block + 1].predecessors.push_back(block);
    }
  }

  void findOccurrences() {
    for (uint32_t pc = 0; pc < kernel.code.size(); ++pc) {
      const Instruction &instruction = kernel.code[pc];
      auto note = [&](Operand operand, bool reads) {
        if (operand.isConstant)
          return;
        Register &known = registers[operand.row];
        known.isWide = operand.isWide;
        known.cover(pc);
        if (known.writers.empty() || known.writers.back() != blockOf[pc]) {
          if (reads)
            known.readers.push_back(blockOf[pc]);
          else if (!(instruction.flags & Instruction::Guarded))
            known.writers.push_back(blockOf[pc]);
        }
      };
      note(instruction.guard, true);
      for (size_t index = instruction.operands.size(); index-- > 0;)
        note(instruction.operands[index], index >= instruction.destinationCount);
    }
  }

  /// Walks back from each read to the writes that reach it.
  void extendOverLiveBlocks(uint32_t number) {
    Register &known = registers[number];
    for (uint32_t block : known.writers)
      blocks[block].writes = number;
    for (std::vector<uint32_t> work = std::move(known.readers); !work.empty();) {
      BasicBlock &block = blocks[work.back()];
      work.pop_back();
      if (std::exchange(block.needs, number) == number)
        continue;
      known.cover(block.first);
      known.isLiveAtStart |= block.first == 0;
      for (uint32_t predecessor : block.predecessors) {
        known.cover(blocks[predecessor].last);
        if (blocks[predecessor].writes != number)
          work.push_back(predecessor);
      }
    }
  }

  /// ptxas makes one register of a `wgmma` operand and its copies, so all are watched.
  void findWatched() {
    std::vector<std::vector<uint32_t>> copies(registers.size());
    std::vector<uint32_t> work;
    for (const Instruction &instruction : kernel.code) {
      if (instruction.role == Instruction::Role::Move) {
        copies[instruction.operands[0].row].push_back(instruction.operands[1].row);
        copies[instruction.operands[1].row].push_back(instruction.operands[0].row);
      } else if (instruction.role == Instruction::Role::Wgmma) {
        for (Operand operand : std::span(instruction.operands).first(instruction.offset))
          if (!operand.isConstant)
            work.push_back(operand.row);
      }
    }
    while (!work.empty()) {
      uint32_t number = work.back();
      work.pop_back();
      if (std::exchange(registers[number].isWatched, true))
        continue;
      registers[number].row = kernel.watchedRows++;
      work.insert(work.end(), copies[number].begin(), copies[number].end());
    }
  }

  /// A linear scan. Wide and narrow rows are never mixed, since their lanes lie differently and
  /// the lanes of one warp may be at different instructions.
  void assignRows() {
    std::vector<uint32_t> order(registers.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](uint32_t number) { return registers[number].first; });
    using Ending = std::pair<uint32_t, uint32_t>;
    std::priority_queue<Ending, std::vector<Ending>, std::greater<>> live;
    std::array<std::vector<uint32_t>, 2> freeRows;
    kernel.registerRows = kernel.watchedRows;
    for (uint32_t number : order) {
      Register &known = registers[number];
      if (known.isWatched)
        continue;
      for (; !live.empty() && live.top().first < known.first; live.pop())
        freeRows[registers[live.top().second].isWide].push_back(registers[live.top().second].row);
      if (std::vector<uint32_t> &rows = freeRows[known.isWide]; rows.empty()) {
        known.row = kernel.registerRows;
        kernel.registerRows += 1 + known.isWide;
      } else {
        known.row = rows.back();
        rows.pop_back();
      }
      live.emplace(known.last, number);
    }
  }

  void rewrite() {
    auto rename = [&](Operand &operand) {
      if (operand.isConstant)
        return false;
      operand.row = registers[operand.row].row;
      return operand.row < kernel.watchedRows;
    };
    for (Instruction &instruction : kernel.code) {
      rename(instruction.guard);
      for (Operand &operand : instruction.operands)
        if (rename(operand) && instruction.role != Instruction::Role::Wgmma)
          instruction.flags |= Instruction::Watched;
    }
    std::erase_if(kernel.specialRegisters, [&](const SpecialRegister &special) {
      return !std::exchange(registers[special.operand.row].isLiveAtStart, false);
    });
    for (SpecialRegister &special : kernel.specialRegisters)
      rename(special.operand);
    for (const Register &known : registers)
      if (known.isLiveAtStart || known.isWatched)
        kernel.poisoned.push_back({known.row, known.isWide, false});
  }

  Kernel &kernel;
  std::vector<Register> registers;
  std::vector<BasicBlock> blocks;
  std::vector<uint32_t> blockOf;
};

} // namespace

void allocateRegisters(Kernel &kernel, uint32_t registerCount) {
  RegisterAllocator(kernel, registerCount).run();
}

} // namespace diecast::sim
