// Allocates global memory so that untouched pages read as poison and cost nothing.
#include "tools/sim/machine/Memory.h"

#include "tools/sim/Fault.h"
#include "tools/sim/machine/Kernel.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

namespace diecast::sim {
namespace {

constexpr uint64_t hostPageBytes = 4096;
constexpr uint64_t poisonTileBytes = 8 << 20;
constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

/// The driver takes memory in blocks. Allocations of up to half a block share them.
constexpr uint64_t blockBytes = 2 << 20;

bool sharesBlocks(uint64_t bytes) { return bytes <= blockBytes / 2; }

uint64_t chargedBytes(uint64_t bytes) {
  return alignUp(bytes, sharesBlocks(bytes) ? 512 : blockBytes);
}

int createPoisonFile() {
  int file = memfd_create("diecast-sim-poison", MFD_CLOEXEC);
  std::vector<uint32_t> words(poisonTileBytes / 4, poisonWord);
  if (file >= 0 && write(file, words.data(), poisonTileBytes) != poisonTileBytes) {
    close(file);
    return -1;
  }
  return file;
}

} // namespace

void poison(void *start, size_t bytes) {
  std::fill_n(static_cast<uint32_t *>(start), bytes / 4, poisonWord);
  std::memcpy(static_cast<char *>(start) + bytes / 4 * 4, &poisonWord, bytes % 4);
}

Memory::~Memory() {
  for (unsigned card = 0; card < maxCardCount; ++card)
    releaseAll(card);
  if (poisonFile >= 0)
    close(poisonFile);
}

/// A large range is tiled with copy-on-write views of one file of poison.
uint8_t *Memory::mapPoison(uint64_t bytes) {
  void *mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, anonymous, -1, 0);
  if (mapping == MAP_FAILED)
    return nullptr;
  auto *start = static_cast<uint8_t *>(mapping);
  if (bytes < poisonTileBytes) {
    poison(start, bytes);
    return start;
  }
  if (poisonFile < 0)
    poisonFile = createPoisonFile();
  for (uint64_t offset = 0; offset < bytes; offset += poisonTileBytes)
    if (mmap(start + offset, std::min(poisonTileBytes, bytes - offset), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, poisonFile, 0) == MAP_FAILED) {
      munmap(start, bytes);
      return nullptr;
    }
  return start;
}

uint64_t Memory::freeBytes(unsigned card) const {
  const auto &used = usedOn[card];
  return capacity - used[false] - alignUp(used[true], blockBytes);
}

bool Memory::hasRoomFor(unsigned card, uint64_t bytes) const {
  const auto &used = usedOn[card];
  if (!sharesBlocks(bytes))
    return bytes <= freeBytes(card) && chargedBytes(bytes) <= freeBytes(card);
  return used[false] + alignUp(used[true] + chargedBytes(bytes), blockBytes) <= capacity;
}

uint64_t Memory::allocate(unsigned card, Allocation::Kind kind, uint64_t bytes) {
  bool onDevice = kind == Allocation::Device;
  if (onDevice && !hasRoomFor(card, bytes))
    return 0;
  uint8_t *storage = mapPoison(bytes);
  if (!storage)
    return 0;
  uint64_t address = onDevice ? nextAddress : reinterpret_cast<uint64_t>(storage);
  if (onDevice) {
    usedOn[card][sharesBlocks(bytes)] += chargedBytes(bytes);
    // The gap keeps an overrun out of the next allocation. The driver promises alignment to 256
    // bytes, so there is never more.
    nextAddress += chargedBytes(bytes) + (uint64_t{1} << 32);
  }
  insert({kind, address, bytes, storage, card});
  return address;
}

void Memory::registerHost(unsigned card, void *start, uint64_t bytes) {
  insert({Allocation::Registered, reinterpret_cast<uint64_t>(start), bytes,
          static_cast<uint8_t *>(start), card});
}

void Memory::insert(const Allocation &allocation) {
  allocations.insert(
      std::ranges::upper_bound(allocations, allocation.address, {}, &Allocation::address),
      allocation);
}

bool Memory::release(Allocation::Kind kind, uint64_t address) {
  const Allocation *allocation = nearestBelow(address);
  if (!allocation || allocation->address != address || allocation->kind != kind)
    return false;
  if (kind == Allocation::Device)
    usedOn[allocation->card][sharesBlocks(allocation->bytes)] -= chargedBytes(allocation->bytes);
  if (kind != Allocation::Registered)
    munmap(allocation->storage, allocation->bytes);
  allocations.erase(allocations.begin() + (allocation - allocations.data()));
  return true;
}

void Memory::releaseAll(unsigned card) {
  for (size_t index = allocations.size(); index-- > 0;)
    if (allocations[index].card == card)
      release(allocations[index].kind, allocations[index].address);
}

const Allocation *Memory::nearestBelow(uint64_t address) const {
  auto after = std::ranges::upper_bound(allocations, address, {}, &Allocation::address);
  return after == allocations.begin() ? nullptr : &after[-1];
}

const Allocation *Memory::find(uint64_t address, uint64_t bytes) const {
  const Allocation *allocation = nearestBelow(address);
  return allocation && allocation->contains(address, bytes) ? allocation : nullptr;
}

std::string Memory::describeMiss(uint64_t address, uint64_t bytes) const {
  constexpr uint64_t near = uint64_t{1} << 31;
  std::string text = concat(bytes, " bytes at ", hex(address), " are out of bounds");
  for (const Allocation *allocation : {nearestBelow(address), nearestBelow(address + near)})
    if (allocation && address + near - allocation->address < allocation->bytes + 2 * near)
      return concat(text, ": offset ", static_cast<int64_t>(address - allocation->address),
                    " of an allocation of ", allocation->bytes, " bytes");
  return text + ": no live allocation is near";
}

void Memory::fill(uint64_t address, uint64_t bytes, uint32_t value, unsigned width) {
  const Allocation &allocation = *find(address, bytes);
  uint8_t *start = allocation.at(address);
  if (value == 0 && allocation.kind == Allocation::Device && bytes >= poisonTileBytes) {
    // Fresh anonymous pages are zero without being touched.
    uint64_t head = -reinterpret_cast<uint64_t>(start) % hostPageBytes;
    uint64_t tail = (bytes - head) % hostPageBytes;
    if (mmap(start + head, bytes - head - tail, PROT_READ | PROT_WRITE, anonymous | MAP_FIXED, -1,
             0) != MAP_FAILED) {
      std::memset(start, 0, head);
      std::memset(start + bytes - tail, 0, tail);
      return;
    }
  }
  if (width == 1)
    std::memset(start, static_cast<int>(value), bytes);
  else if (width == 2)
    std::fill_n(reinterpret_cast<uint16_t *>(start), bytes / 2, value);
  else
    std::fill_n(reinterpret_cast<uint32_t *>(start), bytes / 4, value);
}

} // namespace diecast::sim
