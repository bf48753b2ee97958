// Driver calls for initialisation, devices, contexts, peers and errors.
#include "tools/sim/driver/Driver.h"

#include <cstdio>

using namespace diecast::sim;

namespace {

CUcontext contextOf(CUdevice device) { return reinterpret_cast<CUcontext>(firstContext + device); }

CUresult onDevice(CUdevice device, const std::function<void(Driver &)> &body) {
  return call(
      [&](Driver &driver) {
        require(device >= 0 && device < driver.deviceCount, CUDA_ERROR_INVALID_DEVICE);
        body(driver);
      },
      Needs::Init);
}

void releaseContext(Driver &driver, unsigned card) {
  require(card < driver.cards.size() && driver.contextReferences[card] > 0,
          CUDA_ERROR_INVALID_CONTEXT);
  if (--driver.contextReferences[card] == 0 && driver.stickyError == CUDA_SUCCESS) {
    driver.waitForAll();
    driver.memory.releaseAll(card);
    std::erase_if(driver.mapped, [&](uint64_t address) { return !driver.memory.find(address, 1); });
    driver.cards[card].enabledPeers = 0;
  }
}

int deviceAttribute(const Driver &driver, CUdevice_attribute attribute) {
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return driver.majorCapability;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return driver.minorCapability;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return driver.options.smCount;
  case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    return warpSize;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    return limits::threadsPerBlock;
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
    return limits::blockSize[attribute - CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X];
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
    return limits::gridSize[attribute - CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X];
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
    return limits::threadsPerSm;
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
    return limits::blocksPerSm;
  case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
  case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR:
    return limits::registersPerSm;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
    return limits::sharedBytesWithoutOptIn;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    return limits::sharedBytesPerBlock;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
    return limits::sharedBytesPerSm;
  case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK:
    return sharedBase;
  case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
    return 50 << 20;
  case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
  case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
  case CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
  case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
    return 1;
  case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT:
  case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
  case CU_DEVICE_ATTRIBUTE_INTEGRATED:
  case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
    return 0;
  default:
    refuseCall(concat("cuDeviceGetAttribute for attribute ", static_cast<int>(attribute)));
  }
}

/// The name and the meaning of each code that the simulator returns.
CUresult describeError(CUresult code, const char **text, bool wantsName) {
  struct Description {
    CUresult code;
    const char *name, *meaning;
  };
#define DIECAST_SIM_ERROR(code, meaning)                                                           \
  Description { code, #code, meaning }
  static constexpr std::array descriptions{
      DIECAST_SIM_ERROR(CUDA_SUCCESS, "no error"),
      DIECAST_SIM_ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
      DIECAST_SIM_ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
      DIECAST_SIM_ERROR(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called"),
      DIECAST_SIM_ERROR(CUDA_ERROR_NO_DEVICE, "no CUDA device was found"),
      DIECAST_SIM_ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device number"),
      DIECAST_SIM_ERROR(CUDA_ERROR_INVALID_IMAGE, "the module's image is invalid"),
      DIECAST_SIM_ERROR(CUDA_ERROR_INVALID_CONTEXT, "no context is current"),
      DIECAST_SIM_ERROR(CUDA_ERROR_NO_BINARY_FOR_GPU, "the module has no code for this device"),
      DIECAST_SIM_ERROR(CUDA_ERROR_FILE_NOT_FOUND, "file not found"),
      DIECAST_SIM_ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
      DIECAST_SIM_ERROR(CUDA_ERROR_NOT_FOUND, "name not found"),
      DIECAST_SIM_ERROR(CUDA_ERROR_NOT_READY, "not ready"),
      DIECAST_SIM_ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "an address was out of bounds"),
      DIECAST_SIM_ERROR(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "a resource limit was exceeded"),
      DIECAST_SIM_ERROR(CUDA_ERROR_MISALIGNED_ADDRESS, "an address was misaligned"),
      DIECAST_SIM_ERROR(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "these GPUs cannot reach each other"),
      DIECAST_SIM_ERROR(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is enabled already"),
      DIECAST_SIM_ERROR(CUDA_ERROR_LAUNCH_FAILED, "a rule of the hardware was broken"),
      DIECAST_SIM_ERROR(CUDA_ERROR_NOT_PERMITTED, "a host function cannot call the driver"),
      DIECAST_SIM_ERROR(CUDA_ERROR_NOT_SUPPORTED, "the simulator does not support this")};
#undef DIECAST_SIM_ERROR
  *text = nullptr;
  for (const Description &description : descriptions)
    if (description.code == code)
      *text = wantsName ? description.name : description.meaning;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

} // namespace

CUresult cuGetErrorName(CUresult code, const char **name) {
  return describeError(code, name, true);
}

CUresult cuGetErrorString(CUresult code, const char **text) {
  return describeError(code, text, false);
}

CUresult cuDriverGetVersion(int *version) {
  return call([&](Driver &driver) { *version = driver.version; }, Needs::Nothing);
}

CUresult cuInit(unsigned flags) {
  return call(
      [&](Driver &driver) {
        require(flags == 0);
        require(driver.deviceCount > 0, CUDA_ERROR_NO_DEVICE);
        driver.initialized = true;
      },
      Needs::Nothing);
}

CUresult cuDeviceGetCount(int *count) {
  return call([&](Driver &driver) { *count = driver.deviceCount; }, Needs::Init);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return onDevice(ordinal, [&](Driver &) { *device = ordinal; });
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  return onDevice(device, [&](Driver &driver) {
    require(length > 0);
    bool isHopper = driver.majorCapability == 9 && driver.minorCapability == 0;
    std::snprintf(name, length, "diecast-sim %s", isHopper ? "H100" : "GPU");
  });
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  return onDevice(device, [&](Driver &driver) { *bytes = driver.memory.totalBytes(); });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  return onDevice(device, [&](Driver &driver) { *value = deviceAttribute(driver, attribute); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return onDevice(device, [&](Driver &driver) {
    ++driver.contextReferences[device];
    *context = contextOf(device);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return onDevice(device, [&](Driver &driver) { releaseContext(driver, device); });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  return onDevice(device, [&](Driver &driver) {
    *flags = 0;
    *active = driver.contextReferences[device] > 0;
  });
}

CUresult cuCtxCreate(CUcontext *context, unsigned, CUdevice device) {
  CUresult result = cuDevicePrimaryCtxRetain(context, device);
  return result == CUDA_SUCCESS ? cuCtxPushCurrent(*context) : result;
}

CUresult cuCtxDestroy(CUcontext context) {
  if (!contextStack().empty() && contextStack().back() == context)
    contextStack().pop_back();
  return call([&](Driver &driver) { releaseContext(driver, cardOf(context)); }, Needs::Init);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(
      [&](Driver &driver) {
        require(context >= contextOf(0) && context < contextOf(driver.deviceCount),
                CUDA_ERROR_INVALID_CONTEXT);
        contextStack().push_back(context);
      },
      Needs::Init);
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  if (contextStack().empty())
    return CUDA_ERROR_INVALID_CONTEXT;
  if (context)
    *context = contextStack().back();
  contextStack().pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  cuCtxPopCurrent(nullptr);
  return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  return call(
      [&](Driver &) { *context = contextStack().empty() ? nullptr : contextStack().back(); },
      Needs::Init);
}

CUresult cuCtxGetDevice(CUdevice *device) {
  return call([&](Driver &) { *device = currentCard(); });
}

CUresult cuCtxSynchronize() { return call(&Driver::waitForAll); }

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
  return onDevice(device, [&](Driver &driver) {
    require(peer >= 0 && peer < driver.deviceCount, CUDA_ERROR_INVALID_DEVICE);
    *can = driver.hasPeerAccess && peer != device;
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return call([&](Driver &driver) {
    unsigned card = cardOf(peer);
    require(flags == 0);
    require(card < driver.cards.size() && card != currentCard() &&
                driver.contextReferences[card] > 0,
            CUDA_ERROR_INVALID_CONTEXT);
    require(driver.hasPeerAccess, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    uint32_t &enabled = driver.cards[currentCard()].enabledPeers;
    require(!(enabled >> card & 1), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    enabled |= 1U << card;
  });
}
