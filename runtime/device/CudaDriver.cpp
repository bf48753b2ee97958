// Finds the CUDA driver, and explains the ways in which a machine can lack a usable one.
#include "runtime/device/CudaDriver.h"

#include "runtime/support/Text.h"

#include <dlfcn.h>

namespace diecast::runtime {

constexpr int oldestDriverVersion = 12040;
constexpr const char *driverRemedy = "install NVIDIA driver 550 or newer";

template <typename Function>
static Status findSymbol(void *library, const char *name, Function &function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (!function)
    return fail("the NVIDIA driver (libcuda.so.1) has no ", name, "; ", driverRemedy);
  return ok();
}

Result<CudaDriver> CudaDriver::load() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return fail("no NVIDIA driver was found (", dlerror(),
                "). This program needs an H100: ", driverRemedy, ", or run it under diecast-sim");

  // The version comes first, since an old driver lacks some of the other functions.
  CudaDriver driver;
  decltype(&::cuDriverGetVersion) getVersion = nullptr;
  DIECAST_TRY(findSymbol(library, "cuDriverGetVersion", getVersion));
  if (CUresult result = getVersion(&driver.version); result != CUDA_SUCCESS)
    return fail("libcuda.so.1 is ",
                result == CUDA_ERROR_STUB_LIBRARY ? "the CUDA toolkit's stub, " : "",
                "not a working NVIDIA driver; check LD_LIBRARY_PATH, or ", driverRemedy);
  if (driver.version < oldestDriverVersion)
    return fail("the NVIDIA driver is too old: it supports CUDA ", driver.version / 1000, ".",
                driver.version % 1000 / 10, ", and this program needs 12.4; ", driverRemedy);

#define DIECAST_FIND_FUNCTION(name) DIECAST_TRY(findSymbol(library, #name, driver.name));
  DIECAST_CUDA_FUNCTIONS(DIECAST_FIND_FUNCTION)
#undef DIECAST_FIND_FUNCTION

  int deviceCount = 0;
  CUresult result = driver.cuInit(0);
  if (result == CUDA_SUCCESS)
    result = driver.cuDeviceGetCount(&deviceCount);
  if (result == CUDA_ERROR_NO_DEVICE || (result == CUDA_SUCCESS && deviceCount == 0))
    return fail("the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  if (Status started = driver.check(result, "start the NVIDIA driver"); !started)
    return fail(started.error().message, "; check that nvidia-smi works");
  return driver;
}

Status CudaDriver::check(CUresult result, std::string_view action) const {
  if (result == CUDA_SUCCESS)
    return ok();
  const char *name = nullptr;
  const char *description = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      cuGetErrorString(result, &description) != CUDA_SUCCESS)
    return fail("cannot ", action, ": CUDA error ", static_cast<int>(result));
  return fail("cannot ", action, ": ", description, " (", name, ")",
              result == CUDA_ERROR_OUT_OF_MEMORY
                  ? "; stop other programs that use the GPU, or compile with a smaller --context"
                  : "");
}

} // namespace diecast::runtime
