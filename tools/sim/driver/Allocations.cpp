// Driver calls for memory: allocation, copies, fills and tensor maps.
#include "tools/sim/driver/Driver.h"
#include "tools/sim/driver/HostPolling.h"
#include "tools/sim/machine/TensorMap.h"

#include <cstring>

using namespace diecast::sim;

namespace {

uint64_t addressOfHost(const void *pointer) { return reinterpret_cast<uint64_t>(pointer); }

/// The bytes of a range of global memory. `name` is the driver call that asks.
uint8_t *storageOf(Driver &driver, const char *name, uint64_t address, uint64_t bytes) {
  const Memory &memory = driver.memory;
  const Allocation *allocation = memory.find(address, bytes);
  if (!allocation)
    throw Fault{FaultKind::Address, concat(name, ": ", memory.describeMiss(address, bytes))};
  return allocation->at(address);
}

/// Whether host memory is pinned, in which case the whole range must be.
bool isPinned(Driver &driver, const char *name, const void *host, uint64_t bytes) {
  return driver.memory.find(addressOfHost(host), 1) &&
         storageOf(driver, name, addressOfHost(host), bytes);
}

/// An action finds its device memory again when it runs, since cuMemFreeAsync may come between.
void enqueueAction(Driver &driver, CUstream stream, bool waits, std::function<void()> action) {
  driver.enqueue(driver.stream(stream), {.action = std::move(action)});
  if (waits)
    driver.wait(driver.endOf(driver.stream(stream)));
}

CUresult copyToDevice(CUdeviceptr to, const void *from, size_t bytes, CUstream stream, bool waits) {
  return call([&](Driver &driver) {
    if (bytes == 0)
      return;
    auto target = [=, &driver] { return storageOf(driver, "cuMemcpyHtoD", to, bytes); };
    target();
    if (isPinned(driver, "cuMemcpyHtoD", from, bytes) || waits)
      return enqueueAction(driver, stream, waits, [=] { std::memmove(target(), from, bytes); });
    // Pageable memory is read before the call returns.
    enqueueAction(driver, stream, false,
                  [target, staged = std::string(static_cast<const char *>(from), bytes)] {
                    staged.copy(reinterpret_cast<char *>(target()), staged.size());
                  });
  });
}

CUresult copyToHost(void *to, CUdeviceptr from, size_t bytes, CUstream stream, bool waits) {
  return call([&](Driver &driver) {
    if (bytes == 0)
      return;
    auto source = [=, &driver] { return storageOf(driver, "cuMemcpyDtoH", from, bytes); };
    source();
    enqueueAction(driver, stream, !isPinned(driver, "cuMemcpyDtoH", to, bytes) || waits,
                  [=] { std::memmove(to, source(), bytes); });
  });
}

CUresult fillDevice(CUdeviceptr address, uint32_t value, unsigned width, size_t count,
                    CUstream stream) {
  return call([&](Driver &driver) {
    require(address % width == 0 && count <= SIZE_MAX / width);
    if (count > 0 && storageOf(driver, "cuMemset", address, count * width))
      enqueueAction(driver, stream, false, [=, &driver] {
        storageOf(driver, "cuMemset", address, count * width);
        driver.memory.fill(address, count * width, value, width);
      });
  });
}

bool isOnDevice(uint64_t address) { return address >= Memory::firstDeviceAddress; }

/// A copy whose direction follows from its addresses.
CUresult copyAnywhere(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream, bool waits) {
  auto *hostTarget = reinterpret_cast<void *>(to);
  const auto *hostSource = reinterpret_cast<const void *>(from);
  if (isOnDevice(to) && isOnDevice(from))
    return cuMemcpyDtoDAsync(to, from, bytes, stream);
  if (isOnDevice(to))
    return copyToDevice(to, hostSource, bytes, stream, waits);
  if (isOnDevice(from))
    return copyToHost(hostTarget, from, bytes, stream, waits);
  return call([&](Driver &driver) {
    enqueueAction(driver, stream, true, [=] { std::memmove(hostTarget, hostSource, bytes); });
  });
}

CUresult copyRows(const CUDA_MEMCPY2D &copy, CUstream stream, bool waits) {
  if (copy.srcMemoryType == CU_MEMORYTYPE_ARRAY || copy.dstMemoryType == CU_MEMORYTYPE_ARRAY)
    return call([](Driver &) { refuseCall("cuMemcpy2D with an array"); });
  if (copy.WidthInBytes + copy.srcXInBytes > copy.srcPitch ||
      copy.WidthInBytes + copy.dstXInBytes > copy.dstPitch)
    return CUDA_ERROR_INVALID_VALUE;
  uint64_t from =
      copy.srcMemoryType == CU_MEMORYTYPE_HOST ? addressOfHost(copy.srcHost) : copy.srcDevice;
  uint64_t to =
      copy.dstMemoryType == CU_MEMORYTYPE_HOST ? addressOfHost(copy.dstHost) : copy.dstDevice;
  CUresult result = CUDA_SUCCESS;
  for (size_t row = 0; row < copy.Height && result == CUDA_SUCCESS; ++row)
    result = copyAnywhere(to + (copy.dstY + row) * copy.dstPitch + copy.dstXInBytes,
                          from + (copy.srcY + row) * copy.srcPitch + copy.srcXInBytes,
                          copy.WidthInBytes, stream, waits);
  return result;
}

uint64_t allocateMemory(Driver &driver, Allocation::Kind kind, uint64_t bytes) {
  require(bytes > 0);
  uint64_t address = driver.memory.allocate(currentCard(), kind, bytes);
  require(address != 0, CUDA_ERROR_OUT_OF_MEMORY);
  return address;
}

CUresult releaseMemory(Allocation::Kind kind, uint64_t address) {
  return call([&](Driver &driver) {
    driver.waitForAll();
    require(address == 0 || driver.memory.release(kind, address));
    driver.mapped.erase(address);
  });
}

void mapForDevice(Driver &driver, const void *host) {
  const Allocation *allocation = driver.memory.find(addressOfHost(host), 1);
  require(allocation);
  // Registered memory shares its pages with other data, so it cannot be watched.
  if (allocation->kind == Allocation::Pinned) {
    driver.mapped.insert(allocation->address);
    watchForPolling();
  }
}

void requireOfMap(bool condition, const char *rule) {
  if (!condition)
    throw Fault{FaultKind::Rule, concat("cuTensorMapEncodeTiled: ", rule)};
}

} // namespace

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return call([&](Driver &driver) {
    *free = driver.memory.freeBytes(currentCard());
    *total = driver.memory.totalBytes();
  });
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return call(
      [&](Driver &driver) { *address = allocateMemory(driver, Allocation::Device, bytes); });
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
  return call([&](Driver &driver) {
    driver.stream(stream);
    *address = allocateMemory(driver, Allocation::Device, bytes);
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *bytes, CUdeviceptr address) {
  return call([&](Driver &driver) {
    const Allocation *allocation = driver.memory.find(address, 1);
    require(allocation, CUDA_ERROR_NOT_FOUND);
    if (start)
      *start = allocation->address;
    if (bytes)
      *bytes = allocation->bytes;
  });
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  return call([&](Driver &driver) {
    const Allocation *allocation = driver.memory.find(address, 1);
    require(allocation);
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
      *static_cast<CUdeviceptr *>(value) = address;
    else if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
      *static_cast<unsigned *>(value) =
          isOnDevice(address) ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    else
      refuseCall(concat("cuPointerGetAttribute for attribute ", static_cast<int>(attribute)));
  });
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags) {
  return call([&](Driver &driver) {
    *pointer = reinterpret_cast<void *>(allocateMemory(driver, Allocation::Pinned, bytes));
    if (flags & CU_MEMHOSTALLOC_DEVICEMAP)
      mapForDevice(driver, *pointer);
  });
}

CUresult cuMemAllocHost(void **pointer, size_t bytes) { return cuMemHostAlloc(pointer, bytes, 0); }

CUresult cuMemHostRegister(void *pointer, size_t bytes, unsigned) {
  return call([&](Driver &driver) {
    require(pointer && bytes > 0 && !driver.memory.find(addressOfHost(pointer), 1));
    driver.memory.registerHost(currentCard(), pointer, bytes);
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *pointer, unsigned) {
  return call([&](Driver &driver) {
    mapForDevice(driver, pointer);
    *address = addressOfHost(pointer);
  });
}

CUresult cuMemFree(CUdeviceptr address) { return releaseMemory(Allocation::Device, address); }

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return call([&](Driver &driver) {
    const Allocation *allocation = driver.memory.find(address, 1);
    require(allocation && allocation->address == address && isOnDevice(address));
    enqueueAction(driver, stream, false, [=, &driver] {
      if (!driver.memory.release(Allocation::Device, address))
        throw Fault{FaultKind::Address,
                    concat("cuMemFreeAsync: ", hex(address), " is freed twice")};
    });
  });
}

CUresult cuMemFreeHost(void *pointer) {
  return releaseMemory(Allocation::Pinned, addressOfHost(pointer));
}

CUresult cuMemHostUnregister(void *pointer) {
  return releaseMemory(Allocation::Registered, addressOfHost(pointer));
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  return copyToDevice(to, from, bytes, nullptr, true);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  return copyToDevice(to, from, bytes, stream, false);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  return copyToHost(to, from, bytes, nullptr, true);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copyToHost(to, from, bytes, stream, false);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return call([&](Driver &driver) {
    if (bytes == 0)
      return;
    auto find = [=, &driver](uint64_t address) {
      return storageOf(driver, "cuMemcpyDtoD", address, bytes);
    };
    find(to);
    find(from);
    enqueueAction(driver, stream, false, [=] { std::memmove(find(to), find(from), bytes); });
  });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return cuMemcpyDtoDAsync(to, from, bytes, nullptr);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return copyAnywhere(to, from, bytes, nullptr, true);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copyAnywhere(to, from, bytes, stream, false);
}

CUresult cuMemcpy2D(const CUDA_MEMCPY2D *copy) { return copyRows(*copy, nullptr, true); }

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream stream) {
  return copyRows(*copy, stream, false);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
  return fillDevice(address, value, 1, count, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr address, unsigned short value, size_t count,
                          CUstream stream) {
  return fillDevice(address, value, 2, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  return fillDevice(address, value, 4, count, stream);
}

CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t count) {
  return fillDevice(address, value, 1, count, nullptr);
}

CUresult cuMemsetD16(CUdeviceptr address, unsigned short value, size_t count) {
  return fillDevice(address, value, 2, count, nullptr);
}

CUresult cuMemsetD32(CUdeviceptr address, unsigned value, size_t count) {
  return fillDevice(address, value, 4, count, nullptr);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *result, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  return call([&](Driver &) {
    // In the order of CUtensorMapDataType. The types after these change the values that they move.
    static constexpr std::array<uint8_t, 10> elementBytes{1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
    if (type >= elementBytes.size() || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
        swizzle > CU_TENSOR_MAP_SWIZZLE_128B)
      refuseCall("cuTensorMapEncodeTiled with this data type, interleave or swizzle");
    TensorMap map;
    map.address = addressOfHost(address);
    map.rank = rank;
    map.swizzleSpan = 16 << swizzle;
    map.fillsWithNaN = fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
    requireOfMap(addressOfHost(result) % 64 == 0, "the map must be aligned to 64 bytes");
    requireOfMap(rank >= 1 && rank <= TensorMap::maxRank, "the rank must be 1 to 5");
    requireOfMap(map.address % 16 == 0, "the tensor must be aligned to 16 bytes");
    requireOfMap(!map.fillsWithNaN || type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
                 "only floats can be filled with NaN");
    for (unsigned axis = 0; axis < rank; ++axis) {
      requireOfMap(sizes[axis] >= 1 && sizes[axis] <= uint64_t{1} << 32,
                   "each size must be 1 to 2^32");
      requireOfMap(box[axis] >= 1 && box[axis] <= 256, "each side of the box must be 1 to 256");
      requireOfMap(steps[axis] >= 1 && steps[axis] <= 8, "each element stride must be 1 to 8");
      requireOfMap(axis == 0 ||
                       (strides[axis - 1] % 16 == 0 && strides[axis - 1] < uint64_t{1} << 40),
                   "each stride must be a multiple of 16 bytes, below 2^40");
      map.sizes[axis] = sizes[axis];
      map.strides[axis] = axis == 0 ? elementBytes[type] : strides[axis - 1];
      map.box[axis] = box[axis];
      map.steps[axis] = steps[axis];
    }
    uint64_t rowBytes = box[0] * map.strides[0];
    requireOfMap(rowBytes % 16 == 0, "a row of the box must be a multiple of 16 bytes");
    if (swizzle != CU_TENSOR_MAP_SWIZZLE_NONE) {
      requireOfMap(rowBytes <= map.swizzleSpan,
                   "a row of the box cannot be wider than the swizzle");
      if (rowBytes < map.swizzleSpan)
        refuseCall("cuTensorMapEncodeTiled with a box narrower than its swizzle");
    }
    *result = {};
    std::memcpy(result, &map, sizeof map);
  });
}
