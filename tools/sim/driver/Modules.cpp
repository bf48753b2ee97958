// Driver calls for modules and their kernels.
#include "tools/sim/driver/Driver.h"
#include "tools/sim/driver/Image.h"
#include "tools/sim/isa/Decoder.h"

#include <algorithm>
#include <fstream>
#include <iterator>

using namespace diecast::sim;

namespace {

GlobalAddresses allocateGlobals(Memory &memory, const ptx::Module &syntax, Module &module) {
  GlobalAddresses addresses;
  for (const ptx::Variable &variable : syntax.variables) {
    if (variable.space != Space::Global || variable.bytes == 0)
      continue;
    uint64_t address = memory.allocate(currentCard(), Allocation::Device, variable.bytes);
    require(address != 0, CUDA_ERROR_OUT_OF_MEMORY);
    memory.fill(address, variable.bytes, 0, 1);
    std::ranges::copy(variable.initializer, memory.find(address, 1)->storage);
    addresses[variable.name] = address;
    module.variables.emplace(variable.name, std::pair{address, variable.bytes});
  }
  return addresses;
}

int functionAttribute(const Kernel &kernel, CUfunction_attribute attribute) {
  switch (attribute) {
  case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    return std::min<uint32_t>(kernel.maxThreads, limits::registersPerSm /
                                                     alignUp(kernel.registersPerThread, 8) /
                                                     warpSize * warpSize);
  case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
    return kernel.staticSharedBytes;
  case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
    return kernel.localBytes;
  case CU_FUNC_ATTRIBUTE_NUM_REGS:
    return kernel.registersPerThread;
  case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
    return kernel.maxDynamicSharedBytes;
  default:
    refuseCall(concat("cuFuncGetAttribute for attribute ", static_cast<int>(attribute)));
  }
}

} // namespace

CUresult cuModuleLoadData(CUmodule *handle, const void *data) {
  return call([&](Driver &driver) {
    require(data);
    require(driver.majorCapability == 9 && driver.minorCapability == 0,
            CUDA_ERROR_NO_BINARY_FOR_GPU);
    Image image = readImage(data);
    auto module = std::make_shared<Module>();
    module->text = std::move(image.ptx);
    ptx::Module syntax = ptx::parse(module->text);
    GlobalAddresses globals = allocateGlobals(driver.memory, syntax, *module);
    for (const ptx::Entry &entry : syntax.entries) {
      Kernel &kernel = module->kernels[std::string(entry.name)] =
          Decoder::decode(syntax, entry, globals);
      kernel.card = currentCard();
      if (auto found = image.registerCounts.find(entry.name); found != image.registerCounts.end())
        kernel.registersPerThread = std::max(found->second, 1U);
      // A kernel keeps its module alive, for the launches and graphs that outlast the handle.
      module->functions[kernel.name] = driver.functions.add({module, &kernel});
    }
    *handle = driver.modules.add(module);
  });
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *data) {
  return cuModuleLoadData(module, data);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *data, unsigned optionCount,
                            CUjit_option *, void **) {
  if (optionCount > 0)
    return call([](Driver &) { refuseCall("cuModuleLoadDataEx with options"); });
  return cuModuleLoadData(module, data);
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
  std::ifstream file(path, std::ios::binary);
  if (!file)
    return CUDA_ERROR_FILE_NOT_FOUND;
  return cuModuleLoadData(module, std::string(std::istreambuf_iterator<char>(file), {}).c_str());
}

CUresult cuModuleUnload(CUmodule handle) {
  return call([&](Driver &driver) {
    driver.waitForAll();
    for (const auto &[name, function] : driver.modules[handle]->functions)
      driver.functions.remove(function);
    for (const auto &[name, range] : driver.modules[handle]->variables)
      driver.memory.release(Allocation::Device, range.first);
    driver.modules.remove(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  return call([&](Driver &driver) {
    const auto &functions = driver.modules[module]->functions;
    require(functions.contains(name), CUDA_ERROR_NOT_FOUND);
    *function = functions.at(name);
  });
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name) {
  return call([&](Driver &driver) {
    const auto &variables = driver.modules[module]->variables;
    require(variables.contains(name), CUDA_ERROR_NOT_FOUND);
    if (address)
      *address = variables.at(name).first;
    if (bytes)
      *bytes = variables.at(name).second;
  });
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  return call(
      [&](Driver &driver) { *value = functionAttribute(*driver.functions[function], attribute); });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return call([&](Driver &driver) {
    Kernel &kernel = *driver.functions[function];
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
      return; // Only a hint.
    if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
      kernel.allowsLargeClusters = value != 0;
      return;
    }
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
      refuseCall(concat("cuFuncSetAttribute for attribute ", static_cast<int>(attribute)));
    require(value >= 0);
    if (kernel.staticSharedBytes + value > limits::sharedBytesPerBlock)
      throw Fault{FaultKind::Resources, concat("kernel ", kernel.name, ", at cuFuncSetAttribute: ",
                                               kernel.staticSharedBytes + value,
                                               " bytes of shared memory exceed the limit of ",
                                               limits::sharedBytesPerBlock)};
    kernel.maxDynamicSharedBytes = value;
  });
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache) {
  return call([&](Driver &driver) { driver.functions[function]; }); // Only a hint.
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t sharedBytes) {
  return call([&](Driver &driver) {
    require(threads > 0 && sharedBytes <= UINT32_MAX);
    *blocks = occupancy(*driver.functions[function], threads, sharedBytes);
  });
}
