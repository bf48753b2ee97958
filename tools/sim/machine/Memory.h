// Global memory: the allocations of all cards in one address space, and the host memory that they
// can reach.
#pragma once

#include "tools/sim/Protocol.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace diecast::sim {

struct Allocation {
  enum Kind : uint8_t { Device, Pinned, Registered };
  Kind kind;
  /// What kernels use. For device memory the host cannot follow it.
  uint64_t address;
  uint64_t bytes;
  uint8_t *storage;
  /// The card whose context made it.
  unsigned card;
  /// Whether a kernel of another card has touched it.
  mutable bool isShared = false;

  bool isOnPeerOf(unsigned other) const { return kind == Device && card != other; }
  bool contains(uint64_t start, uint64_t size) const {
    return start - address <= bytes && size <= bytes - (start - address);
  }
  uint8_t *at(uint64_t start) const { return storage + (start - address); }
};

void poison(void *start, size_t bytes);

class Memory {
public:
  /// Above every host address.
  static constexpr uint64_t firstDeviceAddress = 0x0001'0000'8000'0100;

  explicit Memory(uint64_t capacity) : capacity(capacity) {}
  Memory(const Memory &) = delete;
  Memory &operator=(const Memory &) = delete;
  ~Memory();

  /// Returns the address of poisoned memory, or 0 if there is no room.
  uint64_t allocate(unsigned card, Allocation::Kind kind, uint64_t bytes);
  void registerHost(unsigned card, void *start, uint64_t bytes);
  /// Returns whether an allocation of that kind started at the address.
  bool release(Allocation::Kind kind, uint64_t address);
  void releaseAll(unsigned card);

  /// The allocation that holds the whole range, if any does.
  const Allocation *find(uint64_t address, uint64_t bytes) const;
  /// Says where a range that `find` refused lies.
  std::string describeMiss(uint64_t address, uint64_t bytes) const;
  /// Repeats the low `width` bytes of `value` over a range that `find` accepts.
  void fill(uint64_t address, uint64_t bytes, uint32_t value, unsigned width);

  uint64_t totalBytes() const { return capacity; }
  uint64_t freeBytes(unsigned card) const;

private:
  bool hasRoomFor(unsigned card, uint64_t bytes) const;
  uint8_t *mapPoison(uint64_t bytes);
  const Allocation *nearestBelow(uint64_t address) const;
  void insert(const Allocation &allocation);

  /// Sorted by address.
  std::vector<Allocation> allocations;
  uint64_t capacity;
  /// On each card, by large allocations and by the small ones that share blocks.
  std::array<std::array<uint64_t, 2>, maxCardCount> usedOn{};
  /// Addresses are never reused, so a stale pointer always faults.
  uint64_t nextAddress = firstDeviceAddress;
  int poisonFile = -1;
};

} // namespace diecast::sim
