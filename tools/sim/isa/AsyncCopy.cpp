// `cp.async`, its bulk and tensor forms, and `st.async`. With late timing, a copy moves no byte
// until something waits for it.
#include "tools/sim/isa/Addressing.h"
#include "tools/sim/isa/Barriers.h"
#include "tools/sim/isa/Decoder.h"
#include "tools/sim/machine/TensorMap.h"

#include <ranges>

namespace diecast::sim {
namespace {

/// The `mode` of a copy, and of the instructions on its groups.
enum CopyFlag : uint8_t { IsBulk = 1, IsStore = 2, OnlyReads = 4, IsMulticast = 8 };

CopyQueue &queueOf(Warp &warp, const Instruction &instruction, unsigned lane) {
  Block &block = *warp.block;
  auto [found, isNew] = instruction.mode & IsBulk
                            ? block.bulkQueues.try_emplace(warp.index * warpSize + lane)
                            : block.copyQueues.try_emplace(warp.index);
  if (isNew && block.races) {
    found->second.sharedAgent = block.races->addAgent();
    found->second.globalAgent = block.races->addAgent();
  }
  return found->second;
}

Transfer startTransfer(const Warp &warp, const Instruction &instruction, unsigned lane) {
  Transfer transfer;
  transfer.instruction = &instruction;
  transfer.warp = &warp;
  transfer.lane = lane;
  transfer.isStore = instruction.mode & IsStore;
  return transfer;
}

/// The block that a copy's shared operand is in, and the address there.
std::pair<Block &, uint32_t> locateOperand(Warp &warp, const Transfer &transfer,
                                           CopyOperand operand) {
  uint32_t address = warp.read(transfer.instruction->operands[operand], transfer.lane);
  Block &owner = warp.block->owner(warp, *transfer.instruction, transfer.lane, address);
  return {owner, address};
}

/// Leaves a load with the block whose mbarrier it signals, and returns the stamp of that phase.
Stamp deliver(Warp &warp, Block &target, Transfer transfer) {
  Stamp stamp =
      findMBarrier(target, warp, *transfer.instruction, transfer.lane, transfer.barrier).stamp;
  transfer.issue(target,
                 transfer.source == Transfer::Source::Registers ? Engine::AsyncStore
                                                                : Engine::BulkCopy,
                 stamp, stamp);
  target.bulkLoads.push_back(std::move(transfer));
  if (target.grid.device.hurries())
    target.completeBulkLoad(target.bulkLoads.size() - 1);
  return stamp;
}

/// The block that a load lands in. Its addresses become those within that block.
Block &aim(Warp &warp, Transfer &transfer) {
  auto [target, barrier] = locateOperand(warp, transfer, BarrierAddress);
  if (&locateOperand(warp, transfer, SharedAddress).first != &target)
    transfer.fail("the destination and the mbarrier are in different blocks");
  transfer.barrier = barrier;
  for (Transfer::Line &line : transfer.lines)
    line.shared &= sharedOffsetMask;
  return target;
}

void submitLoad(Warp &warp, Transfer transfer) {
  const Instruction &instruction = *transfer.instruction;
  Block &target = aim(warp, transfer);
  if (!(instruction.mode & IsMulticast)) {
    if (Forms *forms = target.grid.forms.get(); forms && &target != warp.block)
      forms->note("bulk load into another block");
    deliver(warp, target, std::move(transfer));
    return;
  }
  Mask ranks = static_cast<uint16_t>(warp.read(instruction.operands[BlockMask], transfer.lane));
  if (Forms *forms = target.grid.forms.get(); forms && !std::has_single_bit(ranks + 1))
    forms->note("multicast that skips a rank");
  for (unsigned rank : Lanes{ranks}) {
    deliver(warp, warp.block->peer(warp, instruction, transfer.lane, rank), transfer);
    transfer.isEcho = true;
  }
}

void submit(Warp &warp, Transfer transfer) {
  const Instruction &instruction = *transfer.instruction;
  Block &block = *warp.block;
  if ((instruction.mode & IsBulk) && !transfer.isStore)
    return submitLoad(warp, std::move(transfer));
  CopyQueue &queue = queueOf(warp, instruction, transfer.lane);
  transfer.group = queue.committed[transfer.lane];
  transfer.time = ++queue.issued;
  transfer.issue(block, instruction.mode & IsBulk ? Engine::BulkCopy : Engine::Copy,
                 {queue.sharedAgent, transfer.time}, {queue.globalAgent, transfer.time});
  if (block.grid.device.hurries())
    transfer.complete(block);
  queue.pending.push_back(std::move(transfer));
}

/// One line of `rowBytes`, of which `bytes` come from global memory.
Transfer::Line linearLine(Warp &warp, const Instruction &instruction, unsigned lane, uint32_t bytes,
                          uint32_t alignment) {
  uint32_t shared = warp.read(instruction.operands[SharedAddress], lane);
  uint64_t global = warp.read(instruction.operands[GlobalAddress], lane);
  warp.checkAlignment(instruction, lane, shared, alignment);
  if (bytes > 0)
    warp.checkAlignment(instruction, lane, global, alignment);
  return {shared, 0, bytes, global};
}

/// The size of each lane's copy is in `offset`, and the `Size` operand says how much of it to read.
Flow copySmall(Warp &warp, const Instruction &instruction, Mask mask) {
  Transfer transfer = startTransfer(warp, instruction, firstLane(mask));
  transfer.rowBytes = instruction.offset;
  for (unsigned lane : Lanes{mask}) {
    uint32_t bytes = warp.read(instruction.operands[Size], lane);
    if (bytes > transfer.rowBytes)
      warp.fail(instruction, lane, concat("the source size ", bytes, " exceeds the copy's"));
    transfer.lines.push_back(linearLine(warp, instruction, lane, bytes, transfer.rowBytes));
  }
  submit(warp, std::move(transfer));
  return Flow::Next;
}

Transfer startLinearBulk(Warp &warp, const Instruction &instruction, unsigned lane) {
  Transfer transfer = startTransfer(warp, instruction, lane);
  transfer.rowBytes = warp.read(instruction.operands[Size], lane);
  if (transfer.rowBytes % 16 != 0)
    warp.fail(instruction, lane, concat("the size ", transfer.rowBytes, " is not a multiple of 16"),
              FaultKind::Alignment);
  transfer.lines.push_back(linearLine(warp, instruction, lane, transfer.rowBytes, 16));
  return transfer;
}

Flow copyBulk(Warp &warp, const Instruction &instruction, Mask mask) {
  for (unsigned lane : Lanes{mask})
    if (Transfer transfer = startLinearBulk(warp, instruction, lane); transfer.rowBytes > 0)
      submit(warp, std::move(transfer));
  return Flow::Next;
}

/// A bulk copy from this block's shared memory, in the place of the global address, to a peer's.
Flow copyToPeer(Warp &warp, const Instruction &instruction, Mask mask) {
  Block &block = *warp.block;
  for (unsigned lane : Lanes{mask}) {
    Transfer transfer = startLinearBulk(warp, instruction, lane);
    transfer.source = Transfer::Source::Shared;
    uint32_t from = transfer.lines[0].global, bytes = transfer.rowBytes;
    block.checkShared(warp, instruction, lane, from, bytes);
    transfer.lines[0].storage = block.shared(from);
    Block &target = aim(warp, transfer);
    if (&target == &block)
      transfer.fail("a copy between shared memories must go to another block");
    if (bytes == 0)
      continue;
    Access read{
        warp, instruction, lane, Engine::BulkCopy, deliver(warp, target, std::move(transfer)),
        false};
    if (block.races) {
      block.races->accessShared(block, read, from, bytes);
      block.admit(read);
    }
  }
  return Flow::Next;
}

/// `st.async`, whose values follow the other operands.
Flow storeToPeer(Warp &warp, const Instruction &instruction, Mask mask) {
  if (warp.block->grid.launch.clusterBlocks() == 1)
    warp.fail(instruction, firstLane(mask), "st.async needs a cluster of several blocks");
  for (unsigned lane : Lanes{mask}) {
    Transfer transfer = startTransfer(warp, instruction, lane);
    transfer.source = Transfer::Source::Registers;
    for (Operand operand : std::span(instruction.operands).subspan(Size))
      for (unsigned byte = 0; byte < instruction.type.bytes(); ++byte)
        transfer.staged.push_back(warp.read(operand, lane) >> 8 * byte);
    transfer.rowBytes = transfer.staged.size();
    transfer.lines.push_back(
        linearLine(warp, instruction, lane, transfer.rowBytes, transfer.rowBytes));
    transfer.lines[0].storage = transfer.staged.data();
    Block &target = aim(warp, transfer);
    if (Forms *forms = target.grid.forms.get())
      forms->note("st.async to ", &target == warp.block ? "the same" : "another", " block");
    deliver(warp, target, std::move(transfer));
  }
  return Flow::Next;
}

TensorMap readTensorMap(Warp &warp, const Instruction &instruction, unsigned lane, unsigned rank) {
  auto [space, address] =
      locate(Space::Generic, warp.read(instruction.operands[GlobalAddress], lane));
  warp.checkAlignment(instruction, lane, address, 64);
  const std::vector<uint8_t> &parameters = warp.block->grid.launch.parameters;
  TensorMap map;
  map.mark = 0;
  if (space == Space::Global)
    std::memcpy(&map, warp.findGlobal(instruction, lane, address, 128).at(address), sizeof map);
  else if (space == Space::Parameter && address + 128 <= parameters.size())
    std::memcpy(&map, &parameters[address], sizeof map);
  if (map.mark != TensorMap::validMark)
    warp.fail(instruction, lane, "the operand is not a tensor map in parameters or global memory",
              FaultKind::Address);
  if (map.rank != rank)
    warp.fail(instruction, lane,
              concat("the tensor map has ", map.rank, " dimensions, not ", rank));
  if (Forms *forms = warp.block->grid.forms.get())
    forms->note("tensor map in ", space == Space::Global ? "global memory" : "parameters");
  return map;
}

/// Lists the rows of the box at `corner`, clipped to the tensor.
void listBoxLines(Transfer &transfer, const TensorMap &map, std::span<const int64_t> corner,
                  uint32_t shared) {
  int64_t elementBytes = map.strides[0];
  int64_t first = std::max<int64_t>(corner[0], 0);
  int64_t count = std::min<int64_t>(corner[0] + map.box[0], map.sizes[0]) - first;
  std::array<uint32_t, TensorMap::maxRank> position{};
  for (unsigned axis = 0; axis < map.rank; shared += transfer.rowBytes) {
    Transfer::Line &line = transfer.lines.emplace_back(shared);
    bool inside = count > 0;
    line.global = map.address + first * elementBytes;
    for (axis = 1; axis < map.rank; ++axis) {
      uint64_t index = corner[axis] + position[axis];
      inside &= index < map.sizes[axis];
      line.global += index * map.strides[axis];
    }
    if (inside) {
      line.skipped = (first - corner[0]) * elementBytes;
      line.bytes = count * elementBytes;
    }
    for (axis = 1; axis < map.rank && (position[axis] += map.steps[axis]) >= map.box[axis]; ++axis)
      position[axis] = 0;
  }
}

void noteModes(Forms &forms, const Transfer &transfer, const TensorMap &map) {
  const char *name = transfer.isStore ? "tensor store" : "tensor load";
  forms.note(name, " of rank ", map.rank, ", ", map.strides[0], "-byte elements, swizzle ",
             map.swizzleSpan == unswizzled ? 0 : map.swizzleSpan);
  if (map.swizzleSpan != unswizzled && transfer.lines[0].shared % (8 * map.swizzleSpan) != 0)
    forms.note(name, " that starts inside a swizzle pattern");
  if (std::ranges::max(map.steps) > 1)
    forms.note(name, " with element strides");
  auto inside = std::views::transform(transfer.lines, &Transfer::Line::bytes);
  if (auto [least, most] = std::ranges::minmax(inside); least < transfer.rowBytes)
    forms.note(name, most ? " partly" : " wholly", " out of range",
               map.fillsWithNaN ? ", filled with NaN" : "");
}

Flow copyTensor(Warp &warp, const Instruction &instruction, Mask mask) {
  for (unsigned lane : Lanes{mask}) {
    Transfer transfer = startTransfer(warp, instruction, lane);
    std::vector<int64_t> corner;
    for (Operand coordinate : std::span(instruction.operands).subspan(Size))
      corner.push_back(static_cast<int32_t>(warp.read(coordinate, lane)));
    TensorMap map = readTensorMap(warp, instruction, lane, corner.size());
    uint32_t shared = warp.read(instruction.operands[SharedAddress], lane);
    warp.checkAlignment(instruction, lane, shared, 128);
    if (corner[0] * map.strides[0] % 16 != 0)
      warp.fail(instruction, lane,
                concat("the first coordinate, ", corner[0], ", is not aligned to 16 bytes"),
                FaultKind::Alignment);
    if (transfer.isStore && std::ranges::min(corner) < 0)
      warp.fail(instruction, lane, "a store's coordinates cannot be negative");
    transfer.rowBytes = map.box[0] * map.strides[0];
    transfer.swizzleSpan = map.swizzleSpan;
    transfer.fillsWithNaN = map.fillsWithNaN;
    listBoxLines(transfer, map, corner, shared);
    if (Forms *forms = warp.block->grid.forms.get())
      noteModes(*forms, transfer, map);
    submit(warp, std::move(transfer));
  }
  return Flow::Next;
}

Flow commitCopies(Warp &warp, const Instruction &instruction, Mask mask) {
  for (unsigned lane : Lanes{mask})
    // A thread that has issued no bulk store has only empty groups, which need no count.
    if (!(instruction.mode & IsBulk) ||
        warp.block->bulkQueues.contains(warp.index * warpSize + lane))
      ++queueOf(warp, instruction, lane).committed[lane];
  return Flow::Next;
}

void drainQueue(Warp &warp, const Instruction &instruction, CopyQueue &queue, Mask mask) {
  Block &block = *warp.block;
  bool onlyReads = instruction.mode & OnlyReads;
  uint32_t doneUpTo = queue.issued;
  std::erase_if(queue.pending, [&](Transfer &transfer) {
    if (!(mask >> transfer.lane & 1) ||
        transfer.group + instruction.offset >= queue.committed[transfer.lane]) {
      doneUpTo = std::min(doneUpTo, transfer.time - 1);
      return false;
    }
    transfer.sourceAwaited = true;
    onlyReads ? transfer.readSource(block) : transfer.complete(block);
    return !onlyReads;
  });
  if (!block.races)
    return;
  block.races->clock(warp).done.raise({queue.sharedAgent, doneUpTo});
  if (!onlyReads)
    block.races->clock(warp).done.raise({queue.globalAgent, doneUpTo});
}

/// How many groups may stay pending is in `offset`.
Flow waitForCopies(Warp &warp, const Instruction &instruction, Mask mask) {
  if (!(instruction.mode & IsBulk))
    drainQueue(warp, instruction, queueOf(warp, instruction, 0), mask);
  else
    for (unsigned lane : Lanes{mask})
      if (warp.block->bulkQueues.contains(warp.index * warpSize + lane))
        drainQueue(warp, instruction, queueOf(warp, instruction, lane), mask);
  return Flow::Next;
}

void decodeSmallCopy(Decoder &d) {
  d.require({"ca", "cg"});
  d.takeOneOf({"L2::64B", "L2::128B", "L2::256B"});
  uint64_t bytes = d.immediate(2);
  if (d.takeSpace() != Space::Shared || d.takeSpace() != Space::Global ||
      (bytes != 4 && bytes != 8 && bytes != 16))
    d.refuse();
  size_t count = d.argumentCount();
  if (d.take("L2::cache_hint"))
    d.source(--count, b64);
  Instruction &copy =
      d.emit(copySmall, {},
             {d.addressValue(0, Space::Shared), d.addressValue(1, Space::Global), d.constant(0),
              d.constant(0), count > 3 ? d.source(3, b32) : d.constant(bytes)});
  copy.offset = bytes;
  copy.cost = {Cost::SmallCopy, static_cast<uint32_t>(bytes)};
}

void decodeBulkCopy(Decoder &d) {
  bool isTensor = d.take("tensor");
  size_t rank = isTensor ? 1 + d.require({"1d", "2d", "3d", "4d", "5d"}) : 0;
  d.take("tile");
  if (d.take("L2::cache_hint"))
    d.source(d.argumentCount() - 1, b64);
  if (d.take("prefetch")) { // It has no effect that a program can see.
    d.require({"L2"});
    d.require({"global"});
    d.argument(!isTensor);
    return;
  }
  Space to = d.takeSpace(), from = d.takeSpace();
  bool isStore = to == Space::Global;
  bool isToPeer = !isTensor && to == Space::Shared && from == Space::Shared;
  if (!isToPeer &&
      ((isStore ? from : to) != Space::Shared || (isStore ? to : from) != Space::Global))
    d.refuse();
  bool isMulticast = from == Space::Global && d.take("multicast::cluster");
  size_t barrierIndex = isTensor ? 2 : 3;
  d.require({isStore ? "bulk_group" : "mbarrier::complete_tx::bytes"});
  std::vector inputs{d.addressValue(isStore, Space::Shared),
                     d.addressValue(!isStore, isToPeer ? Space::Shared : Space::Generic),
                     isStore ? d.constant(0) : d.addressValue(barrierIndex, Space::Shared),
                     isMulticast ? d.source(barrierIndex + 1, {Type::Bits, 16}) : d.constant(0)};
  std::span coordinates = std::span(d.argument(!isStore).values).subspan(1);
  if (coordinates.size() != rank)
    d.refuse("it has the wrong number of coordinates");
  for (const ptx::Value &coordinate : coordinates)
    inputs.push_back(d.source(coordinate, b32));
  if (!isTensor)
    inputs.push_back(d.source(2, b32));
  d.emit(isTensor   ? copyTensor
         : isToPeer ? copyToPeer
                    : copyBulk,
         {}, inputs)
      .mode = IsBulk | isStore * IsStore | isMulticast * IsMulticast;
}

void decodeAsyncStore(Decoder &d) {
  d.require({"mbarrier::complete_tx::bytes"});
  for (std::string_view implied : {"weak", "cluster"})
    d.take(implied);
  Space space = d.takeSpace();
  Type type = d.takeType();
  std::vector<Operand> values = d.sources(1, type);
  if (values.size() != (d.take("v2")   ? 2U
                        : d.take("v4") ? 4U
                                       : 1U) ||
      type.bytes() < 4 || type == pred || values.size() * type.bytes() > 16)
    d.refuse("its vector is wrong");
  values.insert(values.begin(),
                {d.addressValue(0, space), d.constant(0), d.addressValue(2, space), d.constant(0)});
  d.emit(storeToPeer, {}, values).type = type;
}

} // namespace

bool decodeAsyncCopy(Decoder &d) {
  if (d.mnemonic() == "st" && d.take("async")) {
    decodeAsyncStore(d);
    return true;
  }
  if (d.mnemonic() != "cp" || !d.take("async"))
    return false;
  uint32_t mode = d.take("bulk") ? IsBulk : 0;
  if (d.take("commit_group")) {
    d.emit(commitCopies).mode = mode;
  } else if (d.take("wait_group")) {
    Instruction &wait = d.emit(waitForCopies);
    wait.mode = mode | d.take("read") * OnlyReads;
    wait.offset = d.immediate(0);
  } else if (!mode && d.take("wait_all")) {
    d.emit(commitCopies);
    d.emit(waitForCopies);
  } else if (mode) {
    decodeBulkCopy(d);
  } else {
    decodeSmallCopy(d);
  }
  return true;
}

} // namespace diecast::sim
