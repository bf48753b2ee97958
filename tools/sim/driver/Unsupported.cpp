// Gives every other call of CUDA 12.4's driver a weak definition that fails and names it.
#include "tools/sim/driver/Driver.h"

namespace {

[[gnu::noinline]] CUresult refuseByName(const char *name) {
  using namespace diecast::sim;
  return call([&](Driver &) { refuseCall(name); }, Needs::Nothing);
}

} // namespace

// The inner macro sees the name after cuda.h has added its version, as in cuMemAlloc_v2.
#define DIECAST_SIM_STRING(name) #name
#define DIECAST_SIM_CALL(name)                                                                     \
  [[gnu::weak, gnu::visibility("default")]] CUresult refuse##name() asm(DIECAST_SIM_SYMBOL(name)); \
  CUresult refuse##name() { return refuseByName(DIECAST_SIM_SYMBOL(name)); }
#define DIECAST_SIM_SYMBOL(name) DIECAST_SIM_STRING(name)
#include "tools/sim/DriverCalls.inc"
