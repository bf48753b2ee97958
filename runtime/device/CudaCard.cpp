// Opens a GPU, and queues its copies and graphs.
#include "runtime/device/CudaCard.h"

#include "runtime/device/CudaGraph.h"
#include "runtime/format/DeviceState.h"
#include "runtime/support/Text.h"

#include <algorithm>
#include <cstring>
#include <thread>

namespace diecast::runtime {

CudaCard::~CudaCard() {
  if (!context)
    return;
  driver.cuCtxSetCurrent(context);
  if (stream) {
    driver.cuStreamSynchronize(stream);
    driver.cuStreamDestroy_v2(stream);
  }
  std::ranges::for_each(graphs, driver.cuGraphExecDestroy, &Graph::executable);
  std::ranges::for_each(events, driver.cuEventDestroy_v2);
  std::ranges::for_each(allocations, driver.cuMemFree_v2);
  std::ranges::for_each(pinnedAllocations, driver.cuMemFreeHost);
  if (module)
    driver.cuModuleUnload(module);
  driver.cuDevicePrimaryCtxRelease_v2(device);
}

Status CudaCard::select() {
  std::string action = concat("query GPU ", ordinal);
  int count = 0;
  DIECAST_TRY(driver.check(driver.cuDeviceGetCount(&count), action));
  if (ordinal >= count)
    return fail("there is no GPU ", ordinal, ": the driver sees ", count,
                "; pass a --device below that, or check CUDA_VISIBLE_DEVICES");
  DIECAST_TRY(driver.check(driver.cuDeviceGet(&device, ordinal), action));

  char text[256] = {};
  DIECAST_TRY(driver.check(driver.cuDeviceGetName(text, sizeof(text) - 1, device), action));
  deviceName = text;

  int major = 0;
  int minor = 0;
  DIECAST_TRY(driver.check(
      driver.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device),
      action));
  DIECAST_TRY(driver.check(
      driver.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device),
      action));
  // Code for sm_90a runs on no other generation, not even a later one.
  if (major != 9 || minor != 0)
    return fail("GPU ", ordinal, " (", deviceName, ") has compute capability ", major, ".", minor,
                ", and this program needs 9.0; run it on an H100 or H200",
                count > 1 ? ", which --device selects" : "");
  return ok();
}

Status CudaCard::start(const void *fatbin) {
  std::string action = concat("open GPU ", ordinal);
  DIECAST_TRY(driver.check(driver.cuDevicePrimaryCtxRetain(&context, device), action));
  DIECAST_TRY(activate());
  DIECAST_TRY(driver.check(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), action));
  DIECAST_TRY(driver.check(driver.cuModuleLoadData(&module, fatbin), "load the kernels"));

  for (CUevent &marker : markers) {
    auto event = createEvent();
    DIECAST_TRY(event);
    marker = *event;
  }
  for (Slab &slab : slabs) {
    auto bytes = allocatePinned(slabBytes, 0);
    DIECAST_TRY(bytes);
    auto event = createEvent();
    DIECAST_TRY(event);
    slab = {static_cast<uint8_t *>(*bytes), *event};
  }
  return ok();
}

Status CudaCard::activate() const {
  return driver.check(driver.cuCtxSetCurrent(context), concat("open GPU ", ordinal));
}

Result<bool> CudaCard::canReach(const CudaCard &peer) const {
  int can = 0;
  DIECAST_TRY(driver.check(driver.cuDeviceCanAccessPeer(&can, device, peer.device),
                           concat("query GPU ", ordinal)));
  return can != 0;
}

Status CudaCard::reach(const CudaCard &peer) const {
  // Another model of this process may have asked for the same.
  CUresult result = driver.cuCtxEnablePeerAccess(peer.context, 0);
  if (result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
    return ok();
  if (Status enabled =
          driver.check(result, concat("let GPU ", ordinal, " reach GPU ", peer.ordinal));
      !enabled)
    return fail(enabled.error().message, "; try DIECAST_COLLECTIVES=nccl");
  return ok();
}

Status CudaCard::checkQueue(CUresult result) const {
  Status status = driver.check(result, "run the model");
  if (status || !keepWaiting)
    return status;
  if (result != CUDA_ERROR_LAUNCH_FAILED)
    return fail("on GPU ", ordinal, ", ", status.error().message);
  return fail(status.error().message, "; GPU ", ordinal, " may have waited ",
              format::handshakeLimitSeconds,
              " s for another: check nvidia-smi, or try DIECAST_COLLECTIVES=nccl");
}

Status CudaCard::checkForFault() const {
  CUresult result = end ? driver.cuEventQuery(end) : CUDA_SUCCESS;
  return result == CUDA_ERROR_NOT_READY ? ok() : checkQueue(result);
}

Status CudaCard::await(CUevent event) const {
  if (!keepWaiting)
    return checkQueue(driver.cuEventSynchronize(event));
  for (auto start = std::chrono::steady_clock::now();; std::this_thread::yield()) {
    auto waited = std::chrono::steady_clock::now() - start;
    if (CUresult result = driver.cuEventQuery(event); result != CUDA_ERROR_NOT_READY)
      return checkQueue(result);
    DIECAST_TRY(keepWaiting(waited));
  }
}

Status CudaCard::finish() {
  if (!end) {
    auto event = createEvent();
    DIECAST_TRY(event);
    end = *event;
  }
  DIECAST_TRY(checkQueue(driver.cuEventRecord(end, stream)));
  return await(end);
}

Result<CUevent> CudaCard::createEvent(CUevent_flags flags) {
  CUevent event = nullptr;
  DIECAST_TRY(driver.check(driver.cuEventCreate(&event, flags), "create an event"));
  return events.emplace_back(event);
}

Result<void *> CudaCard::allocatePinned(uint64_t bytes, unsigned flags) {
  void *memory = nullptr;
  DIECAST_TRY(
      driver.check(driver.cuMemHostAlloc(&memory, bytes, flags), "allocate pinned host memory"));
  return pinnedAllocations.emplace_back(memory);
}

Result<uint64_t> CudaCard::freeMemory() {
  size_t free = 0;
  size_t total = 0;
  DIECAST_TRY(driver.check(driver.cuMemGetInfo_v2(&free, &total), "query device memory"));
  return uint64_t{free};
}

Result<DeviceAddress> CudaCard::allocate(uint64_t bytes) {
  // The driver refuses an empty allocation.
  CUdeviceptr address = 0;
  DIECAST_TRY(driver.check(driver.cuMemAlloc_v2(&address, std::max<uint64_t>(bytes, 1)),
                           concat("allocate ", describeBytes(bytes), " of device memory")));
  return DeviceAddress{allocations.emplace_back(address)};
}

Result<SharedMemory> CudaCard::allocateShared(uint64_t bytes) {
  auto host = allocatePinned(bytes, CU_MEMHOSTALLOC_DEVICEMAP);
  DIECAST_TRY(host);
  CUdeviceptr address = 0;
  DIECAST_TRY(driver.check(driver.cuMemHostGetDevicePointer_v2(&address, *host, 0),
                           "map host memory into the GPU"));
  return SharedMemory{*host, address};
}

Result<std::span<uint8_t>> CudaCard::stage(uint64_t bytes) {
  if (slabUsed == slabBytes) {
    DIECAST_TRY(checkQueue(driver.cuEventRecord(slabs[0].drained, stream)));
    std::swap(slabs[0], slabs[1]);
    // An event that was never recorded counts as done.
    DIECAST_TRY(await(slabs[0].drained));
    slabUsed = 0;
  }
  std::span part(slabs[0].bytes + slabUsed, std::min(bytes, slabBytes - slabUsed));
  constexpr size_t alignment = format::bufferAlignment;
  slabUsed += (part.size() + alignment - 1) / alignment * alignment;
  return part;
}

Status CudaCard::upload(DeviceAddress target, uint64_t bytes, const UploadSource &source) {
  for (uint64_t done = 0; done < bytes;) {
    auto part = stage(bytes - done);
    DIECAST_TRY(part);
    DIECAST_TRY(source(done, *part));
    DIECAST_TRY(
        checkQueue(driver.cuMemcpyHtoDAsync_v2(target + done, part->data(), part->size(), stream)));
    done += part->size();
  }
  return ok();
}

Status CudaCard::download(DeviceAddress source, std::span<uint8_t> target) {
  for (uint64_t done = 0; done < target.size();) {
    auto part = stage(target.size() - done);
    DIECAST_TRY(part);
    DIECAST_TRY(
        checkQueue(driver.cuMemcpyDtoHAsync_v2(part->data(), source + done, part->size(), stream)));
    DIECAST_TRY(checkQueue(driver.cuStreamSynchronize(stream)));
    std::memcpy(target.data() + done, part->data(), part->size());
    done += part->size();
  }
  return ok();
}

Result<Device::Program> CudaCard::prepare(const format::Plan &plan, const format::Entry &entry,
                                          std::span<const Placement> placements) {
  Graph graph;
  if (options.profile) {
    for (const format::Launch &launch : entry.launches)
      graph.kernels.push_back(plan.kernels[launch.kernel].name);
    while (graph.timestamps.size() <= graph.kernels.size()) {
      auto event = createEvent(CU_EVENT_DEFAULT);
      DIECAST_TRY(event);
      graph.timestamps.push_back(*event);
    }
  }
  GraphBuilder builder{driver, module, plan, placements, options};
  auto executable = builder.build(entry, graph.timestamps);
  DIECAST_TRY(executable);
  graph.executable = *executable;
  graphs.push_back(std::move(graph));
  return static_cast<Program>(graphs.size() - 1);
}

Status CudaCard::launch(Program program, Phase phase) {
  const Graph &graph = graphs[static_cast<size_t>(program)];
  DIECAST_TRY(checkQueue(driver.cuGraphLaunch(graph.executable, stream)));
  return options.profile ? addToProfile(graph, phase) : ok();
}

Status CudaCard::addToProfile(const Graph &graph, Phase phase) const {
  DIECAST_TRY(checkQueue(driver.cuStreamSynchronize(stream)));
  for (size_t index = 0; index < graph.kernels.size(); ++index) {
    float milliseconds = 0;
    DIECAST_TRY(driver.check(driver.cuEventElapsedTime(&milliseconds, graph.timestamps[index],
                                                       graph.timestamps[index + 1]),
                             "time a kernel"));
    (*options.profile)[phase][graph.kernels[index]].add(milliseconds * 1e-3);
  }
  return ok();
}

Result<Device::Marker> CudaCard::mark() {
  DIECAST_TRY(checkQueue(driver.cuEventRecord(markers[markerCount % liveMarkerCount], stream)));
  return static_cast<Marker>(markerCount++);
}

Status CudaCard::wait(Marker marker) {
  return await(markers[static_cast<uint64_t>(marker) % liveMarkerCount]);
}

} // namespace diecast::runtime
