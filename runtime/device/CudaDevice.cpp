// The CUDA device: one stream, graphs as programs, events as markers, and pinned memory for copies.
#include "runtime/device/CudaDevice.h"

#include "runtime/device/CudaDriver.h"
#include "runtime/device/CudaGraph.h"
#include "runtime/support/Text.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

namespace diecast::runtime {
namespace {

class CudaDevice final : public Device {
public:
  CudaDevice(const CudaDriver &driver, const CudaOptions &options)
      : driver(driver), options(options) {}
  CudaDevice(const CudaDevice &) = delete;
  CudaDevice &operator=(const CudaDevice &) = delete;
  ~CudaDevice() override;

  Status select();
  Status start(const void *fatbin);

  std::string name() const override { return deviceName; }
  Result<uint64_t> freeMemory() override;
  Result<DeviceAddress> allocate(uint64_t bytes) override;
  Result<SharedMemory> allocateShared(uint64_t bytes) override;
  Status upload(DeviceAddress target, uint64_t bytes, const UploadSource &source) override;
  Status download(DeviceAddress source, std::span<uint8_t> target) override;
  Result<Program> prepare(const format::Plan &plan, const format::Entry &entry,
                          std::span<const Placement> placements) override;
  Status launch(Program program, Phase phase) override;
  Result<Marker> mark() override;
  Status wait(Marker marker) override;

private:
  /// Pinned memory that copies pass through. The host fills one slab while the GPU reads the other.
  struct Slab {
    uint8_t *bytes = nullptr;
    /// Follows the last copy that uses the slab.
    CUevent drained = nullptr;
  };
  static constexpr size_t slabBytes = size_t{16} << 20;

  struct Graph {
    CUgraphExec executable = nullptr;
    /// For a profile: the kernel of each launch, and the events on either side of each.
    std::vector<std::string> kernels;
    std::vector<CUevent> timestamps;
  };

  Result<CUevent> createEvent(CUevent_flags flags = CU_EVENT_DISABLE_TIMING);
  /// Waits for `graph`, since its next launch would overwrite the events.
  Status addToProfile(const Graph &graph, Phase phase) const;
  Result<void *> allocatePinned(uint64_t bytes, unsigned flags);
  /// Up to `bytes` of pinned memory that no queued copy uses.
  Result<std::span<uint8_t>> stage(uint64_t bytes);

  /// Work is asynchronous, so a kernel's fault surfaces in whichever call comes next.
  Status checkQueue(CUresult result) const { return driver.check(result, "run the model"); }

  CudaDriver driver;
  CudaOptions options;
  CUdevice device = 0;
  std::string deviceName;
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUstream stream = nullptr;

  std::vector<CUdeviceptr> allocations;
  std::vector<void *> pinnedAllocations;
  std::vector<CUevent> events;
  std::vector<Graph> graphs;

  std::array<Slab, 2> slabs;
  size_t slabUsed = 0;
  std::array<CUevent, liveMarkerCount> markers{};
  uint64_t markerCount = 0;
};

CudaDevice::~CudaDevice() {
  if (!context)
    return;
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

Status CudaDevice::select() {
  std::string action = concat("query GPU ", options.ordinal);
  int count = 0;
  DIECAST_TRY(driver.check(driver.cuDeviceGetCount(&count), action));
  if (options.ordinal >= count)
    return fail("there is no GPU ", options.ordinal, ": the driver sees ", count,
                "; pass a --device below that, or check CUDA_VISIBLE_DEVICES");
  DIECAST_TRY(driver.check(driver.cuDeviceGet(&device, options.ordinal), action));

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
    return fail("GPU ", options.ordinal, " (", deviceName, ") has compute capability ", major, ".",
                minor, ", and this program needs 9.0; run it on an H100 or H200",
                count > 1 ? ", which --device selects" : "");
  return ok();
}

Status CudaDevice::start(const void *fatbin) {
  std::string action = concat("open GPU ", options.ordinal);
  DIECAST_TRY(driver.check(driver.cuDevicePrimaryCtxRetain(&context, device), action));
  DIECAST_TRY(driver.check(driver.cuCtxSetCurrent(context), action));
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

Result<CUevent> CudaDevice::createEvent(CUevent_flags flags) {
  CUevent event = nullptr;
  DIECAST_TRY(driver.check(driver.cuEventCreate(&event, flags), "create an event"));
  return events.emplace_back(event);
}

Result<void *> CudaDevice::allocatePinned(uint64_t bytes, unsigned flags) {
  void *memory = nullptr;
  DIECAST_TRY(
      driver.check(driver.cuMemHostAlloc(&memory, bytes, flags), "allocate pinned host memory"));
  return pinnedAllocations.emplace_back(memory);
}

Result<uint64_t> CudaDevice::freeMemory() {
  size_t free = 0;
  size_t total = 0;
  DIECAST_TRY(driver.check(driver.cuMemGetInfo_v2(&free, &total), "query device memory"));
  return uint64_t{free};
}

Result<DeviceAddress> CudaDevice::allocate(uint64_t bytes) {
  // The driver refuses an empty allocation.
  CUdeviceptr address = 0;
  DIECAST_TRY(driver.check(driver.cuMemAlloc_v2(&address, std::max<uint64_t>(bytes, 1)),
                           concat("allocate ", describeBytes(bytes), " of device memory")));
  return DeviceAddress{allocations.emplace_back(address)};
}

Result<SharedMemory> CudaDevice::allocateShared(uint64_t bytes) {
  auto host = allocatePinned(bytes, CU_MEMHOSTALLOC_DEVICEMAP);
  DIECAST_TRY(host);
  CUdeviceptr address = 0;
  DIECAST_TRY(driver.check(driver.cuMemHostGetDevicePointer_v2(&address, *host, 0),
                           "map host memory into the GPU"));
  return SharedMemory{*host, address};
}

Result<std::span<uint8_t>> CudaDevice::stage(uint64_t bytes) {
  if (slabUsed == slabBytes) {
    DIECAST_TRY(checkQueue(driver.cuEventRecord(slabs[0].drained, stream)));
    std::swap(slabs[0], slabs[1]);
    // An event that was never recorded counts as done.
    DIECAST_TRY(checkQueue(driver.cuEventSynchronize(slabs[0].drained)));
    slabUsed = 0;
  }
  std::span part(slabs[0].bytes + slabUsed, std::min(bytes, slabBytes - slabUsed));
  constexpr size_t alignment = format::bufferAlignment;
  slabUsed += (part.size() + alignment - 1) / alignment * alignment;
  return part;
}

Status CudaDevice::upload(DeviceAddress target, uint64_t bytes, const UploadSource &source) {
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

Status CudaDevice::download(DeviceAddress source, std::span<uint8_t> target) {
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

Result<Device::Program> CudaDevice::prepare(const format::Plan &plan, const format::Entry &entry,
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

Status CudaDevice::launch(Program program, Phase phase) {
  const Graph &graph = graphs[static_cast<size_t>(program)];
  DIECAST_TRY(checkQueue(driver.cuGraphLaunch(graph.executable, stream)));
  return options.profile ? addToProfile(graph, phase) : ok();
}

Status CudaDevice::addToProfile(const Graph &graph, Phase phase) const {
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

Result<Device::Marker> CudaDevice::mark() {
  DIECAST_TRY(checkQueue(driver.cuEventRecord(markers[markerCount % liveMarkerCount], stream)));
  return static_cast<Marker>(markerCount++);
}

Status CudaDevice::wait(Marker marker) {
  return checkQueue(
      driver.cuEventSynchronize(markers[static_cast<uint64_t>(marker) % liveMarkerCount]));
}

} // namespace

Result<std::unique_ptr<Device>> openCudaDevice(const void *fatbin, const CudaOptions &options) {
  auto driver = CudaDriver::load();
  DIECAST_TRY(driver);
  auto device = std::make_unique<CudaDevice>(*driver, options);
  DIECAST_TRY(device->select());
  DIECAST_TRY(device->start(fatbin));
  return std::unique_ptr<Device>(std::move(device));
}

} // namespace diecast::runtime
