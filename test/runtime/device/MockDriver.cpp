// A libcuda.so.1 that passes the runtime's calls on to the simulator, and adds what only a card
// does: calls that fail, kernels that hang, and a clock. On that clock a kernel takes a microsecond
// for each letter of its name, and for each percent of its carve-out.
//
//   MOCK_LOG=FILE   gets the name of each call
//   MOCK_FAIL=N     fails the call on line N of that log
//   MOCK_HANG=1     never finishes a graph with a programmatic edge
//   MOCK_STUCK=1    never says that a queried event is ready, once a graph has been launched
//   MOCK_CLOCK=shared  adds a microsecond for each KiB of a kernel's shared memory
//   MOCK_PTX=FILE   is loaded in place of the program's own kernels
#include "runtime/device/CudaDriver.h"

#include <array>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <dlfcn.h>
#include <map>
#include <set>
#include <tuple>
#include <unistd.h>

namespace {

/// Every argument of these calls is one integer word, and a caller ignores those that it lacks.
using Word = uintptr_t;
using Words = std::array<Word, 12>;
#define DIECAST_WORDS(type)                                                                        \
  type a, type b, type c, type d, type e, type f, type g, type h, type i, type j, type k, type l

template <typename T>
T &at(Word address) {
  return *std::bit_cast<T *>(address);
}

CUresult simulate(const char *name, const Words &words) {
  static void *simulator = dlopen(SIMULATOR, RTLD_NOW | RTLD_LOCAL);
  return std::apply(reinterpret_cast<CUresult (*)(DIECAST_WORDS(Word))>(dlsym(simulator, name)),
                    words);
}

struct Node {
  /// The simulator's handle of this kernel, or of the last one before this event.
  Word kernel = 0;
  Word event = 0;
  size_t microseconds = 0;
};

class Mock {
public:
  CUresult call(const std::string &name, const Words &words) {
    if (name == "cuGraphAddEventRecordNode")
      return addNode(words[0], {.event = words[4]});
    if (name == "cuGraphAddDependencies_v2")
      return join(words);
    if (name == "cuEventElapsedTime")
      return measure(at<float>(words[0]), words[1], words[2]);
    if (const char *ptx = std::getenv("MOCK_PTX"); ptx && name == "cuModuleLoadData")
      return simulate("cuModuleLoad", {words[0], std::bit_cast<Word>(ptx)});
    // CUDA 13 aligns the type to 128 bytes.
    if (name == "cuTensorMapEncodeTiled" && words[0] % 128 != 0)
      return CUDA_ERROR_INVALID_VALUE;
    if (name == "cuEventQuery" && isBusy && std::getenv("MOCK_STUCK"))
      return CUDA_ERROR_NOT_READY;
    while (name == "cuGraphLaunch" && overlaps && std::getenv("MOCK_HANG"))
      pause();

    if (CUresult result = simulate(name.c_str(), words))
      return result;
    if (name == "cuDeviceGetName")
      std::snprintf(&at<char>(words[0]), static_cast<int>(words[1]), "a mock");
    if (name == "cuModuleGetFunction")
      durations[at<CUfunction>(words[0])] = std::strlen(&at<char>(words[2]));
    if (name == "cuFuncSetAttribute" &&
        static_cast<int>(words[1]) == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
      durations[std::bit_cast<CUfunction>(words[0])] += static_cast<int>(words[2]);
    if (name == "cuEventCreate" && !(words[1] & CU_EVENT_DISABLE_TIMING))
      timedEvents.insert(at<Word>(words[0]));
    if (name == "cuGraphAddKernelNode_v2")
      addNode(words[0], {.kernel = at<Word>(words[0]),
                         .microseconds = durationOf(at<CUDA_KERNEL_NODE_PARAMS>(words[4]))});
    if (name == "cuGraphLaunch" || name == "cuStreamSynchronize")
      isBusy = name == "cuGraphLaunch";
    return CUDA_SUCCESS;
  }

private:
  size_t durationOf(const CUDA_KERNEL_NODE_PARAMS &launch) {
    return durations[launch.func] + (std::getenv("MOCK_CLOCK") ? launch.sharedMemBytes / 1024 : 0);
  }

  CUresult addNode(Word handle, const Node &node) {
    at<Node *>(handle) = &nodes.emplace_back(node);
    if (node.event)
      recorders[node.event] = &nodes.back();
    return CUDA_SUCCESS;
  }

  /// Takes a chain, one edge at a time from its start.
  CUresult join(const Words &words) {
    Node &from = *at<Node *>(words[1]);
    Node &to = *at<Node *>(words[2]);
    bool isProgrammatic = words[3] && at<CUgraphEdgeData>(words[3]).type != 0;
    if (isProgrammatic && (from.event || to.event))
      return CUDA_ERROR_INVALID_VALUE;
    overlaps |= isProgrammatic;
    to.microseconds += from.microseconds;
    if (to.event)
      to.kernel = from.kernel;
    if (to.event || !from.kernel)
      return CUDA_SUCCESS;
    return simulate("cuGraphAddDependencies_v2", {words[0], std::bit_cast<Word>(&from.kernel),
                                                  std::bit_cast<Word>(&to.kernel), words[3], 1});
  }

  CUresult measure(float &milliseconds, Word start, Word end) {
    for (Word event : {start, end})
      if (!timedEvents.contains(event) || !recorders.contains(event))
        return CUDA_ERROR_INVALID_HANDLE;
    if (isBusy)
      return CUDA_ERROR_NOT_READY;
    milliseconds =
        static_cast<float>(recorders[end]->microseconds - recorders[start]->microseconds) / 1000;
    return CUDA_SUCCESS;
  }

  std::deque<Node> nodes;
  std::map<CUfunction, size_t> durations;
  std::set<Word> timedEvents;
  std::map<Word, Node *> recorders;
  bool overlaps = false;
  bool isBusy = false;
};

CUresult intercept(const char *name, const Words &words) {
  static Mock mock;
  static long count = 0;
  static const char *failing = std::getenv("MOCK_FAIL");
  static const char *path = std::getenv("MOCK_LOG");
  static FILE *log = path ? std::fopen(path, "w") : nullptr;
  if (log)
    std::fprintf(log, "%s\n", name);
  if (failing && ++count == std::strtol(failing, nullptr, 10))
    return CUDA_ERROR_NOT_SUPPORTED;
  return mock.call(name, words);
}

} // namespace

#define DIECAST_INTERCEPT(name)                                                                    \
  CUresult mock##name(DIECAST_WORDS(Word)) asm(#name);                                             \
  CUresult mock##name(DIECAST_WORDS(Word)) { return intercept(#name, {DIECAST_WORDS()}); }
DIECAST_CUDA_FUNCTIONS(DIECAST_INTERCEPT)
DIECAST_INTERCEPT(cuDriverGetVersion)
// The GPU kit asks this of the machine.
DIECAST_INTERCEPT(cuDeviceTotalMem_v2)
// The simulator's libnccl.so.2 finds its calls in whatever is libcuda.so.1.
DIECAST_INTERCEPT(ncclAllGather)
DIECAST_INTERCEPT(ncclCommAbort)
DIECAST_INTERCEPT(ncclCommDestroy)
DIECAST_INTERCEPT(ncclCommGetAsyncError)
DIECAST_INTERCEPT(ncclCommInitAll)
DIECAST_INTERCEPT(ncclGetVersion)
DIECAST_INTERCEPT(ncclGroupEnd)
DIECAST_INTERCEPT(ncclGroupStart)
DIECAST_INTERCEPT(ncclRecv)
DIECAST_INTERCEPT(ncclSend)
extern "C" const char *ncclGetErrorString(int) { return "a mock's error"; }
